"""Costs on the energy and power that motors consume."""

from collections.abc import Callable
from typing import Annotated, Literal, override

from pydantic import Field, NonNegativeFloat

from safe_mujoco.costs.base import Binding, BoundCost, Cost
from safe_mujoco.costs.joints import JointSelection, select_driven_joints
from safe_mujoco.costs.limits import LimitCost, PerJoint
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.mjcf.names import Patterns


class _MotorPowerCost(Cost):
    """The options and the power model that `Energy` and `Power` share."""

    joints: Patterns | None = None
    """The joints to measure. By default, every joint that a motor drives."""
    braking: Annotated[float, Field(ge=-1, le=1)] = 1.0
    """Weight of negative work: 1 counts it in full, 0 ignores it, and -1 regenerates all of it."""
    winding_loss: PerJoint = 0.0
    """Heat loss per squared torque, in W / (N m)^2: one value, or one for each joint pattern."""

    def _bind_power(self, binding: Binding) -> tuple[JointSelection, Callable[[Readings], Array]]:
        """Return the selected joints, and a function that computes the power of each, in W."""
        joints = JointSelection(binding, select_driven_joints(binding, self.joints))
        binding.needs_velocity, braking = True, self.braking
        loss_coefficients = None
        if self.winding_loss:
            loss_coefficients = binding.to_array(joints.resolve_values(self.winding_loss))

        def compute_power(readings: Readings) -> Array:
            power = joints.sum_dofs(readings.torque * readings.velocity)
            power = abs(power) if braking == 1 else power.clip(min=0) - braking * power.clip(max=0)
            if loss_coefficients is None:
                return power
            return power + loss_coefficients * joints.sum_dofs(readings.torque * readings.torque)

        return joints, compute_power


class Energy(_MotorPowerCost):
    """The sum over joints and substeps of |torque x mean velocity| x dt, in J."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints, compute_power = self._bind_power(binding)
        return BoundCost(
            joints.names, joints.geoms, compute_power, "W", None, "J", lambda power: power
        )


class Power(_MotorPowerCost, LimitCost):
    """Costs 1 for a control step in which the power, as defined by `Energy`, exceeds a limit."""

    limit: NonNegativeFloat
    """The power limit, in W."""
    per: Literal["robot", "joint"] = "robot"
    """Whether `limit` applies to the sum over the selected joints or to each joint."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints, compute_power = self._bind_power(binding)
        if self.per == "joint":
            return self.build_bound_cost(
                binding, joints.names, joints.geoms, compute_power, "W", self.limit
            )

        def compute_total_power(readings: Readings) -> Array:
            return compute_power(readings).sum(-1)[..., None]

        geom_ids = [geom_id for joint_geoms in joints.geoms for geom_id in joint_geoms]
        return self.build_bound_cost(
            binding, ["all joints"], [geom_ids], compute_total_power, "W", self.limit
        )
