"""Addresses and types of a model's actuators, in every supported version of MuJoCo."""

import itertools

import mujoco
import numpy as np


def get_actuator_count(model: mujoco.MjModel) -> int:
    """Return the number of actuators. `model.nu` counts their control inputs."""
    return len(model.actuator_trntype)


def get_control_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Return the index in `ctrl` of each actuator's first input."""
    return getattr(model, "actuator_ctrladr", np.arange(get_actuator_count(model)))


def get_output_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Return the index in `actuator_force` and `actuator_gear` of each actuator's first output."""
    return getattr(model, "actuator_outadr", np.arange(get_actuator_count(model)))


def find_enabled_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the actuators that can exert a force under the model's options."""
    groups = model.actuator_group
    is_disabled = (groups >= 0) & (groups <= 30) & (model.opt.disableactuator >> groups.clip(0, 30))
    is_actuated = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
    return (is_disabled == 0) & is_actuated


def find_adhesion_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the adhesion actuators, which act on contacts instead of joints."""
    return model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)


def find_history_controls(model: mujoco.MjModel) -> np.ndarray:
    """Return the indices in `MjData.history` of all past controls, and their indices in `ctrl`.

    Every actuator must have a history buffer. The result is shaped `[2, sample]`.
    """
    data = mujoco.MjData(model)
    empty_history, addresses = data.history.copy(), [*get_control_addresses(model), model.nu]
    for actuator, (start, end) in enumerate(itertools.pairwise(addresses)):
        labels = np.tile(np.arange(start, end) + 1.0, (model.actuator_history[actuator, 0], 1))
        mujoco.mj_initCtrlHistory(model, data, actuator, None, labels.ravel())
    history_indices = np.flatnonzero(data.history != empty_history)
    return np.stack([history_indices, data.history[history_indices].astype(int) - 1])
