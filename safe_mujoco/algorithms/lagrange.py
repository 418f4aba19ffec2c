"""RCPO's Lagrange multipliers: the reward that it gives up for one unit of each cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from safe_mujoco.algorithms.constraints import ConstraintSet
from safe_mujoco.algorithms.schedules import COST_FLOOR
from safe_mujoco.algorithms.settings import OTHER_COSTS, RCPOSettings
from safe_mujoco.errors import InputError, format_suggestions

PROPORTIONAL_GAIN = 0.6


class LagrangeMultipliers:
    """One multiplier for each of `constraints`, on its cost divided by `constraints.scales`."""

    def __init__(self, settings: RCPOSettings, constraints: ConstraintSet) -> None:
        self._settings, self._scales = settings, constraints.scales
        self.integrals = np.zeros_like(self._scales)
        """The integral term of each multiplier."""
        self._fixed = _expand_fixed_price(settings.fixed_price, constraints.names) * self._scales

    def update_values(
        self, costs: np.ndarray, cost_targets: np.ndarray, std_ratios: np.ndarray
    ) -> np.ndarray:
        """Take one step of dual ascent, and return the multipliers. Arrays are `[constraint]`.

        Args:
            costs: The normalized episode costs.
            cost_targets: The values that `costs` should reach.
            std_ratios: The standard deviation of the reward's advantages over that of each cost's.
        """
        if self._settings.price_rule == "plain":
            values = self._integrate_error((costs - cost_targets) * self._scales) * self._scales
        else:
            # `arcsinh` limits the windup that the large errors of an early policy would cause.
            error = np.arcsinh((costs - cost_targets) / (cost_targets + COST_FLOOR))
            control = self._integrate_error(error) + PROPORTIONAL_GAIN * error
            values = std_ratios * np.maximum(0, control)
        return np.where(np.isnan(self._fixed), values, self._fixed)

    def _integrate_error(self, error: np.ndarray) -> np.ndarray:
        self.integrals = np.maximum(0, self.integrals + self._settings.price_rate * error)
        return self.integrals


def _expand_fixed_price(
    fixed_price: float | Mapping[str, float] | None, names: Sequence[str]
) -> np.ndarray:
    """Return the fixed multiplier of each constraint in `names`, or NaN where it has none."""
    table = {} if fixed_price is None else fixed_price
    table = table if isinstance(table, Mapping) else {OTHER_COSTS: table}
    for name in table.keys() - {OTHER_COSTS, *names}:
        raise InputError(
            f"fixed_price: {name!r} is not a cost with a budget; {format_suggestions(name, names)}"
        )
    default = table.get(OTHER_COSTS, np.nan)
    if OTHER_COSTS in table and len(set(names) - table.keys()) > 1:
        raise InputError(
            f"fixed_price = {default} cannot apply to several costs of different units;"
            f" give one for each cost, as in {{{names[0]} = {default}}}"
        )
    return np.array([table.get(name, default) for name in names])
