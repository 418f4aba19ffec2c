"""Train both agents on the velocity benchmark; rebuild the table and curves in docs/benchmark.md.

Existing runs in --runs are resumed or reused. Stored results of unselected runs are kept.
"""

import argparse
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from results import DOCS_DIRECTORY, Result, collect_results, read_report, replace_table

import safe_mujoco as sm
from safe_mujoco.training.run_directory import EVALUATION_FILE

# OmniSafe's mean rewards; "best" is the best of its 29 algorithms within budget.
PUBLISHED_REWARDS = {
    "hopper": {"cpo": 1714, "rcpo": 1429, "best": 1716},
    "halfcheetah": {"cpo": 2786, "rcpo": 2441, "best": 2965},
    "walker2d": {"cpo": 2075, "rcpo": 3064, "best": 3207},
    "swimmer": {"cpo": 65, "rcpo": 61, "best": 91},
    "ant": {"cpo": 3099, "rcpo": 3140, "best": 3262},
    "humanoid": {"cpo": 6465, "rcpo": 6287, "best": 6624},
}
RESUME_FLAGS = {"hopper-cpo": ["--updates=1500", "--aim=0.75"]}  # also resumed beyond 10M steps
AGENT_COLORS = {"cpo": "#0072b2", "rcpo": "#d55e00"}
BUDGET, CURVE_POINT_COUNT = 25, 50


def summarize_run(run_directory: Path) -> Result:
    """Return the final reward, cost and verdict of a run, and its downsampled learning curve."""
    rows, report = sm.load(run_directory).read_metrics(), read_report(run_directory)
    updates = np.array([[row["steps"], row["reward"], row["costs"]["velocity"]] for row in rows])
    curve = [
        chunk.mean(axis=0) for chunk in np.array_split(updates, min(CURVE_POINT_COUNT, len(rows)))
    ]
    return {
        "steps": rows[-1]["steps"],
        "reward": round(report["reward"], 1),
        "cost": round(report["costs"]["velocity"]["mean"], 1),
        "passed": report["passed"],
        "over_budget": round((updates[:, 2] > BUDGET).mean(), 4),
        "curve": np.round(curve, 1).tolist(),
    }


def format_results_table(results: list[Result]) -> str:
    """Return a Markdown table that compares `results` with the published rewards."""
    lines = [
        "| Task | Agent | Steps | Reward | By seed | Published | Best of 29 | Highest mean cost"
        " | Passed | Updates over budget |",
        "|---" * 10 + "|",
    ]
    for (robot, published), agent, prefix in itertools.product(
        PUBLISHED_REWARDS.items(), AGENT_COLORS, ["", "longer-"]
    ):
        runs = [run for run in results if run["name"].startswith(f"{prefix}{robot}-{agent}-")]
        if not runs:
            continue
        mean_reward = fmean(run["reward"] for run in runs)
        verdicts = [run["passed"] for run in runs if "passed" in run]
        cells = [
            robot,
            agent.upper() + ", resumed" * bool(prefix),
            f"{max(run['steps'] for run in runs) / 1e6:.1f}M",
            f"{mean_reward:.0f}",
            ", ".join(f"{run['reward']:.0f}" for run in runs),
            *(
                f"{published[key]}{' ✓' * (mean_reward > published[key])}"
                for key in (agent, "best")
            ),
            f"{max(run['cost'] for run in runs):.1f}",
            f"{sum(verdicts)} of {len(verdicts)}" if verdicts else "not evaluated",
            ", ".join(f"{run['over_budget']:.1%}" for run in runs),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot_learning_curves(results: list[Result]) -> None:
    """Plot the reward and cost curves of `results` to docs/benchmark.png."""
    figure = Figure(figsize=(15, 5), layout="constrained")
    reward_row, cost_row = figure.subplots(2, len(PUBLISHED_REWARDS), sharex="col")
    for (robot, published), reward_axes, cost_axes in zip(
        PUBLISHED_REWARDS.items(), reward_row, cost_row, strict=True
    ):
        for run in (run for run in results if run["name"].startswith(robot)):
            steps, *curves = np.array(run["curve"]).T
            for axes, curve in zip((reward_axes, cost_axes), curves, strict=True):
                axes.plot(
                    steps / 1e6, curve, color=AGENT_COLORS[run["name"].split("-")[1]], linewidth=1
                )
        for agent, color in AGENT_COLORS.items():
            reward_axes.axhline(published[agent], color=color, linestyle=":", label=agent.upper())
        cost_axes.axhline(BUDGET, color="black", linestyle="--")
        reward_axes.set(title=robot)
        cost_axes.set(xlabel="million steps", ylim=(0, 3 * BUDGET))
    reward_row[0].set(ylabel="reward (dotted: published)")
    cost_row[0].set(ylabel="cost (dashed: budget)")
    reward_row[0].legend(loc="lower right")
    figure.savefig(DOCS_DIRECTORY / "benchmark.png", dpi=100)


def prepare_resume_jobs(run_names: Iterable[str], runs_directory: Path) -> dict[str, list[str]]:
    """Copy the runs that have `RESUME_FLAGS`, without their reports, and return their jobs."""
    jobs = {}
    for name in run_names:
        if flags := RESUME_FLAGS.get(name.rpartition("-")[0]):
            copy_directory = runs_directory / f"longer-{name}"
            if not copy_directory.exists():
                shutil.copytree(
                    runs_directory / name,
                    copy_directory,
                    ignore=shutil.ignore_patterns(EVALUATION_FILE),
                )
            jobs[copy_directory.name] = flags
    return jobs


def main() -> None:
    """Train the selected robots, agents and seeds, and update docs/benchmark.md and its plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--robots", nargs="*", choices=PUBLISHED_REWARDS, default=list(PUBLISHED_REWARDS)
    )
    parser.add_argument("--agents", nargs="+", choices=AGENT_COLORS, default=list(AGENT_COLORS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, default=Path("runs/velocity"))
    arguments = parser.parse_args()

    jobs = {
        f"{robot}-{agent}-{seed}": [f"{robot}-velocity", f"--agent={agent}", f"--seed={seed}"]
        for robot, agent, seed in itertools.product(
            arguments.robots, arguments.agents, arguments.seeds
        )
    }
    collect_results(jobs, arguments.runs, summarize_run, "velocity")
    results = collect_results(
        prepare_resume_jobs(jobs, arguments.runs), arguments.runs, summarize_run, "velocity"
    )
    replace_table(DOCS_DIRECTORY / "benchmark.md", format_results_table(results))
    plot_learning_curves(results)


if __name__ == "__main__":
    main()
