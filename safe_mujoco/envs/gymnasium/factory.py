"""The task kind `gymnasium`: an env of any suite, by id or from a function."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, override

import gymnasium as gym
import mujoco
from pydantic import model_validator

from safe_mujoco.costs import Cost
from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.factory import EnvFactory, MemoryFootprint
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.errors import InputError
from safe_mujoco.utils.llvm import preload_triton_library
from safe_mujoco.utils.options import EpisodeSteps, Keywords, KindSettings
from safe_mujoco.utils.user_code import Code
from safe_mujoco.wrappers.cost_layer import get_env_costs
from safe_mujoco.wrappers.env_creation import add_costs, make_env
from safe_mujoco.wrappers.introspection import find_data, iterate_layers
from safe_mujoco.wrappers.time_limits import TimeLimits

if TYPE_CHECKING:
    from safe_mujoco.envs.vec_env import VecEnv
    from safe_mujoco.physics.devices import Device

ENV_BYTES = 1_000_000  # typical of Gymnasium's own envs; envs with meshes take more


class GymnasiumSettings(KindSettings):
    """The `[task]` table of the kind `gymnasium`."""

    train_defaults: ClassVar = {
        "device": "cpu",
        "worlds": 32,
        "horizon": 64,
        "discount": 0.99,
        "gae_lambda": 0.95,
        "noise": 0.5,
    }

    id: str | None = None
    """A Gymnasium id. `module:id` imports the module that registers it."""
    factory: Code | None = None
    """In place of `id`: a function that returns a new env, or its `"module:name"`."""
    options: Keywords = {}  # noqa: RUF012 - pydantic copies it
    """Keywords for `gym.make`, or for the function."""
    episode_steps: EpisodeSteps | None = None
    """A time limit, for an env that has none of its own."""

    @model_validator(mode="after")
    def _check_id_or_factory(self) -> Self:
        if (self.id is None) == (self.factory is None):
            raise ValueError("give either `id` or `factory`")
        return self

    def make_env(self) -> gym.Env:
        """Return a new env, without the task file's costs and time limit."""
        preload_triton_library()  # the env may create an OpenGL context
        return make_env(self.factory or self.id or "", **self.options)


class _EnvProperties(NamedTuple):
    spaces: Spaces
    budgets: dict[str, Budget]
    episode_steps: int


class GymnasiumEnvFactory(EnvFactory):
    """Builds single Gymnasium envs, and a `VecEnv` that steps them on every core."""

    @property
    def spaces(self) -> Spaces:
        """The env's observation layout and action bounds."""
        return self._properties.spaces

    def get_env_constructor(self) -> Callable[[], gym.Env]:
        """Return a picklable function that returns a new env with its costs and time limit."""
        return functools.partial(_make_env_with_costs, self.task, self.costs)

    @override
    def get_budgets(self) -> dict[str, Budget]:
        return self._properties.budgets  # the env may have costs of its own

    @override
    def build_model(self) -> mujoco.MjModel:
        with contextlib.closing(self.task.make_env()) as env:
            return copy.copy(find_data(env).model)

    @override
    def make_training_env(self, world_count: int, device: "Device", seed: int) -> "VecEnv":
        from safe_mujoco.envs.gymnasium.env import GymnasiumVecEnv

        if device.uses_warp:
            raise InputError(
                f"device = {device.name!r}: a Gymnasium env steps on the CPU; use --device cpu"
            )
        return GymnasiumVecEnv(self.get_env_constructor(), *self._properties, world_count, seed)

    @override
    def get_control_period(self) -> float:
        with contextlib.closing(self.task.make_env()) as env:
            env.reset(seed=0)
            start_time = find_data(env).time
            env.step(env.action_space.sample())
            return round(find_data(env).time - start_time, 9)

    @override
    def estimate_memory_footprint(self, device: "Device") -> MemoryFootprint:
        return MemoryFootprint(self.spaces.observation_size, ENV_BYTES)

    @functools.cached_property
    def _properties(self) -> _EnvProperties:
        """All read from one env, since some suites take seconds to build each."""
        with contextlib.closing(self.get_env_constructor()()) as env:
            _check_no_running_normalizer(env)
            budgets = {name: cost.budgets for name, cost in get_env_costs(env).items()}
            episode_steps = TimeLimits(env).measure_episode_steps()
            return _EnvProperties(Spaces.from_env(env), budgets, episode_steps)


def _make_env_with_costs(task: GymnasiumSettings, costs: Mapping[str, Cost]) -> gym.Env:
    env = add_costs(task.make_env(), costs)
    return gym.wrappers.TimeLimit(env, task.episode_steps) if task.episode_steps else env


def _check_no_running_normalizer(env: gym.Env) -> None:
    """Refuse `NormalizeObservation`, whose statistics differ between envs and are not saved."""
    for layer in iterate_layers(env):
        if isinstance(layer, gym.wrappers.NormalizeObservation) and layer.update_running_mean:
            raise InputError(
                "the statistics of NormalizeObservation cannot be saved with a policy; remove that"
                " wrapper, since training normalizes observations and saves its own statistics"
            )
