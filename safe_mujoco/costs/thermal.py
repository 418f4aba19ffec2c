"""Costs on sustained motor load: RMS torque and winding temperature."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Literal, Self, override

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from safe_mujoco.costs.array_operations import get_array_library, repeat_for_substeps
from safe_mujoco.costs.base import Binding, BoundCost
from safe_mujoco.costs.joints import JointSelection, select_motor_joints
from safe_mujoco.costs.limits import LimitCost, PerJoint
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import Patterns

PositivePerJoint = PositiveFloat | Mapping[str, PositiveFloat]
Celsius = Annotated[float, Field(gt=-273.15)]


class _SquaredTorqueCost(LimitCost):
    """The options and the low-pass filter that `RmsTorque` and `MotorTemperature` share."""

    limit: PerJoint
    """The limit in N m or °C: one value, or one for each joint pattern."""
    joints: Patterns | None = None
    """The joints to measure. By default, the keys of `limit`, or else every motor-driven joint."""
    window: Annotated[float, Field(gt=0, le=1e9)] = 1.0
    """The time constant, in s, of the exponential window over which squared torque is averaged."""

    def _select_joints(self, binding: Binding) -> JointSelection:
        patterns = self.joints or (self.limit if isinstance(self.limit, Mapping) else None)
        return JointSelection(binding, select_motor_joints(binding, patterns))

    def _bind_filter(
        self,
        binding: Binding,
        joints: JointSelection,
        time_constants: np.ndarray,
        compute_measurement: Callable[[Array, Array], Array],
        measurement_unit: str,
    ) -> BoundCost:
        """Return a cost that passes each step's mean squared torque through a first-order filter.

        `time_constants` is in s, per joint. `compute_measurement` receives the filter's output and
        its response to a constant 1 since the episode's start, each shaped `[..., joint]`.
        """
        decay_rates = binding.to_array(1 / time_constants)
        expm1 = get_array_library(decay_rates).expm1  # in float32, `exp(x) - 1` loses a small x

        def measure_step(readings: Readings) -> Array:
            squares = joints.sum_dofs(readings.torque * readings.torque)
            if not (substep_count := squares.shape[-2]):
                return squares
            gain = -expm1(-substep_count * readings.dt * decay_rates)
            output, weight = readings.state[..., 0, :], readings.state[..., 1, :]
            output += gain * (squares.mean(-2) - output)
            weight += gain * (1 - weight)
            return repeat_for_substeps(compute_measurement(output, weight), substep_count)

        limits = joints.resolve_values(self.limit)
        bound_cost = self.build_bound_cost(
            binding, joints.names, joints.geoms, measure_step, measurement_unit, limits
        )
        return replace(bound_cost, state_size=2)


class RmsTorque(_SquaredTorqueCost):
    """Costs 1 for a control step in which any joint's RMS torque exceeds its continuous rating.

    The mean is normalized by the part of the window that has elapsed, so a constant torque has its
    full RMS from the first step of an episode.
    """

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints = self._select_joints(binding)
        return self._bind_filter(
            binding,
            joints,
            joints.resolve_values(self.window),
            lambda output, weight: (output / weight) ** 0.5,
            joints.select_unit("N m", "N"),
        )


class MotorTemperature(_SquaredTorqueCost):
    """Costs 1 for a control step in which any joint's winding temperature exceeds its limit.

    The model is `time_constant * dT/dt = ambient_temperature + rise - T`, where `rise` is
    `thermal_resistance * winding_loss * torque^2`.
    """

    winding_loss: PositivePerJoint
    """Heat loss per squared joint torque, in W / (N m)^2."""
    thermal_resistance: PositivePerJoint
    """From the winding to the ambient air, in K/W."""
    ambient_temperature: Celsius = 40.0
    """In °C."""
    mode: Literal["steady_state", "transient"] = "steady_state"
    """`steady_state` measures the temperature that the load within `window` would reach if it were
    sustained. `transient` measures the temperature since the start of the episode."""
    time_constant: PositivePerJoint | None = None
    """The thermal time constant, in s. If it is shorter than `window`, it replaces `window`."""
    initial_temperature: Celsius | Mapping[str, Celsius] | None = None
    """With `mode="transient"`, the temperature at the start of each episode, in °C."""

    @model_validator(mode="after")
    def _check_mode_options(self) -> Self:
        if self.mode == "transient" and None in (self.time_constant, self.initial_temperature):
            raise ValueError(
                "mode='transient' requires `time_constant` (s) and `initial_temperature` (°C); got"
                f" time_constant={self.time_constant},"
                f" initial_temperature={self.initial_temperature}"
            )
        if self.mode == "steady_state" and self.initial_temperature is not None:
            raise ValueError(
                f"initial_temperature={self.initial_temperature} has no effect on the steady state;"
                " remove it, or set mode='transient'"
            )
        return self

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        joints, ambient = self._select_joints(binding), self.ambient_temperature
        if (limits := joints.resolve_values(self.limit)).min() <= ambient:
            raise InputError(
                f"joint {joints.names[limits.argmin()]!r} has limit={limits.min():g}, which is not"
                f" above ambient_temperature={ambient:g}; give `limit` as a temperature in °C"
            )

        def resolve_largest(name: str) -> np.ndarray:
            return joints.resolve_values(getattr(self, name), name, uses_largest=True)

        rise_coefficients = binding.to_array(
            resolve_largest("winding_loss") * resolve_largest("thermal_resistance")
        )
        time_constants = joints.resolve_values(self.time_constant or self.window, "time_constant")
        if self.mode == "steady_state":
            return self._bind_filter(
                binding,
                joints,
                time_constants.clip(max=self.window),
                lambda output, weight: ambient + rise_coefficients * output / weight,
                "°C",
            )
        initial_rise = binding.to_array(resolve_largest("initial_temperature") - ambient)

        def compute_temperature(output: Array, weight: Array) -> Array:
            return ambient + rise_coefficients * output + initial_rise * (1 - weight)

        return self._bind_filter(binding, joints, time_constants, compute_temperature, "°C")
