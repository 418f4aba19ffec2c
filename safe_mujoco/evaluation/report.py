"""The evaluation report: the verdict on a policy, and the statistics of each cost."""

from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Self

import numpy as np

from safe_mujoco.evaluation.bounds import Sample, compute_cvar, compute_probability_upper_bound
from safe_mujoco.evaluation.elements import ElementTotal, merge_element_total
from safe_mujoco.evaluation.episodes import Episodes
from safe_mujoco.evaluation.formatting import format_report, format_summary, format_verdict
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.evaluation.verdict import (
    CostTest,
    ErrorRates,
    Status,
    allocate_error_rates,
    convert_to_json_number,
)

PERCENTILES = (50, 90, 99)
MAX_REPORTED_ELEMENTS = 5


@dataclass(frozen=True)
class ElementReport:
    """The contribution of one element, such as a joint or a contact pair, to a cost."""

    part: str
    """The name of the element."""
    mean: float
    """The mean undiscounted episode cost if only this element were measured."""
    peak: float
    """The maximum measurement, such as a force or a torque, in `peak_unit`."""
    peak_unit: str


@dataclass(frozen=True)
class CostReport:
    """The statistics of one cost's episode totals. The bounds of all costs hold simultaneously."""

    unit: str
    budget: float | None
    discount: float
    status: Status | None
    """`met`, `not_met` or `inconclusive`; None without a budget."""
    within_budget: bool | None
    """Whether `status` is `met`; None without a budget."""
    mean: float
    upper_bound: float | None
    """The upper confidence bound on the mean; None if infinite, as for a single episode."""
    lower_bound: float | None
    max_total: float | None
    """The maximum possible episode total, or None if unknown."""
    is_approximate: bool
    """Whether `upper_bound` uses an extrapolated maximum, because `max_total` is unknown."""
    exceedance_bound: float
    """The exact upper bound on the fraction of episodes whose total exceeds `worst`."""
    episodes_to_decide: int | None
    """If inconclusive, the estimated sample size that would decide; None if above 8 million."""
    percentiles: dict[str, float]
    cvar: float
    """The conditional value at risk: the mean of the largest 5% of totals."""
    worst: float
    worst_episode: int
    has_limit: bool
    """Whether a positive cost means that a limit was violated."""
    chance: float
    """The fraction of episodes in which this cost was positive in at least one step."""
    chance_upper_bound: float
    chance_budget: float | None
    at_fault: list[ElementReport]
    """The top contributing elements, in descending order of `mean` and then of `peak`."""

    @classmethod
    def from_episodes(cls, episodes: Episodes, name: str, error_rates: ErrorRates) -> Self:
        """Test the cost `name` in `episodes` against its budgets, at the given `error_rates`."""
        totals, spec = episodes.get_totals(name), episodes.cost_specs[name]
        max_total, violation_count = (
            episodes.compute_max_total(name),
            episodes.count_violations(name),
        )
        sample = Sample.from_totals(totals)
        test = CostTest(sample, violation_count, spec.budget, max_total, error_rates)
        status = test.decide_status()
        if status is not None and any(episode.failed for episode in episodes.results):
            status = "not_met"
        is_inconclusive = status == "inconclusive"
        return cls(
            unit=spec.unit,
            budget=spec.budget.total,
            discount=spec.budget.discount,
            status=status,
            within_budget=None if status is None else status == "met",
            mean=float(totals.mean()),
            upper_bound=convert_to_json_number(test.compute_upper_bound()),
            lower_bound=convert_to_json_number(test.compute_lower_bound()),
            max_total=max_total,
            is_approximate=max_total is None,
            exceedance_bound=compute_probability_upper_bound(0, len(totals), error_rates.per_look),
            episodes_to_decide=test.estimate_episodes_to_decide() if is_inconclusive else None,
            percentiles={str(rank): float(np.percentile(totals, rank)) for rank in PERCENTILES},
            cvar=compute_cvar(totals),
            worst=float(totals.max()),
            worst_episode=int(totals.argmax()),
            has_limit=spec.has_limit,
            chance=violation_count / len(totals),
            chance_upper_bound=test.compute_chance_upper_bound(),
            chance_budget=spec.budget.chance,
            at_fault=_list_top_elements(episodes, name),
        )

    @property
    def status_label(self) -> str:
        """The label of `status` in tables."""
        labels = {"met": "met", "not_met": "NOT MET", "inconclusive": "INCONCLUSIVE"}
        return "monitored" if self.status is None else labels[self.status]


def _list_top_elements(episodes: Episodes, cost_name: str) -> list[ElementReport]:
    totals: dict[str, ElementTotal] = {}
    for episode in episodes.results:
        for element, total in episode.elements.get(cost_name, {}).items():
            merge_element_total(totals, element, total)
    reports = [
        ElementReport(
            element, total.cost / len(episodes.results), total.peak, total.measurement_unit
        )
        for element, total in totals.items()
    ]
    return sorted(reports, key=lambda report: (-report.mean, -report.peak))[:MAX_REPORTED_ELEMENTS]


@dataclass(frozen=True)
class Report:
    """The verdict and the statistics of a policy over complete, held-out episodes."""

    passed: bool
    """Whether `within_budget` holds and any reported success rate is >= `min_success_rate`."""
    within_budget: bool | None
    """Whether all budgets are met and `failure_rate <= max_failure_rate`; None without budgets."""
    episodes: int
    max_episodes: int | None
    """The episode limit of a sequential evaluation; None if `episodes` was set."""
    reward: float
    length: float
    terminated: float
    """The fraction of episodes that the env terminated; in a locomotion task, the fall rate."""
    failure_rate: float
    """The fraction of episodes that ended early without success."""
    max_failure_rate: float
    min_success_rate: float
    physics_failures: int
    costs: dict[str, CostReport]
    metrics: dict[str, float]
    prices: dict[str, float] = field(default_factory=dict)
    """For an RCPO run, the Lagrange multiplier (shadow price) of each cost, in reward per unit."""

    @classmethod
    def from_episodes(
        cls,
        episodes: Episodes,
        settings: EvalSettings,
        look_count: int = 1,
        max_episodes: int | None = None,
    ) -> Self:
        """Compute the report of `episodes`.

        Args:
            episodes: The evaluated episodes.
            settings: The pass criteria.
            look_count: The number of sample sizes, fixed in advance, at which the test may run.
            max_episodes: The episode limit of a sequential evaluation, or None.
        """
        results, specs = episodes.results, episodes.cost_specs
        error_rates = allocate_error_rates([spec.budget for spec in specs.values()], look_count)
        costs = {name: CostReport.from_episodes(episodes, name, error_rates) for name in specs}
        metric_names = dict.fromkeys(name for episode in results for name in episode.metrics)
        metrics = {
            name: fmean(episode.metrics.get(name, 0) for episode in results)
            for name in metric_names
        }
        failure_rate = episodes.count_failures() / len(results)
        statuses = {cost.status for cost in costs.values()} - {None}
        is_within_budget = statuses == {"met"} and failure_rate <= settings.max_failure_rate
        return cls(
            passed=is_within_budget and metrics.get("success", 1) >= settings.min_success_rate,
            within_budget=is_within_budget if statuses else None,
            episodes=len(results),
            max_episodes=max_episodes,
            reward=fmean(episode.reward for episode in results),
            length=fmean(episode.length for episode in results),
            terminated=fmean(episode.terminated for episode in results),
            failure_rate=failure_rate,
            max_failure_rate=settings.max_failure_rate,
            min_success_rate=settings.min_success_rate,
            physics_failures=sum(episode.failed for episode in results),
            costs=costs,
            metrics=metrics,
        )

    @property
    def verdict(self) -> str:
        """The outcome as text, with the reasons for not passing and the statistical caveats."""
        return format_verdict(self)

    @property
    def summary(self) -> str:
        """One line with the episode count, the reward, the failure rate and the task's metrics."""
        return format_summary(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a JSON-serializable dict."""
        return asdict(self)

    def __str__(self) -> str:
        return format_report(self)
