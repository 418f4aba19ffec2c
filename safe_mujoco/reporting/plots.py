"""The SVG figures of the HTML report."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safe_mujoco.evaluation.episodes import Episodes
from safe_mujoco.evaluation.report import Report
from safe_mujoco.rendering.palette import get_hex_color
from safe_mujoco.utils.figures import RC_PARAMS

COLUMN_COUNT = 4
SUBPLOT_WIDTH, SUBPLOT_HEIGHT = 3.0, 2.4  # inches
MAX_CURVE_POINTS = 200
RUN_COLORS = ("#222222", "#cc79a7", "#56b4e9", "#e69f00", "#009e73", "#0072b2", "#d55e00")

MetricRows = Sequence[Mapping[str, Any]]
"""The rows of a run's `metrics.jsonl`."""


@mpl.rc_context(RC_PARAMS)
def plot_training_curves(runs: Sequence[tuple[str, MetricRows, Report]]) -> bytes:
    """Return an SVG of the reward, and of each constraint with its budget, over training.

    Each item of `runs` is a legend label, the run's metric rows (not empty) and its report.
    """
    names = list(dict.fromkeys(name for _, rows, _ in runs for name in rows[0]["costs"]))
    figure, (reward_axes, *cost_axes) = _create_subplots(1 + len(names))
    reward_axes.set_title("reward")
    for run_index, (_, rows, report) in enumerate(runs):
        color = RUN_COLORS[run_index % len(RUN_COLORS)]
        _plot_curve(reward_axes, rows, [row["reward"] for row in rows], color)
        for name in rows[0]["costs"]:
            axes, values = cost_axes[names.index(name)], [row["costs"][name] for row in rows]
            if name in report.costs:
                budget, unit = report.costs[name].budget, f", {report.costs[name].unit}"
            else:
                budget, unit = report.costs[name.removesuffix(".chance")].chance_budget, ""
            _plot_curve(axes, rows, values, color)
            axes.set_title(name + unit)
            if budget is not None:
                axes.axhline(budget, color=color, linestyle="--", linewidth=1)
    for axes in cost_axes:
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    if len(runs) > 1:
        # The space is needed because Matplotlib omits a label that starts with an underscore.
        labels = [f" {label}" for label, *_ in runs]
        figure.legend(reward_axes.lines, labels, loc="outside upper center", ncols=3)
    return _encode_svg(figure)


@mpl.rc_context(RC_PARAMS)
def plot_lagrange_multipliers(rows: MetricRows, report: Report) -> bytes:
    """Return an SVG of each Lagrange multiplier in `rows`, in the color of its cost in `report`."""
    names = list(rows[0]["prices"])
    figure, subplots = _create_subplots(len(names))
    for name, axes in zip(names, subplots, strict=True):
        color = _get_cost_color(
            name if name in report.costs else name.removesuffix(".chance"), report
        )
        _plot_curve(axes, rows, [row["prices"][name] for row in rows], color)
        axes.set_title(f"multiplier of {name}")
    return _encode_svg(figure)


@mpl.rc_context(RC_PARAMS)
def plot_cost_distributions(episodes: Episodes, report: Report) -> bytes:
    """Return an SVG of the histogram and the survival function of each cost's episode totals.

    `episodes` provides the totals, and `report` the budgets and upper confidence bounds.
    """
    figure, subplots = _create_subplots(2 * len(report.costs))
    for (name, cost), histogram_axes, tail_axes in zip(
        report.costs.items(), subplots[::2], subplots[1::2], strict=True
    ):
        totals, color = np.sort(episodes.get_totals(name)), _get_cost_color(name, report)
        value_range = (min(0, totals[0]), max(totals[-1], cost.budget or 0) or 1)
        histogram_axes.hist(totals, bins=25, range=value_range, color=color)
        histogram_axes.set(title=name, ylabel="episodes")
        tail_axes.step(totals, np.arange(len(totals), 0, -1) / len(totals), ".-", color=color)
        tail_axes.set(title=f"{name}: tail", yscale="log", ylabel="fraction at or above")
        tail_axes.yaxis.set_major_formatter("{x:g}")
        tail_axes.yaxis.set_minor_formatter("")
        for axes in (histogram_axes, tail_axes):
            axes.set_xlabel(cost.unit)
            if cost.upper_bound is not None:
                axes.axvline(cost.upper_bound, color="gray", linestyle=":")
            if cost.budget is not None:
                axes.axvline(cost.budget, color="black", linestyle="--", linewidth=1)
    return _encode_svg(figure)


def _create_subplots(subplot_count: int) -> tuple[Figure, list[Axes]]:
    row_count = math.ceil(subplot_count / COLUMN_COUNT)
    size = (COLUMN_COUNT * SUBPLOT_WIDTH, row_count * SUBPLOT_HEIGHT)
    figure = Figure(size, layout="constrained")
    return figure, [
        figure.add_subplot(row_count, COLUMN_COUNT, index + 1) for index in range(subplot_count)
    ]


def _plot_curve(axes: Axes, rows: MetricRows, values: Sequence[float], color: str) -> None:
    """Plot `values` against the steps in `rows`, averaged in at most `MAX_CURVE_POINTS` bins."""
    points = np.column_stack([[row["steps"] / 1e6 for row in rows], values])
    bins = np.array_split(points, min(len(points), MAX_CURVE_POINTS))
    steps, means = np.transpose([bin_points.mean(axis=0) for bin_points in bins])
    axes.plot(steps, means, "-" if len(rows) > 1 else ".", color=color, linewidth=1.2)
    axes.set_xlabel("million steps")


def _get_cost_color(cost_name: str, report: Report) -> str:
    return get_hex_color(list(report.costs).index(cost_name))


def _encode_svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()
