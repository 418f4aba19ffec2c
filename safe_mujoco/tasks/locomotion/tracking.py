"""How closely a robot has followed the velocity commands of an episode."""

from torch import Tensor

from safe_mujoco.physics.base import assign_masked
from safe_mujoco.tasks.task import Task

SETTLING_TIME = 0.5  # s after each new command that are not counted; at most half of its duration
MIN_COMMAND_SIZE = 0.3  # m/s or rad/s; the error of a smaller component is relative to this


class TrackingMonitor:
    """Averages, over an episode's commands, the relative error of the mean velocity under each.

    The mean under one command cancels the oscillation within a stride. `command_steps` is the
    duration of a command, in control steps.
    """

    def __init__(self, task: Task, command_steps: int) -> None:
        self._settling_steps = min(SETTLING_TIME / task.physics.control_dt, command_steps // 2)
        self.sums = task.zeros(3, 3)
        """Of each component: the relative errors under the current command, the magnitudes of that
        sum for earlier commands, and the number of counted steps."""

    def reset_worlds(self, world_mask: Tensor) -> None:
        """Start a new episode in the worlds of `world_mask`."""
        assign_masked(self.sums, world_mask, 0.0)

    def add_step(self, errors: Tensor, commands: Tensor, command_ages: Tensor) -> Tensor:
        """Add one control step, and return the episode's relative errors, `[world, 3]`.

        Args:
            errors: The actual velocities less `commands`, `[world, 3]`.
            commands: The commanded velocities, `[world, 3]`.
            command_ages: The earlier steps under the current command, `[world]`.
        """
        current, earlier, step_counts = self.sums.unbind(1)
        is_new, is_settled = (
            command_ages[:, None] == 0,
            command_ages[:, None] >= self._settling_steps,
        )
        earlier += is_new * current.abs()
        current *= ~is_new
        current += is_settled * errors / commands.abs().clamp(min=MIN_COMMAND_SIZE)
        step_counts += is_settled
        return (earlier + current.abs()) / step_counts.clamp(min=1)
