"""Lookup and configuration of a model's position servos."""

from collections.abc import Sequence

import mujoco
import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.actuators import (
    get_actuator_count,
    get_control_addresses,
    get_output_addresses,
)
from safe_mujoco.mjcf.names import get_joint_names

BACK_EMF_PREFIX = "safe_mujoco/back_emf/"


class Servos:
    """The position servos that drive `joint_ids`. Each array is ordered by actuator id."""

    def __init__(self, model: mujoco.MjModel, joint_ids: Sequence[int]) -> None:
        servos = find_servos(model, joint_ids)
        self.actuator_ids, self.joint_ids = np.array([[*servos], [*servos.values()]], int)
        self.control_indices = get_control_addresses(model)[self.actuator_ids].astype(int)
        """The index in `ctrl` of each servo's position target."""
        gear = model.actuator_gear[get_output_addresses(model)[self.actuator_ids], 0]
        kp = (-model.actuator_biasprm[:, 1] * (model.actuator_biastype != 0))[self.actuator_ids]
        self.control_per_radian = gear * kp / model.actuator_gainprm[self.actuator_ids, 0]
        self.stiffness = kp * gear**2
        """The stiffness at the joint, in N m/rad; 0 for a torque motor."""
        self.damping = compute_net_dampings(model)[self.actuator_ids] * gear**2
        """The damping at the joint, in N m s/rad."""


def find_servos(model: mujoco.MjModel, joint_ids: Sequence[int]) -> dict[int, int]:
    """Return a mapping from actuator id to joint id for the actuators that drive `joint_ids`.

    Raises:
        InputError: If a joint has several actuators, or one that is not a position servo or motor.
    """
    is_direct = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    is_direct &= ~find_back_emf_actuators(model)
    actuator_ids = np.flatnonzero(is_direct & np.isin(model.actuator_trnid[:, 0], joint_ids))
    servos = {index: int(model.actuator_trnid[index, 0]) for index in actuator_ids.tolist()}
    for index, joint_id in servos.items():
        is_servo = model.actuator_biastype[index] and model.actuator_biasprm[index, 1] < 0
        is_motor = not model.actuator_biastype[index] and not model.actuator_dyntype[index]
        is_integrator = model.actuator_dyntype[index] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        is_supported = (is_servo or is_motor) and not is_integrator
        actuator_count = list(servos.values()).count(joint_id)
        if actuator_count > 1 or model.actuator_gaintype[index] or not is_supported:
            raise InputError(
                f"joint {get_joint_names(model)[joint_id]!r} needs one <position> or <motor>"
                ' actuator; for other actuator types, write a task of kind "python"'
            )
    return servos


def convert_to_servo(
    actuator: mujoco.MjsActuator, stiffness: float, damping: float, peak_torque: float
) -> None:
    """Convert `actuator` in place to a position servo with gear 1 and no control range.

    `stiffness` is in N m/rad, `damping` in N m s/rad, and `peak_torque` in N m (inf for no limit).
    """
    actuator.set_to_position(kp=stiffness, kv=damping)
    actuator.gear[0], actuator.ctrllimited, actuator.ctrlrange = 1, False, [0, 0]
    actuator.forcelimited = bool(np.isfinite(peak_torque))
    actuator.forcerange = [-peak_torque, peak_torque] if np.isfinite(peak_torque) else [0, 0]


def add_torque_speed_envelope(
    spec: mujoco.MjSpec,
    servo: mujoco.MjsActuator,
    peak_torque: float,
    corner_speed: float,
    no_load_speed: float,
) -> None:
    """Make the torque of `servo` fall linearly, from `peak_torque` at `corner_speed` to 0.

    As in a DC motor, the torque is `clip(command + k v, stall torque) - k v` at speed `v`, within
    `peak_torque`. The servo gives the first term, and an added actuator without input the second,
    so the envelope holds in every physics step. `servo` is a result of `convert_to_servo`.
    """
    slope = peak_torque / (no_load_speed - corner_speed)
    servo.biasprm[2] += slope
    # If gain and stiffness are equal, MuJoCo reads a positive `biasprm[2]` as a damping ratio.
    servo.gainprm[0] *= 1 + 1e-6
    servo.forcelimited, servo.forcerange = True, slope * no_load_speed * np.array([-1, 1])
    joint = spec.joint(servo.target)
    joint.actfrclimited, joint.actfrcrange = True, [-peak_torque, peak_torque]
    back_emf = spec.add_actuator(name=BACK_EMF_PREFIX + servo.target, target=servo.target)
    back_emf.trntype = mujoco.mjtTrn.mjTRN_JOINT
    convert_to_servo(back_emf, 0, slope, np.inf)


def find_back_emf_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask `[actuator]` of those that `add_torque_speed_envelope` added."""
    names = (model.actuator(index).name for index in range(get_actuator_count(model)))
    return np.array([name.startswith(BACK_EMF_PREFIX) for name in names], bool)


def compute_net_dampings(model: mujoco.MjModel) -> np.ndarray:
    """Return each actuator's damping coefficient, plus that of its joint's back-EMF actuator."""
    dampings = -model.actuator_biasprm[:, 2] * (model.actuator_biastype != 0)
    targets = model.actuator_trnid[:, 0]
    return dampings + (targets[:, None] == targets) @ (dampings * find_back_emf_actuators(model))
