"""The cost that an env computes and reports itself."""

import math
from collections.abc import Mapping
from typing import Any, override

import numpy as np

from safe_mujoco.costs.base import Binding, BoundCost, Cost
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError, format_suggestions, make_unknown_name_error
from safe_mujoco.mjcf.names import get_body_geoms
from safe_mujoco.utils.scalars import convert_to_float


class Reported(Cost):
    """A value that the env reports in its `info`, or as the cost in a six-value `step` result."""

    key: str = "cost"
    """The key of the value in `info`, or among the metrics of a native task."""
    limit: float | None = None
    """If set, a step costs 1 when the value exceeds it. If not, the value is the cost."""
    unit: str = ""
    """The unit of the value."""

    @property
    def cost_unit(self) -> str:
        """The unit of the cost and of its budget."""
        return self.unit if self.limit is None else "steps"

    @property
    def _info_key(self) -> str:
        return "env_cost" if self.key == "cost" else self.key

    def has_value(self, info: Mapping[str, Any]) -> bool:
        """Return whether `info` contains the value."""
        return info.get(self._info_key) is not None

    def get_value(self, info: Mapping[str, Any]) -> float:
        """Return the value in `info`, or raise `InputError` if it is missing.

        `info` comes from a `CostWrapper`, which renames the env's `cost` to `env_cost`.
        """
        value = info.get(self._info_key)
        if value is None:
            raise InputError(
                f"the env reported no {self.key!r}; {format_suggestions(self.key, info)}"
            )
        return convert_to_float(value, repr(self.key))

    def compute_cost(self, value: float) -> float:
        """Return the cost of a step that reported `value`, or `value` if it is not finite."""
        if self.limit is None or not math.isfinite(value):
            return value
        return float(value > self.limit)

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        if not binding.reported_keys:
            raise InputError(
                f"key={self.key!r} cannot be read, because this simulation reports no values;"
                " use another kind of cost"
            )
        if self.key not in binding.reported_keys:
            raise make_unknown_name_error("key", self.key, binding.reported_keys)
        model = binding.model
        elements = [self.key]
        geoms = [get_body_geoms(model, np.flatnonzero(model.body_rootid == 1))]

        def broadcast_value(readings: Readings) -> Array:
            """Return the value of the control step, repeated for each substep."""
            return readings.reported[self.key][..., None, None] + 0 * readings.qvel[..., :1]

        if self.limit is not None:
            limit = binding.to_array(np.array([self.limit]))
            return BoundCost(elements, geoms, broadcast_value, self.unit, limit)
        dt = model.opt.timestep

        def compute_rate(values: Array) -> Array:
            return values / (values.shape[-2] * dt)

        return BoundCost(elements, geoms, broadcast_value, self.unit, None, self.unit, compute_rate)
