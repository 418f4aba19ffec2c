"""Wrappers that expose costs in the formats that third-party RL libraries expect."""

from collections.abc import Mapping
from typing import Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.utils.scalars import convert_to_float
from safe_mujoco.wrappers.cost_layer import get_env_costs

COST_INFO_KEYS = ("cost", "costs", "episode_costs", "physics_failed")


class SixValueStep(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Makes `step` return `(observation, reward, cost, terminated, truncated, info)`.

    It must be the outermost wrapper, since Gymnasium's wrappers and vector envs expect five values.

    Args:
        env: An env with costs.
        cost: The name of the cost to return, or None for `info["cost"]`.
    """

    def __init__(self, env: gym.Env, cost: str | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, cost=cost)
        gym.Wrapper.__init__(self, env)
        _check_cost_names(env, [] if cost is None else [cost])
        self._cost_name = cost

    @override
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = info["cost"] if self._cost_name is None else info["costs"][self._cost_name]
        return observation, reward, cost, terminated, truncated, info


class FixedPenalty(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Subtracts a weighted sum of costs from the reward, for unconstrained algorithms.

    Args:
        env: An env with costs.
        prices: The penalty coefficient of each cost by name, in reward per unit of the cost.
    """

    def __init__(self, env: gym.Env, prices: Mapping[str, float]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, prices=prices)
        gym.Wrapper.__init__(self, env)
        _check_cost_names(env, list(prices))
        for name, price in prices.items():
            if not 0 <= price < np.inf:
                raise InputError(f"prices[{name!r}] must be finite and non-negative; got {price}")
        self._coefficients = dict(prices)

    @override
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        penalty = sum(
            coefficient * info["costs"][name] for name, coefficient in self._coefficients.items()
        )
        reward = convert_to_float(reward, "reward") - penalty
        return observation, reward, terminated, truncated, info | {"penalty": float(penalty)}


class VectorCosts(VectorWrapper):
    """Aligns the cost keys in a vector env's `info` with its rewards, in any autoreset mode.

    Under same-step autoreset, Gymnasium moves an episode's last `info` into `final_info`.
    """

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        if "final_info" in info:
            final_info, done_mask = info["final_info"], info["_final_info"]
            info = info | {
                key: _select_by_mask(done_mask, final_info[key], info[key])
                for key in COST_INFO_KEYS
            }
        return observation, reward, terminated, truncated, info


def _select_by_mask(mask: np.ndarray, if_true: Any, if_false: Any) -> Any:
    """Apply `np.where` to two arrays, or recursively to two dicts of arrays."""
    if isinstance(if_true, dict):
        return {key: _select_by_mask(mask, if_true[key], if_false[key]) for key in if_true}
    return np.where(mask, if_true, if_false)


def _check_cost_names(env: gym.Env, names: list[str]) -> None:
    if not (costs := get_env_costs(env)):
        raise InputError(f"env {env} has no costs; wrap it in sm.CostWrapper first")
    for name in names:
        if name not in costs:
            raise make_unknown_name_error("cost", name, costs)
