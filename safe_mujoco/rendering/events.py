"""Extraction of events from a trace: violations, exceeded budgets, failures and consumption."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from safe_mujoco.rendering.trace import CostTrace, Trace


@dataclass(frozen=True)
class Event:
    """One event of one cost. Times and durations are episode time, in s."""

    time: float
    kind: Literal["crossing", "exhausted", "failure", "use"]
    """A limit violation; an exceeded budget; a physics failure; or the cost of an element that
    has no limit. These values are stored in the events file."""
    cost_name: str
    element_name: str
    value: float | None
    """The peak measurement. For an exceeded budget, the episode total."""
    limit: float | None
    unit: str
    duration: float
    peak_time: float
    amount: float
    """The contribution to the cost. The amounts of a cost's events sum to its episode total."""
    contact_point: list[float] | None = None
    """The world position of a contact at its peak, in m."""

    @property
    def is_violation(self) -> bool:
        """Whether the event is a limit violation, an exceeded budget or a physics failure."""
        return self.kind != "use"

    @property
    def severity(self) -> float:
        """The sort key for the violations of one cost."""
        return compute_overshoot(self.value, self.limit)

    def to_dict(self) -> dict[str, Any]:
        """Return the event with the keys of the events file, which are a released format."""
        return {
            "time": self.time,
            "kind": self.kind,
            "cost": self.cost_name,
            "part": self.element_name,
            "value": self.value,
            "limit": self.limit,
            "unit": self.unit,
            "duration": self.duration,
            "peak_time": self.peak_time,
            "amount": self.amount,
            "point": self.contact_point,
        }


def compute_overshoot(value: float | None, limit: float | None) -> float:
    """Return `value - limit` as a fraction of `abs(limit)`, or infinity if either is None."""
    if value is None or limit is None:
        return np.inf
    return (value - limit) / (abs(limit) or 1.0)


def extract_events(trace: Trace) -> list[Event]:
    """Return the events of all costs in `trace`, sorted by time."""
    events: list[Event] = []
    for cost in trace.costs:
        events += _extract_element_events(cost, trace.dt)
        events += _extract_budget_events(cost, trace.step_count, trace.dt)
    return sorted(events, key=lambda event: event.time)


def has_violation(trace: Trace) -> bool:
    """Return whether `trace` has a violation, or any event of a cost with a `chance` budget."""
    chance_cost_names = {cost.name for cost in trace.costs if cost.budget.chance}
    return any(
        event.is_violation or event.cost_name in chance_cost_names
        for event in extract_events(trace)
    )


def _extract_element_events(cost: CostTrace, dt: float) -> Iterator[Event]:
    """Yield one event per run of consecutive violating steps, or per element without a limit."""
    for element_index in np.unique(cost.records["part"]):
        element = cost.elements[element_index]
        records = cost.records[cost.records["part"] == element_index]
        is_violation = element.is_violation_source
        split_indices = np.flatnonzero(np.diff(records["step"]) > 1) + 1 if is_violation else []
        for group in np.split(records, split_indices):
            peak_record = group[group["peak"].argmax()]
            yield Event(
                time=_convert_steps_to_seconds(group["step"][0], dt),
                kind="failure" if element.is_failure else "crossing" if is_violation else "use",
                cost_name=cost.name,
                element_name=element.name,
                value=None if element.is_failure else float(peak_record["peak"]),
                limit=element.limit,
                unit=cost.measurement_unit,
                duration=_convert_steps_to_seconds(group["step"][-1] + 1 - group["step"][0], dt),
                peak_time=_convert_steps_to_seconds(peak_record["step"], dt),
                amount=float(group["amount"].sum()),
                contact_point=(
                    None if np.isnan(peak_record["at"]).any() else peak_record["at"].tolist()
                ),
            )


def _extract_budget_events(cost: CostTrace, step_count: int, dt: float) -> Iterator[Event]:
    """Yield one event if `cost` exceeds its budget, naming the element with the highest cost."""
    totals, budget = cost.compute_cumulative_cost(step_count), cost.budget.total
    if budget is not None and cost.exceeds_budget(totals[-1]):
        time = _convert_steps_to_seconds(cost.exceeds_budget(totals).argmax() - 1, dt)
        element = cost.elements[np.bincount(cost.records["part"], cost.records["amount"]).argmax()]
        yield Event(
            time=time,
            kind="exhausted",
            cost_name=cost.name,
            element_name=element.name,
            value=float(totals[-1]),
            limit=budget,
            unit=cost.unit,
            duration=dt,
            peak_time=time,
            amount=0,
        )


def _convert_steps_to_seconds(step_count: int | np.integer, dt: float) -> float:
    return round(float(step_count * dt), 9)
