"""Tests of the confidence bounds and the stopping rule, against SciPy and Monte Carlo runs."""

import json

import numpy as np
import pytest
from scipy import stats

from safe_mujoco.costs.budget import Budget
from safe_mujoco.evaluation import bounds
from safe_mujoco.evaluation.bounds import Sample
from safe_mujoco.evaluation.episodes import CostSpec, Episode, Episodes
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.sequential import list_batches, list_look_sizes, run_evaluation
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.evaluation.verdict import CostTest, allocate_error_rates

EPISODE_STEPS = 500
DISTRIBUTIONS = {
    "normal": (lambda rng, size: rng.normal(100, 10, size), 100),
    "exponential": (lambda rng, size: rng.exponential(3, size), 3),
    "lognormal": (lambda rng, size: rng.lognormal(0, 1.5, size), np.exp(1.125)),
    "mostly zero": (lambda rng, size: (rng.random(size) < 0.2) * rng.geometric(0.05, size), 4),
}
BOUNDED_SAMPLERS = {  # each samples totals of at most EPISODE_STEPS with the given `mean`
    "rare and large": lambda rng, mean, size: 500.0 * (rng.random(size) < mean / 500),
    "rare above a constant": lambda rng, mean, size: (
        2 + 498.0 * (rng.random(size) < (mean - 2) / 498)
    ),
    "every episode": lambda rng, mean, size: rng.poisson(mean, size).astype(float),
}


def build_episodes(totals, budget=None, chance=None, failure_count=0, max_per_step=1.0, **fields):
    fields = {"terminated": False, "reached_time_limit": True} | fields
    episodes = [
        Episode(
            1,
            EPISODE_STEPS,
            failed=index < failure_count,
            costs={"collision": total},
            cost_step_count=EPISODE_STEPS,
            **fields,
        )
        for index, total in enumerate(totals)
    ]
    spec = CostSpec("steps", Budget(budget, chance=chance), max_per_step, has_limit=True)
    return Episodes(episodes, {"collision": spec}, EPISODE_STEPS)


def build_report(*args, **kwargs):
    return Report.from_episodes(build_episodes(*args, **kwargs), EvalSettings())


class SamplingRunner:
    batch_size = 10**6

    def __init__(self, sample_totals, **kwargs):
        self.sample_totals, self.kwargs = sample_totals, kwargs

    def run_batch(self, indices):
        return build_episodes(self.sample_totals(len(indices)), **self.kwargs)


def simulate_default_rule(rng, samplers, mean, budget):
    """Return whether all costs from `samplers` meet `budget`, without building episodes."""
    look_sizes = list_look_sizes(EvalSettings().max_episodes)
    error_rates = allocate_error_rates([Budget(budget)] * len(samplers), len(look_sizes))
    totals = np.array([sample_totals(rng, mean, look_sizes[-1]) for sample_totals in samplers])
    for episode_count in look_sizes:
        tests = [
            CostTest(
                Sample.from_totals(values),
                np.count_nonzero(values),
                Budget(budget),
                EPISODE_STEPS,
                error_rates,
            )
            for values in totals[:, :episode_count]
        ]
        statuses = {test.decide_status() for test in tests}
        if "not_met" in statuses or statuses == {"met"}:
            return statuses == {"met"}
    return False


@pytest.mark.parametrize(
    "names", [*([name] for name in BOUNDED_SAMPLERS), list(BOUNDED_SAMPLERS)], ids=str
)
def test_false_pass_rate_is_at_most_five_percent(names):
    rng, samplers = np.random.default_rng(100), [BOUNDED_SAMPLERS[name] for name in names]
    passes = [simulate_default_rule(rng, samplers, 15.01, 15) for _ in range(200 // len(names))]
    assert np.mean(passes) <= 0.05


@pytest.mark.parametrize(
    "names", [*([name] for name in BOUNDED_SAMPLERS), list(BOUNDED_SAMPLERS)], ids=str
)
def test_pass_rate_is_at_least_90_percent_at_70_percent_of_budget(names):
    rng, samplers = np.random.default_rng(100), [BOUNDED_SAMPLERS[name] for name in names]
    assert np.mean([simulate_default_rule(rng, samplers, 10.5, 15) for _ in range(50)]) >= 0.9


@pytest.mark.parametrize("seed", range(5))
def test_run_evaluation_matches_simulated_stopping_rule(seed):
    sample_totals, mean = BOUNDED_SAMPLERS["rare and large"], 9 + 2 * seed
    totals = iter(sample_totals(np.random.default_rng(seed), mean, EvalSettings().max_episodes))
    runner = SamplingRunner(
        lambda episode_count: np.fromiter(totals, float, episode_count), budget=15
    )
    expected = simulate_default_rule(np.random.default_rng(seed), [sample_totals], mean, 15)
    assert run_evaluation(runner, None, EvalSettings()).report.passed == expected


@pytest.mark.parametrize("alpha", [0.05, 0.001])
@pytest.mark.parametrize(
    ("event_count", "episode_count"), [(0, 1), (0, 100), (1, 2), (3, 100), (6000, 12800)]
)
def test_exact_bound_equals_clopper_pearson_for_binary_totals(event_count, episode_count, alpha):
    expected = (
        stats.binomtest(event_count, episode_count, alternative="less")
        .proportion_ci(1 - alpha)
        .high
    )
    sample = Sample.from_totals(7.0 * (np.arange(episode_count) < event_count))
    assert bounds.compute_exact_upper_bound(sample, 7, alpha) == pytest.approx(7 * expected, 1e-4)
    assert bounds.compute_probability_upper_bound(
        event_count, episode_count, alpha
    ) == pytest.approx(expected)


@pytest.mark.parametrize("episode_count", [3, 40, 600])
def test_exact_bound_equals_dirichlet_quantile(episode_count):
    rng = np.random.default_rng(episode_count)
    totals = rng.exponential(5, episode_count)
    means = rng.dirichlet(np.ones(episode_count + 1), 40_000) @ np.append(totals, 100)
    bound = bounds.compute_exact_upper_bound(Sample.from_totals(totals), 100)
    assert (means > bound).mean() == pytest.approx(0.05, abs=0.008)


@pytest.mark.parametrize("episode_count", [30, 100])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_approximate_bound_covers_true_mean(name, episode_count):
    (sample_totals, mean), rng, trial_count = DISTRIBUTIONS[name], np.random.default_rng(0), 150
    samples = (Sample.from_totals(sample_totals(rng, episode_count)) for _ in range(trial_count))
    miss_count = sum(bounds.compute_approximate_upper_bound(sample) < mean for sample in samples)
    assert miss_count <= stats.binom.ppf(0.99, trial_count, 0.05)


def test_approximate_bound_is_tight_for_normal_totals():
    totals = np.random.default_rng(0).normal(100, 10, 100)
    bound = bounds.compute_approximate_upper_bound(Sample.from_totals(totals))
    assert 1.6 < bound - totals.mean() < 3


def test_inconclusive_status_estimates_required_episode_count():
    report = build_report([0] * 100, budget=5)
    cost = report.costs["collision"]
    assert cost.upper_bound == pytest.approx(500 * (1 - 0.05 ** (1 / 100)))
    assert (cost.status, cost.episodes_to_decide, report.within_budget) == (
        "inconclusive",
        300,
        False,
    )
    assert "collision; about 300 would decide" in report.verdict and "Within" not in report.verdict
    assert build_report([0] * 300, budget=5).passed


def test_zero_budget_requires_probability_below_one_percent():
    assert [build_report([0] * size, budget=0).passed for size in (298, 299)] == [False, True]
    assert (
        "any collision in an episode is at most 0.997%" in build_report([0] * 299, budget=0).verdict
    )
    assert build_report([0] * 999 + [1], budget=0).costs["collision"].status == "not_met"


def test_unbounded_cost_is_approximate_with_exact_exceedance_bound():
    report = build_report(np.linspace(1, 2, 100), budget=5, max_per_step=None)
    assert report.passed and report.costs["collision"].is_approximate
    assert (
        "approximate: up to 2.95% of episodes may exceed the observed maximum, 2" in report.verdict
    )


def test_single_episode_gives_valid_json():
    report = build_report([1], budget=5, max_per_step=None)
    assert (report.costs["collision"].upper_bound, report.costs["collision"].status) == (
        None,
        "inconclusive",
    )
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["passed"] is False
    assert "INCONCLUSIVE" in str(report)


@pytest.mark.parametrize(("episode_count", "expected"), [(1, "1 episode"), (2, "2 episodes")])
def test_report_pluralizes_episode_count(episode_count, expected):
    report = build_report([1] * episode_count, budget=5)
    assert report.summary.startswith(f"{expected}: ")
    assert f"Inconclusive after {expected}: " in report.verdict


def test_error_rate_is_split_over_budgets():
    one_budget, two_budgets = (
        build_report([0] * 100, 50, chance).costs["collision"] for chance in (None, 0.5)
    )
    assert one_budget.chance_upper_bound == pytest.approx(1 - 0.05 ** (1 / 100))
    assert two_budgets.chance_upper_bound == pytest.approx(1 - 0.025 ** (1 / 100))


def test_one_physics_failure_fails_every_budget():
    report = build_report([1] * 100, budget=50, failure_count=1)
    assert not report.within_budget and report.costs["collision"].status == "not_met"
    assert "physics failed in 1 episode." in str(report)


@pytest.mark.parametrize(("failure_count", "expected"), [(5, True), (6, False)])
def test_failure_rate_limit_is_inclusive(failure_count, expected):
    failed_episodes = build_episodes(
        [0] * failure_count, 50, terminated=True, reached_time_limit=False
    )
    episodes = Episodes.concatenate_batches(
        [failed_episodes, build_episodes([0] * (100 - failure_count), 50)]
    )
    report = Report.from_episodes(episodes, EvalSettings())
    assert (report.within_budget, report.costs["collision"].status) == (expected, "met")
    assert ("Too many failures: 6% of episodes" in report.verdict) != expected


@pytest.mark.parametrize(
    ("totals", "cvar"), [(range(100), 97), (range(30), (29 + 0.5 * 28) / 1.5), ([1, 7], 7)]
)
def test_cvar_is_mean_of_worst_five_percent(totals, cvar):
    assert build_report(totals).costs["collision"].cvar == pytest.approx(cvar)


@pytest.mark.parametrize(
    ("violation_count", "budget", "expected"),
    [(4, None, "met"), (5, None, "inconclusive"), (17, None, "not_met"), (3, 0.001, "not_met")],
)
def test_chance_budget_status(violation_count, budget, expected):
    report = build_report([1] * violation_count + [0] * (100 - violation_count), budget, chance=0.1)
    assert (report.costs["collision"].status, report.passed) == (expected, expected == "met")


@pytest.mark.parametrize(
    ("total", "kwargs", "expected"),
    [
        (0, {"budget": 50}, (100, "met")),
        (0, {"budget": 5}, (800, "met")),
        (0, {"budget": 0}, (400, "met")),
        (0, {"budget": 0.01}, (1000, "inconclusive")),
        (9, {"budget": 5}, (100, "not_met")),
        (1, {"budget": 5, "max_per_step": None}, (400, "met")),
        (0, {"budget": 5, "terminated": True, "reached_time_limit": False}, (100, "inconclusive")),
    ],
)
def test_sequential_evaluation_stops_when_decided_or_at_max_episodes(total, kwargs, expected):
    runner = SamplingRunner(lambda episode_count: [total] * episode_count, **kwargs)
    report = run_evaluation(runner, None, EvalSettings(max_episodes=1000)).report
    assert (report.episodes, report.costs["collision"].status, report.max_episodes) == (
        *expected,
        1000,
    )
    assert run_evaluation(runner, 250, EvalSettings()).report.episodes == 250


def test_batches_cover_episodes_and_end_at_looks():
    batches = list_batches(1700, 512)
    assert [index for batch in batches for index in batch] == list(range(1700))
    assert [batch.stop for batch in batches] == [100, 200, 400, 800, 1312, 1600, 1700]


@pytest.mark.parametrize(("budget", "episode_count"), [(0.05, 59), (0.05, 300), (0.5, 100)])
def test_passing_probability_gives_90_percent_pass_rate(budget, episode_count):
    probability = bounds.compute_passing_probability(budget, episode_count)
    violation_counts = np.random.default_rng(0).binomial(episode_count, probability, 3000)
    passes = [
        bounds.compute_probability_upper_bound(violation_count, episode_count) <= budget
        for violation_count in violation_counts
    ]
    assert np.mean(passes) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("time_limit", "lengths", "totals", "expected"),
    [
        (500, [20, 20], [1, 1], 2),  # a deterministic env that truncates when the robot falls
        (500, [20, 20], [1, 2], 0),  # a shorter, undeclared time limit
        (500, [20, 30], [1, 2], 2),
        (None, [20, 30, 30], [1, 2, 3], 1),
    ],
)
def test_early_truncation_counts_as_failure(time_limit, lengths, totals, expected):
    episodes = [
        Episode(0, length, False, False, {"collision": total}, cost_step_count=length)
        for length, total in zip(lengths, totals, strict=True)
    ]
    assert Episodes(episodes, {}, time_limit).count_failures() == expected


@pytest.mark.parametrize(("episode_count", "expected"), [(2, "inconclusive"), (400, "met")])
def test_all_zero_unbounded_cost_requires_400_episodes(episode_count, expected):
    assert (
        build_report([0.0] * episode_count, 5, max_per_step=None).costs["collision"].status
        == expected
    )
