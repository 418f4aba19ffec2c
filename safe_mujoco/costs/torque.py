"""The cost of exceeding a joint's torque limit."""

from collections.abc import Mapping
from typing import Annotated, Self, override

import mujoco
import numpy as np
from pydantic import Field, model_validator

from safe_mujoco.costs.base import Binding, BoundCost
from safe_mujoco.costs.joints import BALL, JOINT_TRANSMISSIONS, JointSelection, select_motor_joints
from safe_mujoco.costs.limits import LimitCost, PerJoint
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.actuators import (
    find_enabled_actuators,
    get_control_addresses,
    get_output_addresses,
)
from safe_mujoco.mjcf.names import Patterns


class JointTorque(LimitCost):
    """Costs 1 for a control step in which any selected joint's actuator torque exceeds its limit.

    The measurement is the applied torque, after gear ratios and the model's force clamps.
    """

    limit: PerJoint | None = None
    """The limit in N m (N for a slide joint): one value, or one for each joint pattern."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Alternative to `limit`: a fraction of each joint's peak torque in the model."""
    joints: Patterns | None = None
    """The joints to measure. By default, the keys of `limit`, or else every motor-driven joint."""

    @model_validator(mode="after")
    def _check_limit_options(self) -> Self:
        if (self.limit is None) == (self.fraction is None) or self.limit == {}:
            raise ValueError(
                "set exactly one of `limit` (N m) and `fraction` (of the model's torque range);"
                f" got limit={self.limit}, fraction={self.fraction}"
            )
        return self

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model = binding.model
        patterns = self.joints or (self.limit if isinstance(self.limit, Mapping) else None)
        joints = JointSelection(binding, select_motor_joints(binding, patterns))
        return self.build_bound_cost(
            binding,
            joints.names,
            joints.geoms,
            lambda readings: joints.compute_norms(readings.torque),
            joints.select_unit("N m", "N"),
            self._compute_limits(model, joints),
        )

    def _compute_limits(self, model: mujoco.MjModel, joints: JointSelection) -> np.ndarray:
        """Return the torque limit of each joint in `joints`."""
        if self.limit is not None:
            return joints.resolve_values(self.limit)
        peak_torques = np.array([compute_peak_torque(model, joint_id) for joint_id in joints.ids])
        if np.isinf(peak_torques).any():
            name = joints.names[peak_torques.argmax()]
            raise InputError(
                f"fraction={self.fraction} cannot apply, because the model sets no torque range"
                f" for joint {name!r}; set `limit` instead"
            )
        return peak_torques * (self.fraction or 1)


def compute_peak_torque(model: mujoco.MjModel, joint_id: int) -> float:
    """Return a joint's maximum torque in its weakest direction, or inf if it is unbounded."""
    is_direct = np.isin(model.actuator_trntype, JOINT_TRANSMISSIONS)
    is_direct &= model.actuator_trnid[:, 0] == joint_id
    actuator_ids = np.flatnonzero(is_direct & find_enabled_actuators(model))
    axis_count = 3 if model.jnt_type[joint_id] == BALL else 1
    gears = model.actuator_gear[get_output_addresses(model)[actuator_ids], :axis_count]
    force_ranges = [_get_force_range(model, actuator_id) for actuator_id in actuator_ids.tolist()]
    axes = [gear / np.linalg.norm(gear) for gear in gears if gear.any()]
    bounds = np.zeros((1, 2)) if is_direct.any() else np.array([[-np.inf, np.inf]])
    for axis in axes if axis_count == 3 else [np.ones(1)]:
        torque_ranges = [
            np.sort(force_range * ratio)
            for force_range, ratio in zip(force_ranges, gears @ axis, strict=True)
            if ratio
        ]
        bounds = np.vstack([bounds, sum(torque_ranges, np.zeros(2))])
    if model.jnt_actfrclimited[joint_id]:
        bounds = np.where(bounds, bounds.clip(*model.jnt_actfrcrange[joint_id]), 0)
    return float(min(abs(bounds[bounds != 0]), default=0.0))


def _get_force_range(model: mujoco.MjModel, actuator_id: int) -> np.ndarray:
    """Return the minimum and maximum force of an actuator, before its gear ratio."""
    bounds = np.array([-np.inf, np.inf])
    if not (model.actuator_biastype[actuator_id] or model.actuator_gaintype[actuator_id]):
        gain = model.actuator_gainprm[actuator_id, 0]
        bounds = np.sort(_get_input_range(model, actuator_id) * gain) if gain else np.zeros(2)
    if model.actuator_forcelimited[actuator_id]:
        bounds = bounds.clip(*model.actuator_forcerange[actuator_id])
    return bounds


def _get_input_range(model: mujoco.MjModel, actuator_id: int) -> np.ndarray:
    """Return the range of the control, or of the activation, that multiplies a fixed gain."""
    dynamics, bounds = mujoco.mjtDyn, np.array([-np.inf, np.inf])
    tracking_types = (dynamics.mjDYN_NONE, dynamics.mjDYN_FILTER, dynamics.mjDYN_FILTEREXACT)
    control_index = get_control_addresses(model)[actuator_id]
    is_clamped = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL)
    tracks_control = model.actuator_dyntype[actuator_id] in map(int, tracking_types)
    if tracks_control and is_clamped and model.actuator_ctrllimited[control_index]:
        bounds = model.actuator_ctrlrange[control_index]
    if model.actuator_dyntype[actuator_id] and model.actuator_actlimited[actuator_id]:
        bounds = bounds.clip(*model.actuator_actrange[actuator_id])
    return bounds
