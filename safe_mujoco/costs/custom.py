"""The cost that a user-defined function computes from the readings."""

from typing import override

from safe_mujoco.costs.base import Cost
from safe_mujoco.costs.collision import Collision
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.utils.user_code import Code


class Custom(Cost):
    """A function of the `Readings` that returns `[..., substep]` or `[..., substep, element]`.

    A function that uses only the operations common to NumPy and torch runs unchanged in a wrapper
    and on both physics back ends.
    """

    function: Code
    """The function, or `"module:name"`."""
    limit: float | None = None
    """If set, a step costs 1 when any value exceeds it. If not, values are integrated over time."""
    unit: str = ""
    """The unit of the function's values."""
    contacts: Collision | None = None
    """Selects the geom pairs whose forces the function receives as `contact_force`."""

    @override
    def compute_values(self, readings: Readings) -> Array:
        return self.function(readings)
