"""Costs on the acceleration, velocity and position of joints."""

from collections.abc import Mapping
from typing import Annotated, Self, override

import mujoco
import numpy as np
from pydantic import Field, model_validator

from safe_mujoco.costs.base import Binding, BoundCost
from safe_mujoco.costs.joints import FREE, HINGE, SLIDE, JointSelection, select_joints
from safe_mujoco.costs.limits import LimitCost, PerJoint
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import Patterns


class JointVelocity(LimitCost):
    """Costs 1 for a control step in which any selected joint exceeds its velocity limit."""

    limit: PerJoint
    """The limit in rad/s (m/s for a slide joint): one value, or one for each joint pattern."""
    joints: Patterns | None = None
    """The joints to measure. By default, the keys of `limit`, or else all but the free joints."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints = _select_non_free_joints(binding, self.joints, self.limit)
        return self.build_bound_cost(
            binding,
            joints.names,
            joints.geoms,
            lambda readings: joints.compute_norms(readings.qvel),
            joints.select_unit("rad/s", "m/s"),
            joints.resolve_values(self.limit),
        )


class JointAcceleration(LimitCost):
    """Costs 1 for a control step in which any selected joint exceeds its acceleration limit.

    The measurement is the change of `qvel` in a substep divided by its duration, so it includes
    impacts.
    """

    limit: PerJoint
    """The limit in rad/s^2 (m/s^2 for a slide joint): one value, or one for each joint pattern."""
    joints: Patterns | None = None
    """The joints to measure. By default, the keys of `limit`, or else all but the free joints."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints = _select_non_free_joints(binding, self.joints, self.limit)
        binding.needs_velocity = True

        def compute_acceleration(readings: Readings) -> Array:
            # `velocity` is the mean of `qvel` before and after the substep.
            return joints.compute_norms(readings.qvel - readings.velocity) / (readings.dt / 2)

        return self.build_bound_cost(
            binding,
            joints.names,
            joints.geoms,
            compute_acceleration,
            joints.select_unit("rad/s^2", "m/s^2"),
            joints.resolve_values(self.limit),
        )


class JointRange(LimitCost):
    """Costs 1 for a control step in which any selected joint is outside its allowed range.

    The measurement is the distance outside the range, which is negative inside it.
    """

    ranges: Annotated[Mapping[str, tuple[float, float]], Field(min_length=1)] | None = None
    """The lower and upper position bound for each joint pattern, in rad (m for a slide joint)."""
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    """Alternative to `ranges`: the central fraction of each joint's range in the model."""
    joints: Patterns | None = None
    """The joints to measure. By default, the keys of `ranges`, or each limited hinge and slide."""

    @model_validator(mode="after")
    def _check_range_options(self) -> Self:
        if (self.ranges is None) == (self.fraction is None):
            raise ValueError(
                "set exactly one of `ranges` and `fraction` (of the model's joint range);"
                f" got ranges={self.ranges}, fraction={self.fraction}"
            )
        return self

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model = binding.model
        is_eligible, requirement = np.isin(model.jnt_type, (HINGE, SLIDE)), "of type hinge or slide"
        if self.ranges is None:
            is_eligible &= model.jnt_limited.astype(bool)
            requirement += " with a range"
        joint_ids = select_joints(model, self.joints or self.ranges, is_eligible, requirement)
        joints = JointSelection(binding, joint_ids)
        low, high = self._compute_bounds(model, joints)
        center, half_width = binding.to_array((low + high) / 2), binding.to_array((high - low) / 2)
        columns = binding.make_index(model.jnt_qposadr[joints.ids])
        binding.fields.add("qpos")
        binding.model_fields.update(["jnt_range", "jnt_limited"])
        return self.build_bound_cost(
            binding,
            joints.names,
            joints.geoms,
            lambda readings: abs(readings.qpos[..., columns] - center) - half_width,
            joints.select_unit("rad", "m"),
            0.0,
        )

    def _compute_bounds(
        self, model: mujoco.MjModel, joints: JointSelection
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper position bound of each joint in `joints`."""
        if self.ranges is None:
            low, high = model.jnt_range[joints.ids].T
            margin = (high - low) * (1 - (self.fraction or 1)) / 2
            return low + margin, high - margin
        ranges = self.ranges.items()
        low = -joints.resolve_values({pattern: -bounds[0] for pattern, bounds in ranges})
        high = joints.resolve_values({pattern: bounds[1] for pattern, bounds in ranges})
        if (low > high).any():
            index = (low > high).argmax()
            raise InputError(
                f"`ranges` gives joint {joints.names[index]!r} the empty range"
                f" [{low[index]:g}, {high[index]:g}]; specify each range as [lower, upper]"
            )
        return low, high


def _select_non_free_joints(
    binding: Binding, patterns: Patterns | None, limit: PerJoint
) -> JointSelection:
    """Return the joints that match `patterns`, or else the keys of `limit`, except free joints."""
    model = binding.model
    selected = patterns or (limit if isinstance(limit, Mapping) else None)
    joint_ids = select_joints(model, selected, model.jnt_type != FREE, "that is not free")
    return JointSelection(binding, joint_ids)
