"""Every kind of budget, as a constraint on the weighted sum of a signal over an episode."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from safe_mujoco.costs.budget import Budget


class Constraint(NamedTuple):
    """An expected episode total of one cost, or the probability that an episode has any."""

    cost_name: str
    budget: float | None
    """None for a cost that is only monitored."""
    discount: float = 1.0
    is_chance: bool = False

    @property
    def name(self) -> str:
        """The key in metrics."""
        return f"{self.cost_name}.chance" if self.is_chance else self.cost_name


def list_constraints(budgets: Mapping[str, Budget]) -> list[Constraint]:
    """Return each cost's episode total, and then each chance that has a budget."""
    totals = [Constraint(name, each.total, each.discount) for name, each in budgets.items()]
    return totals + [
        Constraint(name, each.chance, is_chance=True)
        for name, each in budgets.items()
        if each.chance
    ]


class ConstraintSet:
    """The constraints that an algorithm enforces: those of `candidates` that have a budget."""

    def __init__(self, candidates: Iterable[Constraint]) -> None:
        enforced = {i: each for i, each in enumerate(candidates) if each.budget is not None}
        self.members = list(enforced.values())
        self.indices = np.array(list(enforced), int)
        """The index of each member in `candidates`."""
        self.names = [each.name for each in self.members]
        self.scales = np.array([each.budget or 1.0 for each in self.members])
        """Each cost is divided by this, which is its budget, so that its unit has no effect."""
        self.normalized_budgets = np.array([each.budget for each in self.members]) / self.scales
        """1 for each constraint, or 0 where the budget is 0."""

    def __len__(self) -> int:
        return len(self.members)

    def label_values(self, values: np.ndarray) -> dict[str, float]:
        """Return `values`, `[constraint]`, as a dict by constraint name."""
        return dict(zip(self.names, values.tolist(), strict=True))


class ConstraintSignals:
    """Tensors `[step, world, constraint]`. An episode's total is the sum of `weights * values`.

    A step's weight is that of the previous step times that step's `discounts`. For a chance, the
    value is whether the step had any cost, and such a step has a discount of 0, so that only the
    first one counts. Costs without a budget are included.
    """

    def __init__(
        self, budgets: Mapping[str, Budget], horizon: int, world_count: int, device: torch.device
    ) -> None:
        self.constraints = constraints = list_constraints(budgets)
        self.is_chance = np.array([each.is_chance for each in constraints])
        self.values = torch.zeros(horizon, world_count, len(constraints), device=device)
        self.discounts, self.weights = torch.ones_like(self.values), torch.ones_like(self.values)
        self.next_weights = self.weights[0].clone()
        """Of the first step of the next rollout."""
        cost_indices = [list(budgets).index(each.cost_name) for each in constraints]
        self._cost_indices = torch.tensor(cost_indices, device=device)
        self._is_chance = torch.tensor(self.is_chance, device=device)
        self._budget_discounts = self.values.new_tensor([each.discount for each in constraints])
        self._is_weighted = any(each.is_chance or each.discount < 1 for each in constraints)

    def add_rollout(self, costs: Tensor, dones: Tensor) -> None:
        """Compute the signals of the next rollout.

        Args:
            costs: `[step, world, cost]`.
            dones: Whether each step ended its episode, `[step, world]`.
        """
        costs = costs[..., self._cost_indices]
        is_event = self._is_chance & (costs > 0)
        self.values.copy_(torch.where(self._is_chance, is_event, costs))
        if not self._is_weighted:
            return
        self.discounts.copy_(self._budget_discounts * ~is_event)
        for weights, discounts, done in zip(self.weights, self.discounts, dones, strict=True):
            weights.copy_(self.next_weights)
            self.next_weights = torch.where(done[:, None], 1.0, weights * discounts)
