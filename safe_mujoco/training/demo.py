"""The demo: train the quadruped, and render it before and after it meets its budgets."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from safe_mujoco.policies.policy import Policy
from safe_mujoco.training.launch import train_with_overrides
from safe_mujoco.training.run import Run
from safe_mujoco.training.run_directory import choose_run_directory
from safe_mujoco.training.runner import Runner
from safe_mujoco.utils.logging import get_logger

EARLY_FRACTION = 0.2  # of training: the robot moves, and the multipliers have had little effect


def train_and_render_demo(overrides: dict[str, Any], out: str | Path | None) -> Run:
    """Train `quadruped-walk` with `overrides`, and write two videos into the run directory."""
    early_policies: list[Policy] = []

    def keep_early_policy(runner: Runner, row: dict[str, Any]) -> None:
        if not early_policies and row["update"] >= EARLY_FRACTION * runner.settings.updates:
            early_policies.append(runner.build_policy())

    run_directory, logger = choose_run_directory(out, "demo"), get_logger()
    run = train_with_overrides("quadruped-walk", overrides, run_directory, keep_early_policy)
    logger.info("Rendering an early policy's worst episode, and the final policy's typical one")
    early_run = replace(run, policy=early_policies[0])
    logger.info(f"Wrote {early_run.render(run_directory / 'early.mp4', 'worst', episodes=20)}")
    logger.info(f"Wrote {run.render(run_directory / 'final.mp4', 'typical')}")
    return run
