"""The task kind `lift`: an arm grasps a cube and holds it at a goal above the table."""

from typing import override

import mujoco
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.errors import InputError
from safe_mujoco.mjcf import scenery
from safe_mujoco.mjcf.names import get_joint_names
from safe_mujoco.mjcf.servos import Servos
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import compute_exp_reward
from safe_mujoco.tasks.manipulation.tabletop import TabletopSettings, TabletopTask
from safe_mujoco.tasks.robot import find_scalar_joints
from safe_mujoco.tasks.task import Outcome, Task

# These two lengths are multiples of `object_size`, from the cube's rest position.
MAX_HORIZONTAL_OFFSET = 2.0  # of the cube and of the goal, along x and y
GOAL_HEIGHT_RANGE = (3.0, 5.0)
CLOSING_TIME = 0.25  # s from open to closed, at an action of 1
FULL_GRASP_ERROR = 0.08  # servo error at a grasp strength of 1, as a fraction of finger travel


class LiftSettings(TabletopSettings):
    """The `[task]` table of kind `lift`."""

    @property
    @override
    def task_type(self) -> type[Task]:
        return LiftTask

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        scenery.add_goal(spec, scenery.GEOM_TYPES.mjGEOM_SPHERE, [self.object_size / 4])


class LiftTask(TabletopTask):
    """Rewards reaching, grasping and lifting. The fourth action element is the closing velocity."""

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: LiftSettings
    ) -> None:
        super().__init__(physics, generator, settings)
        model, to_tensor = physics.model, self.home.new_tensor
        self._settings, self.action_size = settings, 4
        last_arm_joint = self.servos.joint_ids.max()
        fingers = Servos(
            model, [joint for joint in find_scalar_joints(model) if joint > last_arm_joint]
        )
        if not (
            len(fingers.joint_ids)
            and (fingers.stiffness > 0).all()
            and model.jnt_limited[fingers.joint_ids].all()
        ):
            raise InputError(
                "kind 'lift' requires finger joints after joint"
                f" {get_joint_names(model)[last_arm_joint]!r}; give each a <position> servo and a"
                " range whose limit nearer 0 is the closed position"
            )
        ranges = model.jnt_range[fingers.joint_ids]
        closed_qpos, open_qpos = np.take_along_axis(ranges, abs(ranges).argsort(axis=1), axis=1).T
        self._finger_open_qpos = to_tensor(open_qpos)
        self._finger_travel = to_tensor(closed_qpos - open_qpos)
        self._finger_ctrl_indices = to_tensor(fingers.control_indices).long()
        self._finger_qpos_indices = to_tensor(model.jnt_qposadr[fingers.joint_ids]).long()
        self._finger_control_per_radian = to_tensor(fingers.control_per_radian)
        self.home[self._finger_qpos_indices] = self._finger_open_qpos
        self._target_closure = self.zeros(1)
        """The fingers' servo target, `[world, 1]`, from 0 (open) to 1 (closed)."""

    @override
    def start(self, worlds: Tensor) -> None:
        cube_size, origin = self._settings.object_size, self.object_rest_position
        cube_offset = self.uniform(-MAX_HORIZONTAL_OFFSET, MAX_HORIZONTAL_OFFSET, 3)
        goal_offset = self.uniform(-MAX_HORIZONTAL_OFFSET, MAX_HORIZONTAL_OFFSET, 3)
        cube_offset[:, 2], goal_offset[:, 2:] = 0, self.uniform(*GOAL_HEIGHT_RANGE, 1)
        cube_yaw = self.uniform(-0.3, 0.3, 1)[:, 0]
        self.reset_arm_and_object(worlds, origin + cube_size * cube_offset, cube_yaw)
        assign_masked(self.goal_position, worlds, origin + cube_size * goal_offset)
        assign_masked(self._target_closure, worlds, 0.0)

    @override
    def controls(self, action: Tensor) -> Tensor:
        closure_step = self.physics.control_dt / CLOSING_TIME * action[:, 3:]
        self._target_closure.add_(closure_step).clamp_(0, 1)
        targets = self._finger_open_qpos + self._target_closure * self._finger_travel
        finger_ctrl = targets * self._finger_control_per_radian
        return super().controls(action).index_copy_(1, self._finger_ctrl_indices, finger_ctrl)

    @override
    def senses(self) -> dict[str, Tensor]:
        return super().senses() | {
            "closing": self._target_closure,
            "closed": self._compute_closure(),
            "grasp": self._compute_grasp_strength()[:, None],
        }

    @override
    def score(self) -> Outcome:
        tolerance = self._settings.tolerance
        goal_distance = (self.goal_position - self.object_position).norm(dim=1)
        hand_distance = (self.object_position - self.hand_position).norm(dim=1)
        approach_reward = compute_exp_reward(hand_distance, 2 * self._settings.object_size)
        coarse_reward = compute_exp_reward(goal_distance, 4 * tolerance)
        goal_reward = coarse_reward + compute_exp_reward(goal_distance, tolerance)
        reward = 0.2 * approach_reward + self._compute_grasp_strength() * (0.1 + 0.35 * goal_reward)
        metrics = {"distance": goal_distance, "success": goal_distance < tolerance}
        return Outcome(reward.float(), None, metrics)

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"closing": self._target_closure}

    def _compute_closure(self) -> Tensor:
        """Return each finger's position, `[world, finger]`, from 0 (open) to 1 (closed)."""
        finger_qpos = self.physics.qpos[:, self._finger_qpos_indices]
        return (finger_qpos - self._finger_open_qpos) / self._finger_travel

    def _compute_grasp_strength(self) -> Tensor:
        """Return the minimum finger servo error, scaled to [0, 1]; 0 if the cube is not held."""
        servo_error = (self._target_closure - self._compute_closure()).amin(1)
        hand_distance = (self.object_position - self.hand_position).norm(dim=1)
        is_between_fingers = hand_distance < self._settings.object_size / 2
        return (servo_error / FULL_GRASP_ERROR).clamp(0, 1) * is_between_fingers
