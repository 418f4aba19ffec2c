"""Creation of an env with costs from a Gymnasium id, a factory function or an instance."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.costs import Cost, Reported
from safe_mujoco.errors import InputError, format_suggestions
from safe_mujoco.wrappers.adapters import convert_to_gymnasium
from safe_mujoco.wrappers.cost_layer import get_env_costs
from safe_mujoco.wrappers.cost_wrapper import CostWrapper


def is_env(value: Any) -> bool:
    """Return whether `value` is an env instance, as opposed to an id, a class or a factory."""
    return hasattr(value, "step") and not isinstance(value, type)


def get_portable_id(env_id: str) -> str:
    """Return `env_id` as `package:env_id`, so that `gym.make` imports the registering package.

    An id that is unregistered, or registered by Gymnasium or `__main__`, is returned unchanged.
    """
    if env_id not in gym.registry:
        return env_id
    entry_point = gym.spec(env_id).entry_point
    if not isinstance(entry_point, str):
        entry_point = getattr(entry_point, "func", entry_point).__module__
    package = re.split(r"[.:]", entry_point)[0]
    return env_id if package in ("gymnasium", "__main__") else f"{package}:{env_id}"


def make_env(source: str | Callable[..., Any], **options: Any) -> gym.Env:
    """Create an env from `source`, a Gymnasium id or a factory function, with keyword `options`."""
    if not isinstance(source, str):
        return convert_to_gymnasium(source(**options))
    try:
        return gym.make(source, **options)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        known_ids = [*list_built_in_tasks(), *gym.registry]
        suggestions = format_suggestions(source.split(":")[-1], known_ids)
        raise InputError(
            f"unknown env {source!r}; {suggestions}. Register a custom id before this call, or"
            " pass env= to sm.load"
        ) from None
    except (gym.error.Error, ImportError, TypeError) as error:
        raise InputError(f"cannot create env {source!r}: {' '.join(str(error).split())}") from None


def add_costs(env: Any, costs: Mapping[str, Cost]) -> gym.Env:
    """Return `env` with `costs` added to its existing costs.

    If there are neither, probe one step, and wrap the env's own cost as a `Reported` named `cost`.
    """
    env = convert_to_gymnasium(env)
    if costs:
        return CostWrapper(env, costs)
    if get_env_costs(env):
        return env
    env.reset()
    _, _, *returned_cost, _, _, info = env.step(env.action_space.sample())
    if not returned_cost and "cost" not in info:
        raise InputError(
            'the env has no costs and `costs` is empty; pass costs={"energy":'
            " sm.Energy(budget=100)} or similar, or generate a task file with safe-mujoco inspect"
        )
    return CostWrapper(env, {"cost": Reported()})
