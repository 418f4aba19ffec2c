"""The base of `push` and `lift`: Cartesian control of the hand, and a cube to move to a goal."""

from typing import ClassVar, override

import mujoco
import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from safe_mujoco.errors import InputError
from safe_mujoco.mjcf import scenery
from safe_mujoco.physics.base import Physics
from safe_mujoco.tasks.geometry import compute_rotation_error, make_upright_pose
from safe_mujoco.tasks.manipulation.arm import HAND_SITE, ArmSettings, ArmTask
from safe_mujoco.utils.linear_algebra import compute_dot, solve_conjugate_gradient

RESET_NOISE = 0.05  # rad on each joint position
ORIENTATION_GAIN = 3.0  # 1/s; proportional gain on the hand's rotation from its rest orientation
ROTATION_WEIGHT = 0.3  # m/rad; weight of rotation relative to translation in the least squares
LEAST_SQUARES_DAMPING = 1e-3  # m^2; bounds the joint velocities near a singularity


class TabletopSettings(ArmSettings):
    """The options that `push` and `lift` share."""

    hand_speed: PositiveFloat = 0.6
    """The hand's speed along each axis at an action of 1, in m/s."""
    object_size: PositiveFloat = 0.05
    """Edge length of the cube, in m."""
    object_mass: PositiveFloat = 0.2
    """Mass of the cube, in kg."""

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        """Add the cube on the first static surface below the hand's rest position."""
        super().configure_scene(spec, uses_warp)
        model = spec.compile()
        data, half_size = mujoco.MjData(model), self.object_size / 2
        data.qpos = self.compute_rest_qpos(model)
        mujoco.mj_kinematics(model, data)
        hand_position = data.site(HAND_SITE).xpos
        # The ray tests only group 0, which is set to the static, collidable geoms.
        is_collidable = (model.geom_contype | model.geom_conaffinity) != 0
        model.geom_group = ~(is_collidable & (model.body_weldid[model.geom_bodyid] == 0))
        down, group_mask = np.array([0.0, 0.0, -1.0]), np.eye(6, dtype=np.uint8)[0]
        hand_height = mujoco.mj_ray(model, data, hand_position, down, group_mask, True, -1, None)
        if hand_height < self.object_size:
            actual = "there is none below it" if hand_height < 0 else f"got {hand_height:.3g} m"
            raise InputError(
                f"in the rest pose, the hand must be at least object_size = {self.object_size:g} m"
                f" above a static surface ({actual}); change `pose`"
            )
        box, color = scenery.GEOM_TYPES.mjGEOM_BOX, scenery.OBJECT_COLOR
        position = hand_position + (hand_height - half_size) * down
        cube = scenery.add_prop(spec, "object", box, [half_size], color, position, self.object_mass)
        cube.friction = [0.5, 0.005, 0.0001]


class TabletopTask(ArmTask):
    """An arm whose first three action elements are the hand's velocity in the world frame."""

    metrics: ClassVar = ("distance",)
    derived: ClassVar = (*ArmTask.derived, "xquat")

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: TabletopSettings
    ) -> None:
        super().__init__(physics, generator, settings)
        model = physics.model
        self._hand_speed, self._joint_speed = settings.hand_speed, settings.joint_speed
        self._rest_orientation = self.home.new_tensor(self.rest_data.xquat[None, self.pushed_body])
        object_joint = model.joint("object")
        qpos_address, dof_address = int(object_joint.qposadr[0]), int(object_joint.dofadr[0])
        self._object_qpos_indices = slice(qpos_address, qpos_address + 7)
        self.object_position = physics.qpos[:, qpos_address : qpos_address + 3]
        self._object_quaternion = physics.qpos[:, qpos_address + 3 : qpos_address + 7]
        self._object_velocity = physics.qvel[:, dof_address : dof_address + 3]
        self.object_rest_position = self.home[qpos_address : qpos_address + 3]
        self.goal_position = physics.state["mocap_pos"][:, model.body("goal").mocapid[0]]

    def reset_arm_and_object(self, world_mask: Tensor, position: Tensor, yaw: Tensor) -> None:
        """Reset the arm to a noisy rest pose and the cube to an upright pose.

        Args:
            world_mask: The worlds to reset, `[world]`.
            position: The cube's position, `[world, 3]`, in m.
            yaw: The cube's rotation about z, `[world]`, in rad.
        """
        qpos, joint_count = (
            self.home.repeat(self.physics.world_count, 1),
            len(self.servos.joint_ids),
        )
        qpos[:, self._qpos_indices] += self.uniform(-RESET_NOISE, RESET_NOISE, joint_count)
        qpos[:, self._object_qpos_indices] = make_upright_pose(position, yaw)
        self.reset_arm(world_mask, qpos)

    @override
    def controls(self, action: Tensor) -> Tensor:
        """Convert the hand velocity in `action` to `ctrl` by damped least squares."""
        orientation = self.physics.derived["xquat"][:, self.pushed_body]
        rotation_error = compute_rotation_error(orientation, self._rest_orientation)
        angular_velocity = ROTATION_WEIGHT * ORIENTATION_GAIN * rotation_error
        twist = torch.cat([self._hand_speed * action[:, :3], angular_velocity], dim=1)
        linear, angular = self.compute_hand_jacobians()
        jacobian = torch.cat([linear, ROTATION_WEIGHT * angular], dim=-1)
        gram = jacobian.mT @ jacobian
        weights, _ = solve_conjugate_gradient(
            lambda vector: compute_dot(gram, vector[:, None]) + LEAST_SQUARES_DAMPING * vector,
            twist,
            iteration_count=6,
        )
        velocities = compute_dot(jacobian, weights[:, None]) / self._joint_speed
        saturation = velocities.abs().amax(1, keepdim=True).clamp(min=1)
        return self.integrate_targets(velocities / saturation)

    @override
    def senses(self) -> dict[str, Tensor]:
        arm_terms, linear_jacobian = super().senses(), self.compute_hand_jacobians()[0]
        return arm_terms | {
            "hand_velocity": (linear_jacobian * arm_terms["joint_velocities"][..., None]).sum(1),
            "to_object": self.object_position - self.hand_position,
            "object_to_goal": self.goal_position - self.object_position,
            "object_quaternion": self._object_quaternion,
            "object_velocity": self._object_velocity,
        }

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {
            "object": self.object_position,
            "spin": self._object_quaternion,
            "object_velocity": self._object_velocity,
            "goal": self.goal_position,
        }
