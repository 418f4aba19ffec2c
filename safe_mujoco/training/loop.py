"""The training loop, with its metrics, checks and checkpoints."""

import contextlib
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safe_mujoco.config.task_file import Config
from safe_mujoco.physics.devices import Device
from safe_mujoco.training.checkpoint import Checkpoint, save_checkpoint
from safe_mujoco.training.progress import TrainingProgress
from safe_mujoco.training.run_directory import (
    EXPERIMENT_FILE,
    POLICY_FILE,
    TENSORBOARD_DIRECTORY,
    append_metrics,
)
from safe_mujoco.training.runner import Runner
from safe_mujoco.training.selection import BestPolicySelector
from safe_mujoco.training.signal_handler import SignalHandler
from safe_mujoco.training.tensorboard_logger import TensorBoardLogger
from safe_mujoco.training.trust import needs_trust_to_resume
from safe_mujoco.utils import distributed
from safe_mujoco.utils.logging import get_logger

type MetricsRow = dict[str, Any]
type UpdateCallback = Callable[[Runner, MetricsRow], object]


def run_training_loop(
    runner: Runner,
    config: Config,
    device: Device,
    run_directory: Path,
    checkpoint: Checkpoint | None,
    on_update: UpdateCallback | None,
) -> None:
    """Run the remaining updates of `runner`, which `checkpoint` restored. Only rank 0 writes."""
    selector = BestPolicySelector(runner, config, run_directory / POLICY_FILE)
    selector.best_score = checkpoint.best_score if checkpoint else None
    saved_seconds = checkpoint.seconds if checkpoint else 0.0
    settings, start_time = runner.settings, time.perf_counter() - saved_seconds

    def save_progress() -> None:
        nonlocal saved_seconds
        saved_seconds = time.perf_counter() - start_time
        if distributed.is_main_rank():
            if runner.update_count:
                selector.save_unchecked_policy()
            save_checkpoint(run_directory, runner, device, selector.best_score, saved_seconds)

    def run_logged_update() -> None:
        row = runner.run_update() | {"seconds": time.perf_counter() - start_time}
        if (report := selector.run_scheduled_check()) is not None:
            row["check"] = report.to_dict()
        for log_row in loggers:
            log_row(row)
        try:
            if on_update is not None and distributed.is_main_rank():
                on_update(runner, row)
        except BaseException:  # a callback stops training by raising
            save_progress()
            raise

    if not runner.update_count:
        save_progress()
    with contextlib.ExitStack() as stack:
        stack.push(lambda error_type, *_: error_type and _log_resume_command(run_directory, config))
        signal_handler = stack.enter_context(SignalHandler())
        loggers = _open_loggers(runner, run_directory, stack) if distributed.is_main_rank() else []
        while runner.update_count < settings.updates:
            run_logged_update()
            interrupt = signal_handler.get_interrupt()
            is_due = time.perf_counter() - start_time - saved_seconds >= settings.checkpoint_seconds
            if interrupt or is_due or runner.update_count == settings.updates:
                save_progress()
            if interrupt:
                raise interrupt


def _open_loggers(
    runner: Runner, run_directory: Path, stack: contextlib.ExitStack
) -> list[Callable[[MetricsRow], None]]:
    budgets = {each.name: each.budget for each in runner.storage.signals.constraints}
    progress = TrainingProgress(budgets, runner.settings.updates, runner.update_count)
    loggers = [
        lambda row: append_metrics(run_directory, row),
        stack.enter_context(progress).log_row,
    ]
    if (path := run_directory / TENSORBOARD_DIRECTORY).is_dir():
        tensorboard = TensorBoardLogger(path, runner.update_count * runner.steps_per_update)
        loggers.append(stack.enter_context(contextlib.closing(tensorboard)).log_row)
    return loggers


def _log_resume_command(run_directory: Path, config: Config) -> None:
    is_in_experiment = (run_directory.parent / EXPERIMENT_FILE).exists()
    path = shlex.quote(str(run_directory.parent if is_in_experiment else run_directory))
    flag = " --trust-code" if needs_trust_to_resume(config) else ""
    get_logger().info(f"Stopped. To continue: safe-mujoco train --resume {path}{flag}")
