"""A native task as a single Gymnasium env, simulated in C MuJoCo."""

import inspect
from pathlib import Path
from typing import Any, override

import gymnasium as gym
import mujoco
import numpy as np

from safe_mujoco.evaluation.world_recording import get_recorded_state
from safe_mujoco.gymnasium_envs.spec import SerializableSpecMixin
from safe_mujoco.gymnasium_envs.vector_env import RENDER_MODES, TaskVectorEnv, sample_seed
from safe_mujoco.wrappers.cost_layer import StepListener, StepMeasurements


class _SingleWorldVectorEnv(TaskVectorEnv):
    """A vector env of one world, with Python scalars in `info` and without autoreset."""

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._done_mask = np.zeros(1, bool)
        return super().step(actions)

    @override
    def _format_info(self, info: dict[str, Any], world_mask: np.ndarray) -> dict[str, Any]:
        return {
            key: self._format_info(value, world_mask) if isinstance(value, dict) else value.item()
            for key, value in info.items()
        }


class TaskEnv(SerializableSpecMixin, gym.Env):  # pyright: ignore[reportIncompatibleVariableOverride]
    """One world of a task. Its `info` has the keys that `CostWrapper` adds.

    `name`, `render_mode` and `tables` are as in `TaskVectorEnv`.
    """

    metadata = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(self, name: str | Path, render_mode: str | None = None, **tables: Any) -> None:
        self._vector_env = _SingleWorldVectorEnv(
            name, 1, render_mode, _get_make_time_limit(), **tables
        )
        self.costs, self.render_mode = self._vector_env.costs, render_mode
        self.metadata = self.metadata | {"render_fps": self._vector_env.metadata["render_fps"]}
        self.listeners: list[StepListener] = []
        self.step_count, self.episode_steps = 0, self._vector_env.native_env.episode_steps
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    @property
    def model(self) -> mujoco.MjModel:
        """The task's compiled MuJoCo model."""
        return self._vector_env.native_env.physics.model

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.step_count = 0
        observation, info = self._vector_env.reset(seed=sample_seed(self.np_random))
        return observation[0], info

    @override
    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._vector_env.step([action])
        self.step_count += 1
        for listener in self.listeners:
            listener(info)
        return observation[0], reward.item(), terminated.item(), truncated.item(), info

    @override
    def render(self) -> Any:
        """Return the current frame, `[height, width, 3]`, with its violations highlighted."""
        frames = self._vector_env.render()
        return None if frames is None else frames[0]

    @override
    def close(self) -> None:
        self._vector_env.close_extras()

    def get_simulation(self) -> tuple[mujoco.MjModel, dict[str, Any]]:
        """Return the model, and the current state arrays by `MjData` field name.

        The state also has the task's velocity command, if any, for `ViolationRecorder`.
        """
        state = get_recorded_state(self._vector_env.native_env)
        return self.model, {name: values[0].numpy() for name, values in state.items()}

    def get_step_measurements(self) -> StepMeasurements:
        """Return a copy of each cost's per-substep measurements of the last step."""
        native = self._vector_env.native_env
        measurements = {name: values[0].clone() for name, values in native.measurements.items()}
        return StepMeasurements(native.cost_set.bound_costs, measurements, native.substep_dt)

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Set `qpos` (`[nq]`) and `qvel` (`[nv]`), without resetting the episode."""
        self._vector_env.set_state(qpos, qvel)


def _get_make_time_limit() -> int | None:
    """Return the `max_episode_steps` of the `gym.make` call that is constructing a `TaskEnv`.

    `gym.make` passes it only to its `TimeLimit` wrapper. The task needs it too, because it
    truncates its own episodes and reports `success` on their last step.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    if frame is None or frame.f_code is not gym.make.__code__:
        return None
    return frame.f_locals["max_episode_steps"] or frame.f_locals["env_spec"].max_episode_steps
