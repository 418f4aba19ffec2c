"""Text formatting of an evaluation report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from safe_mujoco.utils.formatting import format_number, format_table

if TYPE_CHECKING:
    from safe_mujoco.evaluation.report import CostReport, Report

MAX_PRINTED_ELEMENTS = 3


def format_verdict(report: "Report") -> str:
    """Return the outcome of `report`, followed by its statistical caveats."""
    reasons = list(_iterate_failure_reasons(report))
    outcome = reasons or ["Within every budget, with 95% confidence."]
    return " ".join([*outcome, *_iterate_caveats(report)])


def format_summary(report: "Report") -> str:
    """Return one line with the episode count, reward, failure rate and metrics of `report`."""
    fields = [
        f"reward {format_number(report.reward)}",
        f"{format_percentage(report.failure_rate)} ended early without success",
        *(f"{name.replace('_', ' ')} {value:.3g}" for name, value in report.metrics.items()),
    ]
    return f"{_format_episode_count(report.episodes)}: {', '.join(fields)}"


def format_report(report: "Report") -> str:
    """Return the summary, the cost table, the details of each cost and the verdict of `report`."""
    distribution_columns = ("median", "90%", "99%", "worst 5%", "worst")
    rows = [["cost", "unit", "mean", "upper bound", "budget", *distribution_columns, ""]]
    for name, cost in report.costs.items():
        mean, upper_bound, *other_cells = (
            format_number(value, 4)
            for value in (
                *(cost.mean, cost.upper_bound, cost.budget),
                *(*cost.percentiles.values(), cost.cvar, cost.worst),
            )
        )
        prefix = "~" if cost.is_approximate and cost.upper_bound is not None else ""
        rows.append([name, cost.unit, mean, prefix + upper_bound, *other_cells, cost.status_label])
    details = [f"{name}: {_format_cost_details(cost)}" for name, cost in report.costs.items()]
    details += [
        f"shadow price of {name}: {price:.3g} reward per unit"
        for name, price in report.prices.items()
    ]
    sections = [[format_summary(report)], format_table(rows), details, [format_verdict(report)]]
    return "\n\n".join("\n".join(lines) for lines in sections)


def format_percentage(fraction: float) -> str:
    """Return `fraction` as a percentage with three significant digits."""
    return f"{100 * fraction:.3g}%"


def _format_episode_count(episode_count: int) -> str:
    return "1 episode" if episode_count == 1 else f"{episode_count:,} episodes"


def _iterate_failure_reasons(report: "Report") -> Iterator[str]:
    """Yield a sentence for each reason why the policy did not pass."""
    costs = report.costs
    if report.within_budget is None:
        yield "Not passed: no cost has a budget."
    if report.physics_failures:
        episodes = _format_episode_count(report.physics_failures)
        yield f"Not measurable: the physics failed in {episodes}."
    elif names := [name for name, cost in costs.items() if cost.status == "not_met"]:
        yield f"Budget not met: {', '.join(names)}."
    if report.failure_rate > report.max_failure_rate:
        actual, limit = map(format_percentage, (report.failure_rate, report.max_failure_rate))
        yield (
            f"Too many failures: {actual} of episodes ended early without success, and"
            f" max_failure_rate is {limit}."
        )
    if (success_rate := report.metrics.get("success", 1)) < report.min_success_rate:
        yield (
            f"Success rate too low: {format_percentage(success_rate)} of episodes succeeded, and"
            f" min_success_rate is {format_percentage(report.min_success_rate)}."
        )
    if names := [name for name, cost in costs.items() if cost.status == "inconclusive"]:
        counts = [costs[name].episodes_to_decide or 0 for name in names]
        estimate = f"about {max(counts):,} would" if all(counts) else "millions might not"
        suffix = " (max_episodes)" if report.episodes == report.max_episodes else ""
        yield (
            f"Inconclusive after {_format_episode_count(report.episodes)}{suffix}:"
            f" {', '.join(names)}; {estimate} decide."
        )


def _iterate_caveats(report: "Report") -> Iterator[str]:
    """Yield a sentence for each risk that remains when a budget is met."""
    for name, cost in report.costs.items():
        if cost.status == "met" and cost.budget == cost.chance == cost.mean == 0:
            upper_bound = format_percentage(cost.chance_upper_bound)
            yield f"The probability of any {name} in an episode is at most {upper_bound}."
        elif cost.status == "met" and cost.budget is not None and cost.is_approximate:
            maximum = f"{format_number(cost.worst)} {cost.unit}".strip()
            yield (
                f"The bound on {name} is approximate: up to"
                f" {format_percentage(cost.exceedance_bound)} of episodes may exceed the observed"
                f" maximum, {maximum}."
            )
    violation_rates = [
        f"{name} {format_percentage(cost.chance)}"
        for name, cost in report.costs.items()
        if cost.has_limit
    ]
    if violation_rates:
        yield f"Episodes with any violation: {', '.join(violation_rates)}."


def _format_cost_details(cost: "CostReport") -> str:
    chance_text = f"chance at most {format_percentage(cost.chance_upper_bound)}"
    if cost.chance_budget is not None:
        chance_text += f", budget {format_percentage(cost.chance_budget)}"
    fields = [
        f"in {format_percentage(cost.chance)} of episodes ({chance_text})",
        f"worst in episode {cost.worst_episode}",
    ]
    if cost.discount < 1:
        fields.append(f"totals discounted by {cost.discount:g} per step")
    element_lines = [
        f"\n  {element.part} {format_number(element.mean)}"
        f" (peak {format_number(element.peak)} {element.peak_unit})"
        for element in cost.at_fault[:MAX_PRINTED_ELEMENTS]
    ]
    return "; ".join(fields) + "".join(element_lines)
