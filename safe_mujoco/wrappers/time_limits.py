"""The time limits of a Gymnasium env."""

import math

import gymnasium as gym

from safe_mujoco.errors import InputError
from safe_mujoco.wrappers.cost_layer import CostLayer
from safe_mujoco.wrappers.introspection import iterate_layers

MAX_PROBE_STEPS = 10_000
MAX_PROBE_EPISODES = 3
ACTION_REPEAT_PROBE_STEPS = 10  # enough to measure the number of inner steps per outer step


class TimeLimits:
    """The time limits that the `TimeLimit` wrappers and the built-in task of `env` declare.

    Each limit is in steps of the layer that declares it.
    """

    def __init__(self, env: gym.Env) -> None:
        self._env = env
        self._wrappers = [
            layer for layer in iterate_layers(env) if isinstance(layer, gym.wrappers.TimeLimit)
        ]
        self._task_env = env.unwrapped if isinstance(env.unwrapped, CostLayer) else None
        self.min_limit = min((limit for _, limit in self._list_counters()), default=None)
        """The smallest declared limit, or None if there is none."""

    def is_reached(self) -> bool:
        """Return whether the current episode has reached any of the limits."""
        return any(elapsed >= limit for elapsed, limit in self._list_counters())

    def measure_episode_steps(self) -> int:
        """Return the length of a full episode, in steps of the outermost layer.

        It is measured with random actions, because wrappers may repeat steps and an env may
        truncate episodes without declaring a limit.
        """
        env = self._env
        max_steps = MAX_PROBE_STEPS if self.min_limit is None else ACTION_REPEAT_PROBE_STEPS
        for seed in range(MAX_PROBE_EPISODES):
            env.reset(seed=seed)
            env.action_space.seed(seed)
            step_count, terminated, truncated = 0, False, False
            while step_count < max_steps and not (terminated or truncated):
                *_, terminated, truncated, _ = env.step(env.action_space.sample())
                step_count += 1
            if self.min_limit is not None:
                return min(
                    math.ceil(limit * step_count / max(elapsed, 1))
                    for elapsed, limit in self._list_counters()
                )
            if truncated:
                return step_count
        raise InputError(
            f"the env shows no time limit within {MAX_PROBE_STEPS:,} steps, and budgets are per"
            " episode; set `episode_steps` under [task], or wrap it in gym.wrappers.TimeLimit"
        )

    def _list_counters(self) -> list[tuple[int, int]]:
        """Return `(elapsed_steps, limit)` for each layer that declares a limit."""
        counters = [
            (wrapper._elapsed_steps or 0, wrapper._max_episode_steps) for wrapper in self._wrappers
        ]
        if (task_env := self._task_env) is not None:
            counters.append((task_env.step_count, task_env.episode_steps))  # pyright: ignore
        return counters
