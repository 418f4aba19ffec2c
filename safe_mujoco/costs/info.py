"""The cost entries of a Gymnasium `info`. Values are floats, or arrays shaped `[world]`."""

from collections.abc import Mapping
from typing import Any

from safe_mujoco.costs.base import Cost
from safe_mujoco.costs.budget import compute_budget_fraction


def build_cost_info(
    definitions: Mapping[str, Cost], costs: dict[str, Any], totals: dict[str, Any], failed: Any
) -> dict[str, Any]:
    """Return the `info` entries for one step.

    Args:
        definitions: The cost definitions, by name.
        costs: The costs of the step, by name.
        totals: The episode totals up to and including the step, by name.
        failed: Whether the physics failed in the step.
    """
    return {
        "cost": _aggregate_costs(definitions, costs),
        "costs": costs,
        "episode_costs": dict(totals),
        "physics_failed": failed,
    }


def _aggregate_costs(definitions: Mapping[str, Cost], costs: dict[str, Any]) -> Any:
    """Return one scalar for `costs`, without adding values that have different units.

    A single cost is returned unchanged. Several costs give the sum of their budget fractions, so
    an episode total of at most 1 satisfies every budget. If none has a budget, the result is the
    number of costs above 0.
    """
    if len(costs) == 1:
        return next(iter(costs.values()))
    fractions = [
        compute_budget_fraction(costs[name], cost.budget)
        for name, cost in definitions.items()
        if cost.budget is not None
    ]
    fractions += [
        (costs[name] > 0) / cost.chance for name, cost in definitions.items() if cost.chance
    ]
    return sum(fractions or [value > 0 for value in costs.values()], 0.0)
