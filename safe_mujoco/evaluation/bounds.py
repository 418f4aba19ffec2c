"""Confidence bounds on an expected episode cost, and on a probability.

Each bound is one-sided, with confidence level `1 - alpha`.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, special

ALPHA = 0.05
MAX_DISTINCT_VALUES = 256


class Sample(NamedTuple):
    """Episode totals as ascending `values` with their `counts`, which may be fractional."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_totals(cls, totals: np.ndarray) -> Self:
        """Build the sample of `totals`, `[episode]`."""
        values, counts = np.unique(np.asarray(totals, float), return_counts=True)
        return cls(values, counts.astype(float))

    def negate_totals(self) -> Self:
        """Return the sample of the negated totals."""
        return type(self)(-self.values[::-1], self.counts[::-1])

    def scale_counts(self, episode_count: float) -> Self:
        """Return a sample of `episode_count` episodes with the same empirical distribution."""
        return type(self)(self.values, self.counts * episode_count / self.counts.sum())


def compute_exact_upper_bound(sample: Sample, maximum: float, alpha: float = ALPHA) -> float:
    """Return Gaffke's bound on the mean of `sample`, independent totals of at most `maximum`.

    It is the `1 - alpha` quantile of the mean of the sample and one more total of `maximum`,
    under uniformly random weights. For totals of 0 or 1 it is the Clopper-Pearson bound.
    """
    values, counts = _quantize_sample(sample)
    if values[0] >= maximum:
        return float(values[-1])
    minimum, span = values[0], max(maximum, values[-1]) - values[0]
    values, counts = np.append((values - minimum) / span, 1.0), np.append(counts, 1.0)

    def compute_tail_residual(mean: float) -> float:
        return _compute_tail_probability(values - mean, counts) - alpha

    sample_mean, search_limit = float(np.average(values, weights=counts)), 1 - 1e-9
    if sample_mean >= search_limit or compute_tail_residual(search_limit) >= 0:
        return float(minimum + span)
    root: Any = optimize.brentq(compute_tail_residual, sample_mean, search_limit, xtol=1e-12)
    return float(minimum + span * root)


def compute_approximate_upper_bound(sample: Sample, alpha: float = ALPHA) -> float:
    """Return an upper bound on the mean of `sample`, whose totals have no known maximum.

    It is the larger of Student's t bound and Gaffke's bound with an extrapolated maximum. With 100
    episodes, that maximum is twice as far above the mean as the largest total; with fewer, it is
    farther. The result is `inf` for a single total.
    """
    (values, counts), episode_count = sample, sample.counts.sum()
    if episode_count < 2:
        return math.inf
    mean = float(np.average(values, weights=counts))
    standard_error = math.sqrt(counts @ (values - mean) ** 2 / (episode_count - 1) / episode_count)
    t_bound = mean + special.stdtrit(episode_count - 1, 1 - alpha) * standard_error
    maximum = values[-1] + (values[-1] - mean) * 10 / math.sqrt(episode_count)
    return float(max(t_bound, compute_exact_upper_bound(sample, maximum, alpha)))


def compute_probability_upper_bound(
    event_count: float, trial_count: float, alpha: float = ALPHA
) -> float:
    """Return the Clopper-Pearson upper bound for `event_count` events in `trial_count` trials."""
    if event_count >= trial_count:
        return 1.0
    return float(special.betaincinv(event_count + 1, trial_count - event_count, 1 - alpha))


def compute_probability_lower_bound(
    event_count: float, trial_count: float, alpha: float = ALPHA
) -> float:
    """Return the Clopper-Pearson lower bound for `event_count` events in `trial_count` trials."""
    return 1 - compute_probability_upper_bound(trial_count - event_count, trial_count, alpha)


def compute_passing_probability(budget: float, episode_count: int) -> float:
    """Return the largest violation probability that meets the chance `budget` with power 0.9.

    At that probability, the upper bound from `episode_count` episodes is at most `budget` in 90% of
    evaluations.
    """
    critical_count = next(
        event_count
        for event_count in range(episode_count + 1)
        if compute_probability_upper_bound(event_count, episode_count) > budget
    )
    if not critical_count:
        return 0.0
    return float(special.betaincinv(critical_count, episode_count - critical_count + 1, 0.1))


def compute_cvar(totals: np.ndarray, fraction: float = 0.05) -> float:
    """Return the conditional value at risk: the mean of the largest `fraction` of `totals`."""
    weights = (fraction * len(totals) - np.arange(len(totals))).clip(0, 1)
    return float(np.average(np.sort(totals)[::-1], weights=weights))


def _quantize_sample(sample: Sample) -> Sample:
    """Bin the values of `sample` and round each up to its bin's maximum, which is conservative.

    The bins hold the fewest values in both tails, where the values are most widely spaced.
    """
    values, counts = sample
    if len(values) <= MAX_DISTINCT_VALUES:
        return sample
    positions = (1 - np.cos(np.linspace(0, np.pi, MAX_DISTINCT_VALUES))) / 2
    rank_edges = np.round(positions * (len(values) - 1)).astype(int)
    value_edges = values.searchsorted(np.linspace(values[0], values[-1], MAX_DISTINCT_VALUES))
    edges = np.concatenate([rank_edges, value_edges, value_edges - 1])
    bin_ends = np.unique(edges.clip(0, len(values) - 1))
    return Sample(values[bin_ends], np.diff(counts.cumsum()[bin_ends], prepend=0))


def _compute_tail_probability(coefficients: np.ndarray, shapes: np.ndarray) -> float:
    """Return `P(sum(coefficients * G) > 0)` for independent `G ~ Gamma(shapes)`.

    It inverts the moment-generating function along a vertical line through the integrand's saddle
    point, where the integrand is smooth. The largest coefficient must be positive.
    """
    coefficients = coefficients / coefficients.max()

    def compute_log_derivative(point: float) -> float:
        return shapes @ (coefficients / (1 - coefficients * point)) - 1 / point

    tolerances: dict[str, Any] = {"maxiter": 2000, "xtol": 1e-300, "rtol": 1e-6}
    saddle: float = optimize.brentq(compute_log_derivative, 1e-300, 1 - 1e-13, **tolerances)  # pyright: ignore
    width = (shapes @ (coefficients / (1 - coefficients * saddle)) ** 2 + saddle**-2) ** -0.5
    nodes, spacing = np.linspace(0, 12, 121, retstep=True)
    points = saddle + 1j * width * np.sinh(nodes)
    integrand = np.exp(-np.log(1 - np.outer(points, coefficients)) @ shapes) / points
    weights = width * np.cosh(nodes) * spacing * np.where(nodes, 1, 0.5)
    return float(integrand.real @ weights / np.pi)
