"""Adapters from the env interfaces of dm_control and robosuite to Gymnasium's."""

import importlib
from typing import Any, override

import gymnasium as gym

from safe_mujoco.errors import InputError


def convert_to_gymnasium(env: Any) -> gym.Env:
    """Return `env` as a `gym.Env`, using the suite's own adapter for dm_control or robosuite."""
    if isinstance(env, gym.Env):
        return env
    if hasattr(env, "robots"):
        adapted_env = importlib.import_module("robosuite.wrappers").GymWrapper(env)
        return _HorizonTruncationWrapper(adapted_env)
    if hasattr(env, "physics"):
        try:
            shimmy = importlib.import_module("shimmy.dm_control_compatibility")
        except ImportError:
            raise InputError("dm_control envs require Shimmy; run `pip install shimmy`") from None
        return shimmy.DmControlCompatibilityV0(env)
    raise InputError(
        f"`env` must be a single Gymnasium, dm_control or robosuite env; got {type(env).__name__}."
        " Wrap each env before vectorizing, or use sm.CostMonitor in a plain MuJoCo loop"
    )


class _HorizonTruncationWrapper(gym.Wrapper):
    """Reports robosuite's `terminated` as `truncated`: its episodes end only at the horizon."""

    @override
    def step(self, action: Any) -> Any:
        observation, reward, reached_horizon, _, info = self.env.step(action)
        return observation, reward, False, reached_horizon, info
