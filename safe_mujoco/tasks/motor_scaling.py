"""The model parameters that scale an actuator's force, or a servo's gains."""

import mujoco
import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.servos import compute_net_dampings

_GAIN, _BIAS = mujoco.mjtGain, mujoco.mjtBias


def compute_motor_exponents(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Return the exponent of the motor factor for each element of the affected `MjModel` fields.

    Multiplying each field by `factor ** exponents` scales every actuator's force by `factor`.

    Raises:
        InputError: If an actuator's force is computed by a plugin or a callback.
    """
    gain_types, bias_types = model.actuator_gaintype, model.actuator_biastype
    is_custom = (gain_types == int(_GAIN.mjGAIN_USER)) | (bias_types == int(_BIAS.mjBIAS_USER))
    if (is_custom := is_custom | (model.actuator_plugin >= 0)).any():
        raise InputError(
            f"motor_scale cannot scale actuator {int(is_custom.argmax())}, whose force is computed"
            " by a plugin or a callback; remove motor_scale from [task]"
        )
    gain, bias, dynamics = (np.zeros_like(model.actuator_gainprm) for _ in range(3))
    gain[:, :3] = bias[:, :3] = 1
    is_dcmotor = gain_types == int(_GAIN.mjGAIN_DCMOTOR)
    # Muscles: the peak force and the automatic force scale.
    gain[gain_types == int(_GAIN.mjGAIN_MUSCLE), :4] = [0, 0, 1, 1]
    bias[bias_types == int(_BIAS.mjBIAS_MUSCLE), :4] = [0, 0, 1, 1]
    # DC motors: resistance and PID gains (`gain`); cogging and friction (`bias`); current slew
    # limit, thermal resistance and capacitance, and bristle stiffness and damping (`dynamics`).
    gain[is_dcmotor, :7] = [-1, 0, 0, 0, 1, 1, 1]
    bias[is_dcmotor, :5] = [1, 0, 0, 1, 1]
    dynamics[is_dcmotor, :7] = [0, 1, -1, 1, 0, 1, 1]
    exponents = {"actuator_gainprm": gain, "actuator_biasprm": bias, "actuator_dynprm": dynamics}
    exponents["actuator_ctrlrange"] = find_feedforward_inputs(model)[:, None] * np.ones(2)
    for name in ("actuator_forcerange", "jnt_actfrcrange", "tendon_actfrcrange"):
        exponents[name] = np.ones_like(getattr(model, name))
    return {name: values for name, values in exponents.items() if values.any()}


def find_feedforward_inputs(model: mujoco.MjModel) -> np.ndarray:
    """Return a 0/1 mask, `[nu]`, of the `ctrl` elements that add to a force without a gain."""
    flags, mask = mujoco.mjtCtrlInput, np.zeros(model.nu)
    has_inputs = np.isin(
        model.actuator_gaintype, [int(_GAIN.mjGAIN_PID), int(_GAIN.mjGAIN_DCMOTOR)]
    )
    for actuator in np.flatnonzero(has_inputs):
        if (input_bits := int(model.actuator_ctrlspec[actuator])) & int(flags.mjINPUT_FF):
            preceding_bits = input_bits & (int(flags.mjINPUT_POS) | int(flags.mjINPUT_VEL))
            mask[model.actuator_ctrladr[actuator] + preceding_bits.bit_count()] = 1
    return mask


def compute_stiffness_exponents(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Return the exponents, as in `compute_motor_exponents`, that scale each servo's stiffness."""
    gain, bias = (np.zeros_like(model.actuator_gainprm) for _ in range(2))
    gain[:, 0] = bias[:, 1] = _find_position_servos(model, "stiffness_scale")
    return {"actuator_gainprm": gain, "actuator_biasprm": bias}


def compute_servo_dampings(model: mujoco.MjModel) -> np.ndarray:
    """Return each servo's damping, at the index that it has in `actuator_biasprm`."""
    dampings = np.zeros_like(model.actuator_biasprm)
    dampings[:, 2] = compute_net_dampings(model) * _find_position_servos(model, "damping_scale")
    return dampings


def _find_position_servos(model: mujoco.MjModel, option: str) -> np.ndarray:
    """Return a mask `[actuator]` of the position servos, which `option` requires."""
    is_servo = (model.actuator_biastype == int(_BIAS.mjBIAS_AFFINE)) & (
        model.actuator_biasprm[:, 1] < 0
    )
    is_servo &= model.actuator_gaintype == int(_GAIN.mjGAIN_FIXED)
    if not is_servo.any():
        raise InputError(f"{option} needs <position> actuators, and the model has none; omit it")
    return is_servo
