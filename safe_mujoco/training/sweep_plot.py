"""The plot of reward against cost for a budget sweep."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from safe_mujoco.utils.figures import RC_PARAMS


@mpl.rc_context(RC_PARAMS)
def render_sweep_plot(cost: str, groups: Sequence[Mapping[str, Any]]) -> bytes:
    """Plot reward against the episode total of one cost, and return the contents of a PNG file.

    Args:
        cost: The name of the cost whose budget was swept.
        groups: The `groups` of the sweep's summary, one per budget.
    """
    figure = Figure((6, 4), layout="constrained")
    axes, groups = figure.add_subplot(), sorted(groups, key=lambda group: group["budget"])
    means = [(group["costs"][cost], group["reward"]) for group in groups]
    axes.plot(*zip(*means, strict=True), color="gray", linewidth=1)
    for group, mean in zip(groups, means, strict=True):
        axes.annotate(f"budget {group['budget']:g}", mean, (6, -12), textcoords="offset points")
    runs = [run for group in groups for run in group["runs"]]
    for passed, marker_format, label in ((True, "oC0", "passed"), (False, "xC3", "not passed")):
        selected_runs = [run for run in runs if run["passed"] == passed]
        mean_costs = [run["costs"][cost]["mean"] for run in selected_runs]
        axes.plot(mean_costs, [run["reward"] for run in selected_runs], marker_format, label=label)
    axes.set(xlabel=f"{cost} in an episode, {runs[0]['costs'][cost]['unit']}", ylabel="reward")
    axes.margins(0.15)
    axes.legend()
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    return buffer.getvalue()
