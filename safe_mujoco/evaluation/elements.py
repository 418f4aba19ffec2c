"""Attribution of a cost to its elements, such as joints or contact pairs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from safe_mujoco.costs import BoundCost
from safe_mujoco.costs.readings import Array


@dataclass(frozen=True)
class ElementTotal:
    """The accumulated cost and the peak measurement of one element."""

    cost: float
    """The undiscounted cost if only this element were measured."""
    peak: float
    measurement_unit: str


class ElementAccumulator:
    """Accumulates the cost and the peak measurement of each element over steps, per world."""

    def __init__(self) -> None:
        # Keyed by `id(bound_cost)`, not by name, since rebinding a cost can change its elements.
        self._entries: dict[int, tuple[str, BoundCost, np.ndarray, np.ndarray]] = {}

    def add_step(
        self,
        bound_costs: Mapping[str, BoundCost],
        measurements: Mapping[str, Array],
        dt: float,
        world_mask: np.ndarray,
    ) -> None:
        """Accumulate one step.

        Args:
            bound_costs: The bound costs, by name.
            measurements: The measurements of each cost, `[..., substep, element]`.
            dt: The duration of one substep, in s.
            world_mask: The worlds to accumulate, `[...]`.
        """
        mask = np.asarray(world_mask)[..., None]
        for name, measurement in measurements.items():
            bound_cost = bound_costs[name]
            costs = _convert_to_numpy(bound_cost.compute_cost_by_element(measurement, dt))
            peaks = _convert_to_numpy(measurement).max(axis=-2, initial=-np.inf)
            costs, peaks = np.where(mask, costs, 0.0), np.where(mask, peaks, -np.inf)
            if id(bound_cost) in self._entries:
                *_, previous_costs, previous_peaks = self._entries[id(bound_cost)]
                costs, peaks = costs + previous_costs, np.maximum(peaks, previous_peaks)
            self._entries[id(bound_cost)] = (name, bound_cost, costs, peaks)

    def get_totals(self, world_index: tuple[int, ...]) -> dict[str, dict[str, ElementTotal]]:
        """Return the totals at `world_index` by cost and element name, where the peak is > 0."""
        totals_by_cost: dict[str, dict[str, ElementTotal]] = {}
        for name, bound_cost, costs, peaks in self._entries.values():
            totals = totals_by_cost.setdefault(name, {})
            for index in np.flatnonzero(peaks[world_index] > 0).tolist():
                cost, peak = float(costs[world_index][index]), float(peaks[world_index][index])
                total = ElementTotal(cost, peak, bound_cost.measurement_unit)
                merge_element_total(totals, bound_cost.elements[index], total)
        return totals_by_cost


def merge_element_total(totals: dict[str, ElementTotal], name: str, total: ElementTotal) -> None:
    """Merge `total` into `totals[name]`: sum the costs and keep the larger peak."""
    if (previous := totals.get(name)) is not None:
        total = ElementTotal(
            previous.cost + total.cost, max(previous.peak, total.peak), total.measurement_unit
        )
    totals[name] = total


def _convert_to_numpy(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()
