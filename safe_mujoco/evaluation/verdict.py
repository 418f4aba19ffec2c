"""The statistical test of one cost against its budgets."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from safe_mujoco.costs.budget import Budget
from safe_mujoco.evaluation import bounds
from safe_mujoco.evaluation.bounds import Sample

type Status = Literal["met", "not_met", "inconclusive"]

MIN_APPROXIMATE_EPISODES = 400
"""The sample size at which a cost in 1% of episodes is observed with probability 0.98."""
MAX_ZERO_BUDGET_PROBABILITY = 0.01
"""A budget of 0 is met if the upper bound on the violation probability is below this."""
CANDIDATE_EPISODE_COUNTS = [
    digit * 10**exponent for exponent in range(7) for digit in (1, 2, 3, 4, 5, 6, 8)
]


class ErrorRates(NamedTuple):
    """The significance levels (`alpha`) of the confidence bounds."""

    per_budget: float
    """Over all looks. It also applies at each look to a bound computed from zero violations."""
    per_look: float


@dataclass(frozen=True)
class CostTest:
    """The hypothesis test of one cost against its `total` and `chance` budgets."""

    sample: Sample
    violation_count: float
    """The number of episodes in `sample` that had a positive cost in at least one step."""
    budget: Budget
    max_total: float | None
    error_rates: ErrorRates

    @property
    def episode_count(self) -> int:
        """The sample size."""
        return round(float(self.sample.counts.sum()))

    @property
    def has_zero_budget(self) -> bool:
        """Whether the budget is 0 and no total is negative, so that any violation exceeds it."""
        return self.budget.total == 0 and bool(self.sample.values[0] >= 0)

    def compute_upper_bound(self) -> float:
        """Return the upper confidence bound on the mean total."""
        alpha = self.error_rates.per_look
        if self.max_total is None:
            return bounds.compute_approximate_upper_bound(self.sample, alpha)
        return bounds.compute_exact_upper_bound(self.sample, self.max_total, alpha)

    def compute_lower_bound(self) -> float:
        """Return the lower confidence bound on the mean total."""
        negated, alpha, candidates = self.sample.negate_totals(), self.error_rates.per_look, []
        if is_nonnegative := self.sample.values[0] >= 0:
            candidates.append(bounds.compute_exact_upper_bound(negated, 0.0, alpha))
        if self.max_total is None or not is_nonnegative:
            candidates.append(bounds.compute_approximate_upper_bound(negated, alpha))
        return 0.0 - min(candidates)

    def compute_chance_upper_bound(self) -> float:
        """Return the upper confidence bound on the probability of a violation in an episode."""
        is_single_test = self.has_zero_budget and not self.violation_count
        alpha = self.error_rates.per_budget if is_single_test else self.error_rates.per_look
        return bounds.compute_probability_upper_bound(
            self.violation_count, self.episode_count, alpha
        )

    def decide_status(self) -> Status | None:
        """Return the combined status of the cost's budgets, or None if it has no budget."""
        if not self.budget.is_constraint:
            return None
        total_budget, chance_budget = self.budget.total, self.budget.chance
        is_met, is_not_met = True, False
        if self.has_zero_budget:
            is_not_met = self.violation_count > 0
            is_met = self.compute_chance_upper_bound() < MAX_ZERO_BUDGET_PROBABILITY
        elif total_budget is not None:
            is_met = self.compute_upper_bound() <= total_budget
            is_not_met = not is_met and self.compute_lower_bound() > total_budget
            if self.max_total is None and (self.sample.values == 0).any():
                # The magnitude of a sparse cost is estimated from its nonzero totals only.
                is_met &= self.episode_count >= MIN_APPROXIMATE_EPISODES
        if chance_budget is not None:
            is_met &= self.compute_chance_upper_bound() <= chance_budget
            lower_bound = bounds.compute_probability_lower_bound(
                self.violation_count, self.episode_count, self.error_rates.per_look
            )
            is_not_met |= lower_bound > chance_budget
        return "not_met" if is_not_met else "met" if is_met else "inconclusive"

    def estimate_episodes_to_decide(self) -> int | None:
        """Estimate the sample size that would decide the status, at the same distribution.

        Return None if no value in `CANDIDATE_EPISODE_COUNTS` would.
        """
        candidates = [count for count in CANDIDATE_EPISODE_COUNTS if count > self.episode_count]

        def is_decided(episode_count: int) -> bool:
            test = replace(
                self,
                sample=self.sample.scale_counts(episode_count),
                violation_count=self.violation_count * episode_count / self.episode_count,
            )
            return test.decide_status() != "inconclusive"

        index = bisect.bisect_left(candidates, True, key=is_decided)
        return candidates[index] if index < len(candidates) else None


def allocate_error_rates(budgets: list[Budget], look_count: int) -> ErrorRates:
    """Split `bounds.ALPHA` evenly over `budgets` and `look_count` looks (Bonferroni correction)."""
    test_count = sum((budget.total is not None) + (budget.chance is not None) for budget in budgets)
    per_budget = bounds.ALPHA / max(test_count, 1)
    return ErrorRates(per_budget, per_budget / look_count)


def convert_to_json_number(value: float) -> float | None:
    """Return `value`, or None if it is not finite, since JSON cannot represent that."""
    return value if math.isfinite(value) else None
