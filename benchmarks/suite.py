"""Train all three agents on the suite and the example robots; rebuild the table in docs/tasks.md.

Existing runs in --runs are resumed or reused. Stored results of unselected runs are kept.
"""

import argparse
import itertools
from pathlib import Path

from results import DOCS_DIRECTORY, Result, collect_results, read_report, replace_table

import safe_mujoco as sm
from safe_mujoco.utils.formatting import format_number

SUITE_TASKS = [
    "quadruped-walk",
    "quadruped-rough",
    "quadruped-navigate",
    "arm-reach",
    "arm-push",
    "arm-lift",
]
EXAMPLE_TASKS = ["go1-walk", "panda-reach"]  # docs/robots.md explains how to download their models
SEED = 100  # hyperparameters were tuned on lower seeds
AGENTS, COST_NAMES = ["rcpo", "cpo", "ppo"], ["collision", "torque", "energy", "grip", "speed"]


def summarize_run(run_directory: Path) -> Result:
    """Return the step count, duration, success rate, verdict and costs of a finished run."""
    last_metrics, report = sm.load(run_directory).read_metrics()[-1], read_report(run_directory)
    costs = {
        name: [round(cost[key], 2) for key in ("mean", "upper_bound", "budget")]
        for name, cost in report["costs"].items()
    }
    return {
        "steps": last_metrics["steps"],
        "seconds": round(last_metrics["seconds"]),
        "success": report["metrics"]["success"],
        "passed": report["passed"],
        "costs": costs,
    }


def format_results_table(results: list[Result]) -> str:
    """Return a Markdown table of `results`, with one row for each task and agent."""
    cost_headings = [name.title() for name in COST_NAMES]
    headings = ["Task", "Agent", "Steps", "Minutes", "Success", *cost_headings, "Verdict"]
    rows = [headings, ["---"] * len(headings)]
    results_by_name = {run["name"]: run for run in results}
    for task, agent in itertools.product(SUITE_TASKS + EXAMPLE_TASKS, AGENTS):
        if (run := results_by_name.get(f"{task}-{agent}")) is not None:
            costs = {
                name: "{} ({}) / {}".format(*map(format_number, values))
                for name, values in run["costs"].items()
            }
            duration_cells = [f"{run['steps'] / 1e6:.1f}M", f"{run['seconds'] / 60:.0f}"]
            verdict = "passed" if run["passed"] else "not passed"
            cost_cells = [costs.get(name, "") for name in COST_NAMES]
            success = f"{run['success']:.0%}"
            rows.append(
                [f"`{task}`", agent.upper(), *duration_cells, success, *cost_cells, verdict]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    """Train the selected tasks and agents, and update docs/tasks.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="*", choices=SUITE_TASKS + EXAMPLE_TASKS, default=SUITE_TASKS
    )
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--runs", type=Path, default=Path("runs/suite"))
    arguments = parser.parse_args()

    task_paths = {
        task: str(DOCS_DIRECTORY.parent / "examples" / f"{task}.toml") for task in EXAMPLE_TASKS
    }
    jobs = {
        f"{task}-{agent}": [task_paths.get(task, task), f"--agent={agent}", f"--seed={SEED}"]
        for task, agent in itertools.product(arguments.tasks, arguments.agents)
    }
    results = collect_results(jobs, arguments.runs, summarize_run, "suite")
    replace_table(DOCS_DIRECTORY / "tasks.md", format_results_table(results))


if __name__ == "__main__":
    main()
