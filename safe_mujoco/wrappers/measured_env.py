"""Stepping a wrapped env while collecting the steps of its cost layer."""

from typing import Any, NamedTuple

import gymnasium as gym

from safe_mujoco.costs.failure import detect_failure
from safe_mujoco.utils.scalars import convert_to_float
from safe_mujoco.wrappers.cost_layer import CostStep, StepCollector, find_cost_layer


class MeasuredStep(NamedTuple):
    """One step of the outermost layer, with the steps of the cost layer within it."""

    observation: Any
    reward: float
    """0 if `failed`."""
    terminated: bool
    truncated: bool
    failed: bool
    info: dict[str, Any]
    cost_steps: list[CostStep]


class MeasuredEnv:
    """Reads costs directly from the `CostLayer` of `env`.

    The outermost `info` is unreliable: outer wrappers may repeat steps, step during a reset, or
    remove keys.
    """

    def __init__(self, env: gym.Env) -> None:
        cost_layer = find_cost_layer(env)
        assert cost_layer is not None
        self.env, self.cost_layer, self._collector = env, cost_layer, StepCollector(cost_layer)

    def reset(self, seed: int | None = None) -> Any:
        """Reset the env with `seed` and return the initial observation."""
        with self._collector:
            observation, _ = self.env.reset(seed=seed)
        self._collector.discard_steps_before_reset()
        return observation

    def step(self, action: Any) -> MeasuredStep:
        """Step the env with `action`. `cost_steps` includes any steps of the preceding reset."""
        with self._collector:
            observation, reward, *_, terminated, truncated, info = self.env.step(action)
        cost_steps, reward = self._collector.pop_steps(), convert_to_float(reward, "reward")
        failed = detect_failure(any(step.failed for step in cost_steps), reward)
        terminated, reward = bool(terminated) or failed, 0.0 if failed else reward
        return MeasuredStep(
            observation, reward, terminated, bool(truncated), failed, info, cost_steps
        )
