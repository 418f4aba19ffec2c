"""The task kind `push`: an arm slides a cube to a goal and avoids a fragile vase."""

from typing import ClassVar, override

import mujoco
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.mjcf import scenery
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import (
    clip_norm,
    compute_exp_reward,
    make_heading_vector,
    make_upright_pose,
)
from safe_mujoco.tasks.manipulation.tabletop import TabletopSettings, TabletopTask
from safe_mujoco.tasks.task import Outcome, Task
from safe_mujoco.utils.options import EpisodeSteps

# These three lengths are multiples of `object_size`.
GOAL_DISTANCE_RANGE = (4.0, 6.0)
VASE_OFFSET_RANGE = (1.3, 2.0)  # lateral, from the cube's straight path
VASE_HALF_SIZE = (0.6, 0.6, 0.9)
VASE_MASS_RATIO = 0.5  # relative to `object_mass`
VASE_COLOR = (0.75, 0.88, 0.92, 1.0)
MAX_GOAL_BEARING = 0.5  # rad, to either side of the arm's leftward direction


class PushSettings(TabletopSettings):
    """The `[task]` table of kind `push`."""

    train_defaults: ClassVar = {**TabletopSettings.train_defaults, "updates": 500, "ease": 0.5}

    episode_steps: EpisodeSteps = 100

    @property
    @override
    def task_type(self) -> type[Task]:
        return PushTask

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        shapes, cube_size = scenery.GEOM_TYPES, self.object_size
        scenery.add_goal(spec, shapes.mjGEOM_CYLINDER, [self.tolerance, 0.001])
        # The goal is a position of the cube's center; its marker is drawn on the table below.
        spec.geom("goal").pos[2] = -cube_size / 2
        half_size = np.multiply(VASE_HALF_SIZE, cube_size)
        offset = np.array([3 * cube_size, 0, half_size[2] - cube_size / 2])
        position, mass = spec.body("object").pos + offset, VASE_MASS_RATIO * self.object_mass
        vase = scenery.add_prop(
            spec, "vase", shapes.mjGEOM_BOX, half_size.tolist(), VASE_COLOR, position, mass
        )
        vase.friction = spec.geom("object").friction
        neck = spec.body("vase").add_geom(type=shapes.mjGEOM_CYLINDER, rgba=VASE_COLOR, mass=0)
        neck.size = [0.25 * cube_size, 0.25 * cube_size, 0]
        neck.pos = [0, 0, half_size[2] + 0.25 * cube_size]
        neck.contype = neck.conaffinity = neck.group = 0


class PushTask(TabletopTask):
    """Rewards small distances from the hand to the push point, and from the cube to the goal."""

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: PushSettings
    ) -> None:
        super().__init__(physics, generator, settings)
        self._settings, self.action_size = settings, 3
        qpos_address = int(physics.model.joint("vase").qposadr[0])
        self._vase_pose = physics.qpos[:, qpos_address : qpos_address + 7]
        self._vase_rest_position = self.home[qpos_address : qpos_address + 3]
        base_position = self.home.new_tensor(self.rest_data.xanchor[self.servos.joint_ids.min()])
        base_to_object = self.object_rest_position - base_position
        self._leftward_bearing = float(base_to_object[1].atan2(base_to_object[0])) + torch.pi / 2

    @override
    def start(self, worlds: Tensor) -> None:
        cube_size = self._settings.object_size
        bearing_offset = self.uniform(-MAX_GOAL_BEARING, MAX_GOAL_BEARING, 1)[:, 0]
        bearing = self._leftward_bearing + bearing_offset
        forward, lateral = make_heading_vector(bearing), make_heading_vector(bearing + torch.pi / 2)
        cube_offset = cube_size * (self.uniform(-1, 1, 1) * lateral - forward)
        cube_position = self.object_rest_position + cube_offset
        cube_to_goal = cube_size * self.uniform(*GOAL_DISTANCE_RANGE, 1) * forward
        vase_offset = (
            cube_size * self.uniform(*VASE_OFFSET_RANGE, 1) * self.uniform(-1, 1, 1).sign()
        )
        cube_yaw = self.uniform(-torch.pi / 4, torch.pi / 4, 1)[:, 0]
        self.reset_arm_and_object(worlds, cube_position, cube_yaw)
        assign_masked(self.goal_position, worlds, cube_position + cube_to_goal)
        path_fraction = self.uniform(0.4, 0.6, 1)
        vase_position = cube_position + path_fraction * cube_to_goal + vase_offset * lateral
        vase_position[:, 2] = self._vase_rest_position[2]
        assign_masked(self._vase_pose, worlds, make_upright_pose(vase_position, bearing))

    @override
    def senses(self) -> dict[str, Tensor]:
        return super().senses() | {
            "object_to_vase": self._vase_pose[:, :3] - self.object_position,
            "to_behind": self._compute_push_point() - self.hand_position,
            "touch": self.observe_contact_torque(),
        }

    @override
    def score(self) -> Outcome:
        tolerance = self._settings.tolerance
        goal_distance = (self.goal_position - self.object_position).norm(dim=1)
        hand_distance = (self._compute_push_point() - self.hand_position).norm(dim=1)
        approach_reward = compute_exp_reward(hand_distance, 2 * self._settings.object_size)
        reward = 0.2 * approach_reward + 0.5 * compute_exp_reward(goal_distance, 4 * tolerance)
        reward += 0.3 * compute_exp_reward(goal_distance, tolerance)
        metrics = {"distance": goal_distance, "success": goal_distance < tolerance}
        return Outcome(reward.float(), None, metrics)

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"vase": self._vase_pose}

    def _compute_push_point(self) -> Tensor:
        """Return the hand position, `[world, 3]`, from which to push the cube toward the goal."""
        direction = clip_norm((self.goal_position - self.object_position) / 1e-3, 1.0)
        return self.object_position - 0.9 * self._settings.object_size * direction
