"""The results of complete episodes, and aggregates over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from safe_mujoco.costs import BoundCost, Cost, Reported
from safe_mujoco.costs.budget import Budget, compute_budget_fraction
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.evaluation.elements import ElementTotal
from safe_mujoco.utils.options import MAX_EPISODES

RANK_QUANTILES = {"best": 0.0, "typical": 0.5, "worst": 1.0}
"""The severity quantile that each rank name selects."""


@dataclass(frozen=True)
class CostSpec:
    """The properties of one cost that its statistical test and its report depend on."""

    unit: str
    budget: Budget
    max_per_step: float | None = None
    has_limit: bool = False
    """Whether a positive cost means that a limit was violated."""
    counts_steps: bool = False
    """Whether the cost is an indicator: 0 or 1 in each step."""

    @classmethod
    def from_cost(cls, cost: Cost, bound_cost: BoundCost | None) -> Self:
        """Build the spec of `cost`. `bound_cost` is None for a `Reported` cost in a wrapper."""
        if bound_cost is None:
            assert isinstance(cost, Reported)
            unit, has_limit = cost.cost_unit, cost.limit is not None
            counts_steps = has_limit
        else:
            unit, has_limit = bound_cost.unit, bound_cost.limit is not None
            counts_steps = bound_cost.rate_function is None
        max_per_step = 1.0 if counts_steps else cost.max_per_step
        return cls(unit, cost.budgets, max_per_step, has_limit, counts_steps)


@dataclass(frozen=True)
class Episode:
    """The totals and the outcome of one complete episode."""

    reward: float
    length: int
    """The number of policy steps."""
    terminated: bool
    failed: bool
    """Whether the physics failed."""
    costs: dict[str, float]
    """The total of each cost, discounted by its budget's `discount`."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The mean of each metric over the steps; for `success`, its last value."""
    elements: dict[str, dict[str, ElementTotal]] = field(default_factory=dict)
    """For each cost, the totals of the joints or contact pairs that had a positive measurement."""
    reached_time_limit: bool = False
    """Whether the episode reached a time limit that the env declares."""
    cost_step_count: int = 0
    """The number of cost layer steps, which exceeds `length` under action repeat."""
    max_action_repeat: int = 1
    """The maximum number of cost layer steps in one policy step."""
    max_inner_step_count: int = 1
    """The maximum number of steps of an inner layer in one cost layer step."""
    incurred_costs: frozenset[str] = frozenset()
    """The names of the costs that were positive in at least one step."""


@dataclass(frozen=True)
class Episodes:
    """A sequence of episodes of one env, with the env's cost specs and time limit."""

    results: list[Episode]
    cost_specs: dict[str, CostSpec]
    time_limit: int | None = None
    """The smallest time limit that the env declares, in steps."""

    @classmethod
    def concatenate_batches(cls, batches: Sequence["Episodes"]) -> Self:
        """Concatenate `batches` of episodes of the same env, in order."""
        episodes = [episode for batch in batches for episode in batch.results]
        return cls(episodes, batches[0].cost_specs, batches[0].time_limit)

    def get_totals(self, cost_name: str) -> np.ndarray:
        """Return the total of the cost `cost_name` in each episode, `[episode]`."""
        return np.array([episode.costs[cost_name] for episode in self.results])

    def count_violations(self, cost_name: str) -> int:
        """Count the episodes in which the cost `cost_name` was positive in at least one step.

        A positive total implies such a step, but negative step costs can cancel it in the total.
        """
        return sum(
            cost_name in episode.incurred_costs or bool(episode.costs[cost_name] > 0)
            for episode in self.results
        )

    def count_failures(self) -> int:
        """Count the episodes that ended early without success, which understates their costs.

        A truncation is early unless it occurred at a time limit, either declared or inferred.
        """
        implicit_limit = self._infer_implicit_time_limit()
        return sum(
            episode.failed
            or (
                (episode.terminated or episode.cost_step_count != implicit_limit)
                and not (episode.reached_time_limit or episode.metrics.get("success"))
            )
            for episode in self.results
        )

    def compute_max_total(self, cost_name: str) -> float | None:
        """Return the maximum possible episode total of the cost `cost_name`, or None if unknown."""
        spec, step_count = self.cost_specs[cost_name], self._infer_max_cost_step_count()
        if spec.max_per_step is None or step_count is None:
            return None
        inner_step_count = max(episode.max_inner_step_count for episode in self.results)
        weight_sum = float(spec.budget.compute_step_weight(np.arange(step_count)).sum())
        return spec.max_per_step * inner_step_count * weight_sum

    def compute_severity(self) -> np.ndarray:
        """Return each episode's maximum ratio of a cost total to its budget, `[episode]`.

        A cost without a `total` budget is normalized by its mean. Unconstrained costs count only if
        no cost is constrained. A physics failure has infinite severity.
        """
        budgets = {name: spec.budget for name, spec in self.cost_specs.items()}
        constraints = {name: budget for name, budget in budgets.items() if budget.is_constraint}
        scales = {
            name: float(self.get_totals(name).mean()) if budget.total is None else budget.total
            for name, budget in (constraints or budgets).items()
        }
        ratios = [compute_budget_fraction(self.get_totals(name), scales[name]) for name in scales]
        return np.where(
            [episode.failed for episode in self.results], np.inf, np.max(ratios, axis=0)
        )

    def find_ranked_episode(self, rank: str) -> int:
        """Return the index of the episode at `rank` by severity: `best`, `typical` or `worst`."""
        order = np.argsort(self.compute_severity(), kind="stable")
        return int(order[round(RANK_QUANTILES[rank] * (len(order) - 1))])

    def _infer_implicit_time_limit(self) -> int | None:
        """Return the `cost_step_count` at which the env truncates by an undeclared time limit.

        If the env declares a limit, a smaller one is inferred only if episodes with different
        outcomes are all truncated at the same step.
        """
        truncated = [episode for episode in self.results if not episode.terminated]
        step_counts = {episode.cost_step_count for episode in truncated}
        outcomes = {(episode.reward, *episode.costs.values()) for episode in truncated}
        if self.time_limit is None or len(step_counts) == 1 < len(outcomes):
            return max(step_counts, default=None)
        return None

    def _infer_max_cost_step_count(self) -> int | None:
        """Return the `cost_step_count` of an episode that reaches its time limit, if known."""
        is_declared, episodes = self.time_limit is not None, self.results
        full_step_counts = {
            episode.cost_step_count
            for episode in episodes
            if (episode.reached_time_limit if is_declared else not episode.terminated)
        }
        max_step_count = max(episode.cost_step_count for episode in episodes)
        if full_step_counts == {max_step_count}:
            return max_step_count
        if self.time_limit is None:
            return None
        action_repeat = max(episode.max_action_repeat for episode in episodes)
        return max(max_step_count, self.time_limit * action_repeat)


def build_cost_specs(
    costs: Mapping[str, Cost], bound_costs: Mapping[str, BoundCost]
) -> dict[str, CostSpec]:
    """Return the `CostSpec` of each of `costs`, using its entry in `bound_costs` if it has one."""
    return {name: CostSpec.from_cost(cost, bound_costs.get(name)) for name, cost in costs.items()}


def check_episode_count(episode_count: int) -> None:
    """Raise `InputError` unless `episode_count` is an integer from 1 to `MAX_EPISODES`."""
    if not (isinstance(episode_count, int | np.integer) and 0 < episode_count <= MAX_EPISODES):
        raise InputError(
            f"`episodes` must be an integer from 1 to {MAX_EPISODES:,}; got {episode_count!r}"
        )


def check_episode_selection(episode: int | str, episode_count: int) -> None:
    """Raise `InputError` unless `episode` is a rank's name or an index below `episode_count`."""
    check_episode_count(episode_count)
    if isinstance(episode, str):
        if episode not in RANK_QUANTILES:
            raise make_unknown_name_error("episode", episode, RANK_QUANTILES)
    elif not 0 <= episode < episode_count:
        raise InputError(
            f"`episode` must be an index from 0 to {episode_count - 1}; got {episode}."
            " Increase --episodes to select a later episode"
        )
