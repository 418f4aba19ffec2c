"""Recording a trace from one world of a native env."""

import torch
from torch import Tensor

from safe_mujoco.envs.native.env import NativeEnv
from safe_mujoco.envs.vec_env import Step
from safe_mujoco.errors import InputError
from safe_mujoco.rendering.recording import COMMAND_BODY_FIELD, COMMAND_FIELD, Recording
from safe_mujoco.rendering.trace import Trace
from safe_mujoco.wrappers.cost_layer import StepMeasurements


def get_recorded_state(env: NativeEnv) -> dict[str, Tensor]:
    """Return the physics state of each world, and the task's velocity command if it has one."""
    state = dict(env.physics.state)
    if (command := env.task.get_velocity_command()) is None:
        return state
    if (shape := tuple(getattr(command, "shape", ()))) != (env.world_count, 3):
        raise InputError(
            f"`get_velocity_command` must return None or a tensor of shape {(env.world_count, 3)},"
            f" not {shape}"
        )
    body_ids = torch.full((env.world_count,), env.task.pushed_body)
    return state | {COMMAND_FIELD: command, COMMAND_BODY_FIELD: body_ids}


class WorldRecording:
    """The recording of one episode, from just after a reset. It holds no reference to the env."""

    def __init__(self, env: NativeEnv, world_index: int) -> None:
        self._world_slice = slice(world_index, world_index + 1)
        self._recording = Recording(env.budgets, self._get_state(env), env.cost_set.bound_costs)

    def add_step(self, env: NativeEnv, step: Step) -> None:
        """Record the `step` that `env` has just taken."""
        measurements = {
            name: values[self._world_slice] for name, values in env.measurements.items()
        }
        costs = dict(zip(env.budgets, step.cost[self._world_slice].T, strict=True))
        measurement = StepMeasurements(env.cost_set.bound_costs, measurements, env.substep_dt)
        self._recording.add_step(
            self._get_state(env), costs, measurement, step.failed[self._world_slice]
        )

    def replace_last_state(self, env: NativeEnv) -> None:
        """Record that the world was moved between steps."""
        self._recording.replace_last_state(self._get_state(env))

    def build_trace(self, env: NativeEnv, step_count: int | None = None) -> Trace:
        """Return the first `step_count` steps, or all."""
        return self._recording.build_trace(env.physics.model, env.physics.control_dt, 0, step_count)

    def _get_state(self, env: NativeEnv) -> dict[str, Tensor]:
        return {name: values[self._world_slice] for name, values in get_recorded_state(env).items()}
