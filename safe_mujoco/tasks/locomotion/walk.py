"""The task kind `walk`: a legged robot tracks a random velocity command."""

import math
from typing import Annotated, Any, override

import mujoco
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.locomotion.legged import LeggedSettings, LeggedTask
from safe_mujoco.tasks.locomotion.terrain import Terrain, TerrainSettings
from safe_mujoco.tasks.locomotion.tracking import TrackingMonitor
from safe_mujoco.tasks.task import Outcome, SubstepCount, Task

Probability = Annotated[float, Field(ge=0, le=1)]


class WalkSettings(LeggedSettings):
    """The `[task]` table of kind `walk`."""

    substeps: SubstepCount | None = 4
    forward: tuple[float, float] = (-0.5, 1.0)
    """Range of the commanded forward velocity, in m/s."""
    sideways: tuple[float, float] = (-0.3, 0.3)
    """Range of the commanded lateral velocity, positive to the left, in m/s."""
    turn: tuple[float, float] = (-0.5, 0.5)
    """Range of the commanded yaw rate, positive to the left, in rad/s."""
    command_steps: PositiveInt = 125
    """Number of control steps after which the command is resampled."""
    command_acceleration: PositiveFloat = 2.5
    """Rate at which each component approaches a new command, in m/s^2 or rad/s^2."""
    zero_probability: Probability = 0.5
    """Probability that a component of a command is 0, or as near to 0 as its range allows."""
    tolerance: PositiveFloat = 0.25
    """Success needs a mean velocity error below this, in m/s."""
    relative_tolerance: PositiveFloat = 0.2
    """Success needs each component of the command tracked within this fraction of its size."""
    terrain: TerrainSettings | None = None
    """Rough ground, slopes and steps in place of the floor plane."""

    @property
    @override
    def task_type(self) -> type[Task]:
        return WalkTask

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        if self.terrain is not None:
            duration = self.episode_steps * self.count_substeps(spec.compile())
            max_speed = math.hypot(*(max(map(abs, each)) for each in (self.forward, self.sideways)))
            self.terrain.replace_floor(spec, max_speed * duration * spec.option.timestep)


class WalkTask(LeggedTask):
    """Samples a velocity command at each reset and every `command_steps` steps."""

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: WalkSettings
    ) -> None:
        terrain = None if settings.terrain is None else Terrain(physics.model, physics.qpos)
        super().__init__(physics, generator, settings, terrain)
        self._settings = settings
        self._command_low, self._command_high = self.home.new_tensor(
            [settings.forward, settings.sideways, settings.turn]
        ).T
        ends = torch.stack([self._command_low, self._command_high])
        self._slowest_command = torch.zeros_like(ends[0]).clamp(*ends.aminmax(dim=0))
        self._target_command, self._command_age = self.zeros(3), self.zeros()
        self._error_slack = self.zeros()
        """The episode's sum of `tolerance - velocity_error`; positive if the mean is within it."""
        command_steps = min(settings.command_steps, settings.episode_steps)
        self._tracking = TrackingMonitor(self, command_steps)

    @override
    def start(self, worlds: Tensor) -> None:
        super().start(worlds)
        assign_masked(self.command, worlds, 0.0)
        self._resample_commands(worlds)
        assign_masked(self.command, worlds, self._compute_next_command())
        assign_masked(self._error_slack, worlds, 0.0)
        self._tracking.reset_worlds(worlds)

    @override
    def score(self) -> Outcome:
        settings, command_errors = self._settings, self.compute_command_errors()
        terms, metrics = self.score_tracking(command_errors)
        self._error_slack += settings.tolerance - metrics["velocity_error"]
        relative_errors = self._tracking.add_step(command_errors, self.command, self._command_age)
        is_tracked = (relative_errors <= settings.relative_tolerance).all(1)
        success = (self._error_slack > 0) & is_tracked & ~terms["fall"]
        return Outcome(terms, terms["fall"], metrics | {"success": success})

    @override
    def move_on(self) -> None:
        self._command_age += 1
        self._resample_commands(self._command_age >= self._settings.command_steps)
        self.command.copy_(self._compute_next_command())

    @override
    def get_state(self) -> dict[str, Tensor]:
        state = {"command_age": self._command_age, "slack": self._error_slack}
        state |= {"tracking": self._tracking.sums, "target_command": self._target_command}
        return super().get_state() | state

    @override
    def describe_controls(self) -> dict[str, Any]:
        commands: dict[str, Any] = {
            "low": self._command_low.tolist(),
            "high": self._command_high.tolist(),
        }
        commands["zero_probability"] = self._settings.zero_probability
        commands["acceleration"] = self._settings.command_acceleration
        return super().describe_controls() | {"commands": commands}

    def sample_commands(self) -> Tensor:
        """Return a new command for each world, `[world, 3]`."""
        commands = self.uniform(self._command_low, self._command_high, 3)
        if probability := self._settings.zero_probability:
            commands = commands.where(self.uniform(0, 1, 3) >= probability, self._slowest_command)
        return commands

    def _compute_next_command(self) -> Tensor:
        max_change = self._settings.command_acceleration * self.physics.control_dt
        return self._target_command.clamp(self.command - max_change, self.command + max_change)

    def _resample_commands(self, world_mask: Tensor) -> None:
        assign_masked(self._target_command, world_mask, self.sample_commands())
        assign_masked(self._command_age, world_mask, 0.0)
