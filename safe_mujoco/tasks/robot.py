"""Adapting an arbitrary MJCF robot to a task: its rest pose, and a position servo per joint."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import mujoco
import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from safe_mujoco.costs.joints import FREE, HINGE, SLIDE
from safe_mujoco.costs.torque import compute_peak_torque
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.mjcf.names import get_joint_names, select_names
from safe_mujoco.mjcf.scenery import find_ground
from safe_mujoco.mjcf.servos import Servos, add_torque_speed_envelope, convert_to_servo
from safe_mujoco.tasks.task import TaskSettings

PositivePerJoint = PositiveFloat | Mapping[str, PositiveFloat]
NonNegativePerJoint = NonNegativeFloat | Mapping[str, NonNegativeFloat]


class RobotSettings(TaskSettings):
    """The options of the kinds that drive a robot with position servos.

    Each servo option is one number for all actuated joints, or a table keyed by joint pattern.
    """

    servo_saturation_error: ClassVar[float]
    """Position error at which a servo with the default stiffness reaches peak torque, in rad."""
    damping_ratio: ClassVar[float]
    """Default servo damping, as a fraction of critical damping."""

    keyframe: str | None = None
    """Keyframe of the rest pose. Default: `home`, else the first keyframe, else `qpos0`."""
    pose: Mapping[str, float] = {}
    """Overrides of the rest pose: joint positions keyed by pattern, in rad or m."""
    peak_torque: PositivePerJoint | None = None
    """Maximum motor torque, in N m. Default: the model's torque limit for each joint."""
    stiffness: PositivePerJoint | None = None
    """Servo stiffness, in N m/rad."""
    damping: NonNegativePerJoint | None = None
    """Servo damping, in N m s/rad."""
    armature: NonNegativePerJoint | None = None
    """Reflected rotor inertia at the joint, in kg m^2."""
    no_load_speed: PositivePerJoint | None = None
    """Joint speed at which a motor has no torque left to accelerate, in rad/s. Default: none."""
    corner_speed: NonNegativePerJoint = 0.0
    """Joint speed up to which a motor with a `no_load_speed` has its peak torque, in rad/s."""

    def find_rest_keyframe(self, model: mujoco.MjModel) -> int | None:
        """Return the index of the rest pose's keyframe, or `None` if `model` has no keyframes."""
        names = [model.key(index).name for index in range(model.nkey)]
        if self.keyframe is not None and self.keyframe not in names:
            raise make_unknown_name_error("keyframe", self.keyframe, names)
        name = self.keyframe or "home"
        return names.index(name) if name in names else 0 if names else None

    def compute_rest_qpos(self, model: mujoco.MjModel) -> np.ndarray:
        """Return the rest pose, `[nq]`: the rest keyframe with `pose` applied.

        Unless the pose is an unmodified keyframe, its joint ranges are validated, and a floating
        base is moved vertically until the robot touches the ground.
        """
        keyframe_index, joints = self.find_rest_keyframe(model), find_scalar_joints(model)
        qpos = (model.qpos0 if keyframe_index is None else model.key_qpos[keyframe_index]).copy()
        addresses = model.jnt_qposadr[joints]
        qpos[addresses] = _resolve_joint_values(model, joints, self.pose, qpos[addresses])
        low, high = get_joint_ranges(model, joints)
        is_out_of_range = (qpos[addresses] < low - 0.01) | (qpos[addresses] > high + 0.01)
        is_keyframe = keyframe_index is not None and not self.pose
        if is_out_of_range.any() and not is_keyframe:
            index = int(is_out_of_range.argmax())
            name = get_joint_names(model)[joints[index]]
            raise InputError(
                f"joint {name!r} has rest position {qpos[addresses][index]:.3g}, outside its range"
                f" [{low[index]:.3g}, {high[index]:.3g}]; set `pose` in [task], as in"
                f' pose = {{"{name}" = {(low[index] + high[index]) / 2:.2g}}}'
            )
        if model.jnt_type[0] == FREE and not is_keyframe:
            qpos[2] -= _compute_ground_clearance(model, qpos)
        return qpos

    def configure_servos(self, spec: mujoco.MjSpec, joints: Sequence[int]) -> None:
        """Edit `spec` so that position servos drive `joints`.

        Existing servos are kept unless an option overrides them, and motors are converted to
        servos. If none of `joints` has an actuator, a servo is added to each.
        """
        model = spec.compile()
        servos, joint_names = Servos(model, joints), get_joint_names(model)
        joints = servos.joint_ids.tolist() or joints
        spec_joints = {joint.id: joint for joint in spec.joints}
        armatures = _resolve_joint_values(model, joints, self.armature, np.nan)
        for index in np.flatnonzero(~np.isnan(armatures)).tolist():
            spec_joints[joints[index]].armature = armatures[index]
        peak_torques, stiffnesses, dampings, replace_mask = self._compute_servo_parameters(
            spec.compile(), joints, servos
        )
        no_load_speeds = _resolve_joint_values(model, joints, self.no_load_speed, np.inf)
        corner_speeds = _resolve_joint_values(model, joints, self.corner_speed, 0.0)
        has_envelope = np.isfinite(no_load_speeds)
        if corner_speeds.any() and not has_envelope.any():
            raise InputError("corner_speed has no effect without no_load_speed; set both in [task]")
        is_valid = np.isfinite(peak_torques) & (corner_speeds < no_load_speeds)
        if (is_invalid := has_envelope & ~is_valid).any():
            name = joint_names[joints[int(is_invalid.argmax())]]
            raise InputError(
                f"no_load_speed of joint {name!r} must exceed"
                " its corner_speed, and needs a torque limit; check these and `peak_torque`"
            )
        envelopes = []
        for index in np.flatnonzero(replace_mask | has_envelope).tolist():
            if len(servos.joint_ids):
                actuator = spec.actuators[servos.actuator_ids[index]]
            else:
                name = spec_joints[joints[index]].name = joint_names[joints[index]]
                actuator = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=name)
            convert_to_servo(actuator, stiffnesses[index], dampings[index], peak_torques[index])
            # Euler integrates actuator damping explicitly, which is unstable.
            if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
                spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            if has_envelope[index]:
                speeds = (corner_speeds[index], no_load_speeds[index])
                envelopes.append((actuator, peak_torques[index], *speeds))
        for envelope in envelopes:  # last, so that the servos come first in `ctrl`
            add_torque_speed_envelope(spec, *envelope)

    def _compute_servo_parameters(
        self, model: mujoco.MjModel, joints: Sequence[int], servos: Servos
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the peak torques, stiffnesses, dampings and a mask of the actuators to replace."""
        model_stiffnesses = servos.stiffness if len(servos.joint_ids) else np.zeros(len(joints))
        peak_torques = np.array([compute_peak_torque(model, joint) for joint in joints])
        peak_torques = _resolve_joint_values(model, joints, self.peak_torque, peak_torques)
        if (is_unspecified := np.isinf(peak_torques) & (model_stiffnesses == 0)).any():
            name = get_joint_names(model)[joints[int(is_unspecified.argmax())]]
            raise InputError(
                f"the model has no torque limit for joint {name!r}; set `peak_torque` in [task],"
                f' in N m, as in peak_torque = 20 or {{"{name}" = 20}}'
            )
        stiffnesses = np.where(
            model_stiffnesses > 0, model_stiffnesses, peak_torques / self.servo_saturation_error
        )
        stiffnesses = _resolve_joint_values(model, joints, self.stiffness, stiffnesses)
        critical_dampings = 2 * np.sqrt(stiffnesses * model.dof_M0[model.jnt_dofadr[joints]])
        dampings = _resolve_joint_values(
            model, joints, self.damping, self.damping_ratio * critical_dampings
        )
        overrides = [
            _resolve_joint_values(model, joints, option, np.nan)
            for option in (self.peak_torque, self.stiffness, self.damping)
        ]
        is_overridden = ~np.isnan(np.array(overrides)).all(axis=0)
        replace_mask = (model_stiffnesses == 0) | is_overridden
        if len(servos.joint_ids):
            dampings = np.where(replace_mask, dampings, servos.damping)
        return peak_torques, stiffnesses, dampings, replace_mask


def find_scalar_joints(model: mujoco.MjModel) -> list[int]:
    """Return the ids of the hinge and slide joints of `model`."""
    return np.flatnonzero(np.isin(model.jnt_type, (HINGE, SLIDE))).tolist()


def get_joint_ranges(model: mujoco.MjModel, joints: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the lower and upper limits of `joints`, `[2, joint]`; infinite if unlimited."""
    is_limited = model.jnt_limited[joints, None]
    return np.where(is_limited, model.jnt_range[joints], [-np.inf, np.inf]).T


def _resolve_joint_values(
    model: mujoco.MjModel,
    joints: Sequence[int],
    option: float | Mapping[str, float] | None,
    default: np.ndarray | float,
) -> np.ndarray:
    """Return the value of `option`, or `default`, per joint. The last matching pattern applies."""
    values, names = np.full(len(joints), default), np.array(get_joint_names(model))[joints].tolist()
    if option is not None:
        for pattern, value in (option if isinstance(option, Mapping) else {"*": option}).items():
            values[select_names("joint", [pattern], names)] = value
    return values


def _compute_ground_clearance(model: mujoco.MjModel, qpos: np.ndarray) -> float:
    """Return the minimum distance, in m, from the robot at `qpos` to the ground; 0 without any.

    The ground is every plane, and the fixed geom under the robot.
    """
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    is_collidable = (model.geom_contype | model.geom_conaffinity) != 0
    is_plane = model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)
    is_ground = is_collidable & is_plane
    if (ground_id := find_ground(model, data)[0]) is not None:
        is_ground[ground_id] = True
    is_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
    distances = (
        mujoco.mj_geomDistance(model, data, ground, geom, 100, None)
        for ground in np.flatnonzero(is_ground)
        for geom in np.flatnonzero(is_collidable & is_robot)
    )
    return min(distances, default=0.0)
