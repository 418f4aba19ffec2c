"""The base of `reach`, `push` and `lift`: an arm controlled by servo target velocities."""

from typing import Any, ClassVar, override

import mujoco
import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from safe_mujoco.costs.base import make_index
from safe_mujoco.costs.joints import FREE, SLIDE
from safe_mujoco.costs.torque import compute_peak_torque
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.mjcf.names import get_body_names
from safe_mujoco.mjcf.scenery import add_floor
from safe_mujoco.mjcf.servos import Servos
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import compute_cross_product
from safe_mujoco.tasks.robot import RobotSettings, find_scalar_joints, get_joint_ranges
from safe_mujoco.tasks.task import Task
from safe_mujoco.utils.options import EpisodeSteps

HAND_SITE = "safe_mujoco/hand"
DEFAULT_MAX_SERVO_ERROR = 0.3  # rad between target and position, for a joint without peak torque
CONTACT_TORQUE_SCALE = 0.02  # unit of the `touch` observation, as a fraction of peak torque


class ArmSettings(RobotSettings):
    """The options that `reach`, `push` and `lift` share."""

    default_control_period: ClassVar = 0.04
    servo_saturation_error: ClassVar = 0.15
    damping_ratio: ClassVar = 1.0
    train_defaults: ClassVar = {
        "cpu_worlds": 256,
        "noise": 0.25,
        "final_noise": 0.04,
        "discount": 0.95,
        "updates": 400,
        "aim": 0.65,  # outlier episodes put a cost's confidence bound far above its mean
    }

    episode_steps: EpisodeSteps = 75
    hand: str | None = None
    """The end effector's site or body. Default: where the kinematic chain ends or branches."""
    joint_speed: PositiveFloat = 3.0
    """Maximum speed of a servo's target, in rad/s."""
    tolerance: PositiveFloat = 0.05
    """An episode succeeds if the final goal distance is below this, in m."""

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        model = spec.compile()
        body_id, offset = self._find_hand(model)
        hand_body = next(body for body in spec.bodies if body.id == body_id)
        hand_body.add_site(name=HAND_SITE, pos=offset, group=5)
        add_floor(spec, model, model.body_rootid[body_id])
        self.configure_servos(spec, _find_chain_joints(model, body_id))

    def _find_hand(self, model: mujoco.MjModel) -> tuple[int, np.ndarray]:
        """Return the id of the hand's body, and the hand's position in that body's frame."""
        site_names = [model.site(site_id).name for site_id in range(model.nsite)]
        body_names = get_body_names(model)
        if self.hand is None:
            body_id = _find_end_effector(model)
            site_ids = np.flatnonzero(model.site_bodyid == body_id)
            return body_id, model.site_pos[site_ids[0]] if len(site_ids) == 1 else np.zeros(3)
        if self.hand in site_names:
            site_id = site_names.index(self.hand)
            return int(model.site_bodyid[site_id]), model.site_pos[site_id]
        if self.hand in body_names:
            return body_names.index(self.hand), np.zeros(3)
        valid_names = [*filter(None, site_names), *body_names[1:]]
        raise make_unknown_name_error("hand", self.hand, valid_names)


class ArmTask(Task):
    """A fixed-base arm whose servo targets are the integral of commanded joint velocities."""

    derived: ClassVar = ("site_xpos", "xanchor", "xaxis", "qfrc_constraint")

    def __init__(self, physics: Physics, generator: torch.Generator, settings: ArmSettings) -> None:
        super().__init__(physics, generator)
        model, to_tensor = physics.model, physics.qpos.new_tensor
        hand_site = model.site(HAND_SITE)
        self._hand_site_id, self.pushed_body = hand_site.id, int(hand_site.bodyid[0])
        self.servos = servos = Servos(model, _find_chain_joints(model, self.pushed_body))
        self.rest_data = mujoco.MjData(model)
        """The result of `mj_forward` in the rest pose."""
        self.rest_data.qpos = settings.compute_rest_qpos(model)
        mujoco.mj_forward(model, self.rest_data)
        self.home = to_tensor(self.rest_data.qpos)

        def make_index_tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=physics.qpos.device)

        dof_addresses = model.jnt_dofadr[servos.joint_ids]
        self._joint_indices = make_index(servos.joint_ids, make_index_tensor)
        self._qpos_indices = make_index(model.jnt_qposadr[servos.joint_ids], make_index_tensor)
        self._dof_indices = make_index(dof_addresses, make_index_tensor)
        self._ctrl_indices = make_index_tensor(servos.control_indices)
        is_slide = model.jnt_type[servos.joint_ids] == SLIDE
        self._slide_mask = make_index_tensor(is_slide[:, None]).bool() if is_slide.any() else None
        self._control_per_radian = to_tensor(servos.control_per_radian)
        keyframe_index = settings.find_rest_keyframe(model)
        self._rest_ctrl = to_tensor(
            np.zeros(model.nu) if keyframe_index is None else model.key_ctrl[keyframe_index]
        )
        self._joint_low, self._joint_high = to_tensor(get_joint_ranges(model, servos.joint_ids))
        self._gravity_offset = to_tensor(self.rest_data.qfrc_bias[dof_addresses] / servos.stiffness)
        """The servo error that compensates gravity in the rest pose."""
        peak_torques = np.array([compute_peak_torque(model, joint) for joint in servos.joint_ids])
        self._max_servo_error = to_tensor(
            np.where(
                np.isinf(peak_torques), DEFAULT_MAX_SERVO_ERROR, peak_torques / servos.stiffness
            )
        )
        self._contact_torque_scale = (
            CONTACT_TORQUE_SCALE * self._max_servo_error * to_tensor(servos.stiffness)
        )
        self._max_target_step = settings.joint_speed * physics.control_dt
        self._servo_targets = self.zeros(len(servos.joint_ids))

    @property
    def hand_position(self) -> Tensor:
        """The hand's position in the world frame, `[world, 3]`."""
        return self.physics.derived["site_xpos"][:, self._hand_site_id]

    @property
    def joint_anchors(self) -> Tensor:
        """The anchors of the arm's joints in the world frame, `[world, joint, 3]`."""
        return self.physics.derived["xanchor"][:, self._joint_indices]

    @property
    def joint_axes(self) -> Tensor:
        """The axes of the arm's joints in the world frame, `[world, joint, 3]`."""
        return self.physics.derived["xaxis"][:, self._joint_indices]

    def compute_hand_jacobians(self) -> tuple[Tensor, Tensor]:
        """Return the hand's transposed linear and angular Jacobians, each `[world, joint, 3]`."""
        axes = self.joint_axes
        angular = axes if self._slide_mask is None else axes * ~self._slide_mask
        offsets = self.hand_position[:, None] - self.joint_anchors
        return self.compute_point_jacobian(axes, offsets), angular

    def compute_point_jacobian(self, axes: Tensor, offsets: Tensor, dim: int = -1) -> Tensor:
        """Return the linear velocity of a point per unit velocity of each joint.

        Args:
            axes: The joint axes, with the joints on axis -2.
            offsets: The point's offset from each joint's anchor, with the joints on axis -2.
            dim: The axis that holds the x, y and z components.
        """
        hinge_jacobian = compute_cross_product(axes, offsets, dim)
        if self._slide_mask is None:
            return hinge_jacobian
        return torch.where(self._slide_mask, axes, hinge_jacobian)

    def reset_arm(self, world_mask: Tensor, qpos: Tensor) -> None:
        """Reset the worlds in `world_mask` to `qpos`, at zero velocity and gravity-compensated."""
        self.physics.reset(world_mask, qpos, torch.zeros_like(self.physics.qvel))
        targets = qpos[:, self._qpos_indices] + self._gravity_offset
        assign_masked(self._servo_targets, world_mask, targets)

    @override
    def sync_with_physics(self) -> None:
        self._servo_targets.copy_(self.physics.qpos[:, self._qpos_indices] + self._gravity_offset)

    def integrate_targets(self, velocities: Tensor) -> Tensor:
        """Advance the servo targets by one control step, and return `ctrl`, `[world, nu]`.

        `velocities`, `[world, joint]`, are fractions of `joint_speed`. To prevent windup at a
        blocked joint, a target is clamped to the servo error that produces peak torque.
        """
        positions, max_error = self.physics.qpos[:, self._qpos_indices], self._max_servo_error
        targets = self._servo_targets.add(velocities, alpha=self._max_target_step)
        targets = targets.clamp(self._joint_low, self._joint_high)
        torch.clamp(targets, positions - max_error, positions + max_error, out=self._servo_targets)
        ctrl = self._rest_ctrl.expand(self.physics.world_count, -1)
        arm_ctrl = self._servo_targets * self._control_per_radian
        return ctrl.index_copy(1, self._ctrl_indices, arm_ctrl)

    @override
    def senses(self) -> dict[str, Tensor]:
        positions = self.physics.qpos[:, self._qpos_indices]
        return {
            "joint_positions": positions,
            "joint_velocities": self.physics.qvel[:, self._dof_indices],
            "target_leads": self._servo_targets - positions,
            "hand": self.hand_position,
        }

    def observe_contact_torque(self) -> Tensor:
        """Return `asinh` of the normalized constraint torque on each joint, `[world, joint]`.

        Without this term, a policy cannot detect a sustained contact and may not leave it.
        """
        torque = self.physics.derived["qfrc_constraint"][:, self._dof_indices]
        return (torque / self._contact_torque_scale).asinh()

    @override
    def get_state(self) -> dict[str, Tensor]:
        return {"targets": self._servo_targets}

    @override
    def describe_controls(self) -> dict[str, Any]:
        """Return the parameters of `integrate_targets`; `ctrl` depends on the previous targets."""
        parameters = {
            "low": self._joint_low,
            "high": self._joint_high,
            "lead": self._max_servo_error,
            "sag": self._gravity_offset,
            "actuators": self._ctrl_indices,
            "control_per_radian": self._control_per_radian,
        }
        serialized = {name: values.tolist() for name, values in parameters.items()}
        return {"targets": {"stride": self._max_target_step, **serialized}}


def _find_chain_joints(model: mujoco.MjModel, body_id: int) -> list[int]:
    """Return the hinge and slide joints between the world body and body `body_id`."""
    chain_bodies, name = [], get_body_names(model)[body_id]
    while body_id:
        chain_bodies.append(body_id)
        body_id = model.body_parentid[body_id]
    joints = [
        joint for joint in find_scalar_joints(model) if model.jnt_bodyid[joint] in chain_bodies
    ]
    if not joints or FREE in model.jnt_type[np.isin(model.jnt_bodyid, chain_bodies)]:
        raise InputError(
            f"the hand's body, {name!r}, must be on a kinematic chain with a fixed base and hinge"
            " or slide joints; set `hand` in [task]"
        )
    return joints


def _find_end_effector(model: mujoco.MjModel) -> int:
    """Return the id of the body at which the kinematic chain from the world ends or branches.

    A child without joints in its subtree is ignored if a sibling's subtree has some.
    """
    subtree_has_joint = np.isin(np.arange(model.nbody), model.jnt_bodyid[find_scalar_joints(model)])
    for child in range(model.nbody - 1, 0, -1):
        subtree_has_joint[model.body_parentid[child]] |= subtree_has_joint[child]
    body_id = 0
    while True:
        children = np.flatnonzero(model.body_parentid[1:] == body_id) + 1
        if subtree_has_joint[children].any():
            children = children[subtree_has_joint[children]]
        if len(children) != 1:
            break
        body_id = int(children[0])
    if model.body_weldid[body_id] == 0:
        raise InputError(
            "cannot infer `hand`: the kinematic tree ends or branches at the fixed body"
            f' {get_body_names(model)[body_id]!r}; set it in [task], as in hand = "tool"'
        )
    return body_id
