"""The base class of the built-in costs that compare a measurement with a limit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from safe_mujoco.costs.base import Binding, BoundCost, Cost
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import select_names

PerJoint = NonNegativeFloat | Mapping[str, NonNegativeFloat]
"""One value for all joints, or one for each joint pattern."""


class LimitCost(Cost):
    """Costs 1 for a control step in which any element exceeds its limit in any substep."""

    measure: Literal["steps", "excess"] = "steps"
    """`excess` integrates the amount by which the measurement exceeds the limit over time."""

    def build_bound_cost(
        self,
        binding: Binding,
        elements: Sequence[str],
        geoms: Sequence[Sequence[int]],
        measure: Callable[[Readings], Array],
        measurement_unit: str,
        limits: np.ndarray | float,
    ) -> BoundCost:
        """Return a `BoundCost` that counts violations, or integrates the excess over `limits`.

        `limits` is one value, or one per element. The other arguments are as in `BoundCost`.
        """
        limit = binding.to_array(np.full(len(elements), limits, float))
        if self.measure == "steps":
            return BoundCost(elements, geoms, measure, measurement_unit, limit)
        unit = _integrate_unit(measurement_unit)

        def compute_excess(measurements: Array) -> Array:
            return (measurements - limit).clip(min=0)

        return BoundCost(elements, geoms, measure, measurement_unit, limit, unit, compute_excess)


def resolve_element_values(
    option: float | Mapping[str, float],
    names: Sequence[str],
    element_type: str,
    option_name: str = "limit",
    uses_largest: bool = False,
) -> np.ndarray:
    """Return one value for each of `names` from `option`: a number, or one for each pattern.

    If several patterns match a name, the minimum applies, or the maximum with `uses_largest`.
    `element_type` and `option_name` appear in error messages.
    """
    values, combine = np.full(len(names), np.nan), np.fmax if uses_largest else np.fmin
    for pattern, value in (option if isinstance(option, Mapping) else {"*": option}).items():
        indices = select_names(f"selected {element_type}", [pattern], names)
        values[indices] = combine(values[indices], value)
    if np.isnan(values).any():
        raise InputError(
            f"{element_type} {names[int(np.isnan(values).argmax())]!r} has no {option_name}; add a"
            f" pattern for it, or exclude it from `{element_type}s`"
        )
    return values


def _integrate_unit(unit: str) -> str:
    """Return the unit of the time integral of a quantity in `unit`."""
    for suffix, integrated_suffix in (("/s^2", "/s"), ("/s", "")):
        if unit.endswith(suffix):
            return unit.removesuffix(suffix) + integrated_suffix
    return f"{unit} s"
