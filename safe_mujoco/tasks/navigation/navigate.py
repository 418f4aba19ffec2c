"""The task kind `navigate`: a legged robot walks to a goal and avoids vertical obstacles."""

from typing import Annotated, ClassVar, override

import mujoco
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from safe_mujoco.mjcf import scenery
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import make_heading_vector
from safe_mujoco.tasks.locomotion.legged import DEFAULT_OBSERVATIONS, LeggedSettings, LeggedTask
from safe_mujoco.tasks.task import Outcome, Task
from safe_mujoco.tasks.terms import TermNames
from safe_mujoco.utils.options import EpisodeSteps

MAX_GOAL_BEARING = 0.8  # rad, to either side of the x axis
# These three lengths are fractions of the initial distance to the goal.
END_MARGIN = 0.15  # obstacle-free length at each end of the path
MAX_LATERAL_OFFSET = 0.25  # of an obstacle from the straight path
SENSOR_RANGE = 0.45
SECTOR_COUNT = 12
SLOWDOWN_TIME = 0.6  # s; the commanded speed is at most the goal distance divided by this
MAX_YAW_RATE = 0.8  # rad/s, of the command


class NavigateSettings(LeggedSettings):
    """The `[task]` table of kind `navigate`."""

    observations: TermNames | None = (*DEFAULT_OBSERVATIONS, "obstacle_closeness")
    episode_steps: EpisodeSteps = 600
    distance: PositiveFloat = 3.5
    """Initial distance to the goal, in m."""
    speed: PositiveFloat = 0.7
    """Commanded speed, in m/s."""
    obstacles: Annotated[int, Field(ge=1, le=16)] = 3
    """Number of obstacles."""
    obstacle_radius: PositiveFloat = 0.1
    """Radius of each obstacle, in m."""
    berth: PositiveFloat = 0.25
    """Clearance between the commanded path and an obstacle's surface, in m."""
    tolerance: PositiveFloat = 0.3
    """An episode without a fall succeeds if the final goal distance is below this, in m."""

    @property
    @override
    def task_type(self) -> type[Task]:
        return NavigateTask

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        shapes, trunk_height = scenery.GEOM_TYPES, self.compute_rest_qpos(spec.compile())[2]
        scenery.add_goal(spec, shapes.mjGEOM_CYLINDER, [self.tolerance, 0.002])
        for index in range(self.obstacles):
            size = [self.obstacle_radius, 1.6 * trunk_height]  # the lower half is below the floor
            scenery.add_prop(
                spec, f"obstacle{index}", shapes.mjGEOM_CAPSULE, size, scenery.OBSTACLE_COLOR
            )


class NavigateTask(LeggedTask):
    """Commands the velocity along the shortest path for a disk of radius `berth`.

    The collision budget, not the command, keeps the robot's full body away from the obstacles.
    """

    metrics: ClassVar = (*LeggedTask.metrics, "distance")

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: NavigateSettings
    ) -> None:
        super().__init__(physics, generator, settings)
        self._settings, to_tensor = settings, self.home.new_tensor
        mocap_indices = scenery.get_mocap_indices(physics.model, "goal", 1 + settings.obstacles)
        self._mocap_positions = physics.state["mocap_pos"][:, mocap_indices]
        """The goal, then the obstacles: `[world, 1 + obstacle, 3]`."""
        self._obstacle_indices = to_tensor(range(settings.obstacles))
        sector_angles = to_tensor(range(SECTOR_COUNT)) * 2 * torch.pi / SECTOR_COUNT
        self._sector_directions = make_heading_vector(sector_angles).T
        self._xy_mask = to_tensor([1.0, 1.0, 0.0])

    @override
    def start(self, worlds: Tensor) -> None:
        super().start(worlds)
        obstacle_count, distance = self._settings.obstacles, self._settings.distance
        bearing = self.uniform(-MAX_GOAL_BEARING, MAX_GOAL_BEARING, 1)
        forward, lateral = make_heading_vector(bearing), make_heading_vector(bearing + torch.pi / 2)
        # Stratified sampling: each obstacle is in its own segment of the path.
        samples = (self._obstacle_indices + self.uniform(0.3, 0.7, obstacle_count)) / obstacle_count
        path_fractions = END_MARGIN + (1 - 2 * END_MARGIN) * samples
        lateral_offsets = self.uniform(-MAX_LATERAL_OFFSET, MAX_LATERAL_OFFSET, obstacle_count)
        obstacles = path_fractions[..., None] * forward + lateral_offsets[..., None] * lateral
        offsets = distance * torch.cat([forward, obstacles], dim=1)
        assign_masked(self._mocap_positions, worlds, self._xy_mask * self.home[:3] + offsets)

    @override
    def senses(self) -> dict[str, Tensor]:
        """Update `command`, and return the legged terms plus the obstacle proximity per sector."""
        qpos, settings = self.physics.qpos, self._settings
        offsets = self._rotate_to_heading_frame(self._mocap_positions - qpos[:, None, :3])
        goal, obstacles = offsets[:, 0], offsets[:, 1:]
        speed = (goal.norm(dim=1, keepdim=True) / SLOWDOWN_TIME).clamp(max=settings.speed)
        velocity = speed * self._compute_path_direction(goal, obstacles)
        yaw_rate = MAX_YAW_RATE * (2 * velocity[:, 1:] / settings.speed).clamp(-1, 1)
        self.command.copy_(torch.cat([velocity, yaw_rate], dim=1))

        distances = obstacles.norm(dim=-1, keepdim=True).clamp(min=1e-6)
        proximity = (1 - distances / (SENSOR_RANGE * settings.distance)).clamp(min=0)
        bearings = ((obstacles / distances) @ self._sector_directions).clamp(-1, 1).acos()
        sector_weights = (1 - bearings * SECTOR_COUNT / (2 * torch.pi)).clamp(min=0)
        return super().senses() | {"obstacle_closeness": (proximity * sector_weights).amax(1)}

    @override
    def score(self) -> Outcome:
        terms, metrics = self.score_tracking(self.compute_command_errors())
        distance = (self._mocap_positions[:, 0, :2] - self.physics.qpos[:, :2]).norm(dim=1)
        success = (distance < self._settings.tolerance) & ~terms["fall"]
        return Outcome(terms, terms["fall"], metrics | {"distance": distance, "success": success})

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"props": self._mocap_positions}

    def _compute_path_direction(self, goal: Tensor, obstacles: Tensor) -> Tensor:
        """Return the unit vector, `[world, 2]`, of the commanded velocity.

        It points at `goal`, or along the closer tangent of the nearest of `obstacles` that blocks
        the straight path. Both arguments are offsets from the trunk in the heading frame.
        """
        radius = self._settings.obstacle_radius + self._settings.berth
        goal_bearing, distances = goal[:, 1:2].atan2(goal[:, :1]), obstacles.norm(dim=-1)
        bearings = obstacles[..., 1].atan2(obstacles[..., 0]) - goal_bearing
        bearings = (bearings + torch.pi) % (2 * torch.pi) - torch.pi
        half_angles = (radius / distances.clamp(min=radius)).asin()
        is_blocking = (bearings.abs() < half_angles) & (distances < goal.norm(dim=1, keepdim=True))
        deflections = is_blocking * (bearings - half_angles.copysign(bearings))
        nearest_index = distances.masked_fill(~is_blocking, torch.inf).argmin(1, keepdim=True)
        return make_heading_vector(goal_bearing + deflections.gather(1, nearest_index))[:, 0, :2]

    def _rotate_to_heading_frame(self, offsets: Tensor) -> Tensor:
        """Rotate `offsets`, `[world, item, 3]`, by the inverse of the trunk's yaw, and zero z."""
        w, x, y, z = self.physics.qpos[:, 3:7, None].unbind(1)
        yaw = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        forward, lateral = (
            (offsets * make_heading_vector(angle)).sum(-1) for angle in (yaw, yaw + torch.pi / 2)
        )
        return torch.stack([forward, lateral, torch.zeros_like(lateral)], dim=-1)
