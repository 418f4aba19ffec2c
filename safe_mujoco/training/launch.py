"""`train` and `resume`, which produce a run directory with the best policy and its evaluation."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from safe_mujoco.config.task_file import Config, TaskName, build_overrides, load_config
from safe_mujoco.errors import InputError
from safe_mujoco.physics.devices import Device, choose_device
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.training.checkpoint import Checkpoint
from safe_mujoco.training.initial_policy import (
    apply_architecture,
    load_initial_policy,
    read_stored_initial_policy,
)
from safe_mujoco.training.loop import MetricsRow, UpdateCallback, run_training_loop
from safe_mujoco.training.run import Run, build_code_overrides, load
from safe_mujoco.training.run_directory import (
    EVALUATION_FILE,
    choose_run_directory,
    create_run_directory,
    lock_run_directory,
    read_config,
    write_train_table,
)
from safe_mujoco.training.runner import Runner
from safe_mujoco.training.runner_factory import build_runner, resolve_config
from safe_mujoco.training.tensorboard_logger import check_tensorboard_installed
from safe_mujoco.training.trust import check_trusted, check_trusted_algorithm
from safe_mujoco.utils import distributed
from safe_mujoco.utils.files import write_json
from safe_mujoco.utils.logging import get_logger
from safe_mujoco.utils.user_code import get_code_name

type Callback = Callable[[MetricsRow], object]

RESUME_SETTINGS = ("updates", "steps", "aim", "device", "checkpoint_seconds")
CODE_SETTINGS = ("agent", "network")


def train(
    task: TaskName,
    *,
    out: str | Path | None = None,
    costs: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    tensorboard: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy, and return the run with its final `report`.

    Args:
        task: A built-in task, a task file, a Gymnasium id, or a function that returns an env.
        out: The run directory, which must be new or empty. By default, a new one under `runs/`.
        costs: Costs to add or replace by name, or options to change: `{"torque": {"budget": 10}}`.
        callback: It gets each update's row of metrics. If it raises, the run is saved first.
        tensorboard: Whether to log for TensorBoard too.
        trust_code: Whether to import the network that the run in `init_from` names.
        **settings: Overrides of the `[train]` and `[eval]` tables: `agent`, `steps`, `seed`, ...
    """
    overrides = build_overrides(costs, settings)
    return train_with_overrides(
        task, overrides, out, _adapt_callback(callback), tensorboard, trust_code
    )


def train_with_overrides(
    task: TaskName,
    overrides: Mapping[str, Any],
    out: str | Path | None,
    on_update: UpdateCallback | None = None,
    tensorboard: bool = False,
    trust_code: bool = False,
) -> Run:
    """Train as `train` does, with `overrides` nested like the tables of a task file."""
    distributed.init_process_group()
    config, run_directory = load_config(task, overrides), Path()
    initial_policy = load_initial_policy(task, overrides, config, trust_code)
    config = apply_architecture(config, initial_policy)
    if distributed.is_main_rank():
        run_directory = choose_run_directory(out, f"{config.name}-{config.algorithm.label}")
    run_directory = distributed.broadcast_object(run_directory)
    if tensorboard:
        check_tensorboard_installed()
    device = choose_device(config.train.device)
    runner = build_initial_runner(config, device, task, initial_policy)
    with contextlib.closing(runner.env), contextlib.ExitStack() as stack:
        config = resolve_config(config, device)
        if distributed.is_main_rank():
            stack.enter_context(lock_run_directory(run_directory))
            create_run_directory(run_directory, config, str(device), tensorboard, initial_policy)
        return _complete_run(runner, config, device, run_directory, None, on_update)


def build_initial_runner(
    config: Config, device: Device, task: TaskName, initial_policy: ActorPolicy | None
) -> Runner:
    """Return the runner of a new run. This validates all input, so call it before writing files."""
    try:
        return build_runner(config, device, initial_policy=initial_policy)
    except InputError as error:
        raise InputError(f"{config.name if callable(task) else task}: {error}") from None


def resume(
    path: str | Path,
    env: Callable[..., Any] | None = None,
    costs: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    *,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Continue a run from its last checkpoint, and return it with its final `report`.

    Args:
        path: The run directory.
        env: As in `load`.
        costs: As in `load`.
        callback: As in `train`.
        trust_code: As in `load`.
        **settings: `updates` or `steps` set a new total length, and `device` another device. A
            lower `aim` applies at once, and a higher one is approached at each check. `agent` and
            `network` pass the run's own classes again, if they cannot be imported.
    """
    distributed.init_process_group()
    run_directory = Path(path)
    config = read_resumed_config(
        run_directory, build_code_overrides(env, costs), settings, trust_code
    )
    with contextlib.ExitStack() as stack:
        if distributed.is_main_rank():
            stack.enter_context(lock_run_directory(run_directory))
        checkpoint, device = (
            Checkpoint.from_directory(run_directory),
            choose_device(config.train.device),
        )
        update_count = checkpoint.update_count if checkpoint else 0
        if update_count > config.train.updates:
            raise InputError(
                f"{run_directory} has had {update_count} updates; set `updates` to at least that"
            )
        has_episodes = checkpoint is not None and checkpoint.has_episodes(device)
        initial_policy = (
            None if update_count else read_stored_initial_policy(run_directory, config.train)
        )
        runner = build_runner(config, device, 0 if has_episodes else update_count, initial_policy)
        stack.callback(runner.env.close)
        config = resolve_config(config, device)
        if checkpoint:
            checkpoint.restore_runner(runner, device)
        if distributed.is_main_rank():
            if checkpoint:
                checkpoint.roll_back_files()
            write_train_table(run_directory, config, str(device))
        on_update = _adapt_callback(callback)
        return _complete_run(runner, config, device, run_directory, checkpoint, on_update)


def read_resumed_config(
    run_directory: Path,
    code_overrides: Mapping[str, Any],
    settings: Mapping[str, Any],
    trust_code: bool,
) -> Config:
    """Return the config of a run with `settings` applied; refuse those that may not change."""
    stored = read_config(run_directory, {})
    stored_code = {"agent": stored.algorithm.name, "network": stored.train.network}
    for name, value in settings.items():
        if name in CODE_SETTINGS and callable(value) and stored_code[name] is not None:
            expected = stored_code[name]
            if get_code_name(value) == (expected if name == "agent" else get_code_name(expected)):
                continue
        if name not in RESUME_SETTINGS:
            raise InputError(
                f"{name} cannot change in a resumed run, only {', '.join(RESUME_SETTINGS)};"
                " omit it, or start a new run"
            )
    config = read_config(run_directory, {**code_overrides, "train": settings}, trust_code)
    check_trusted(config)
    if not trust_code:
        check_trusted_algorithm(config, run_directory)
    if any(code_overrides.values()) and config.dump_env_tables() != stored.dump_env_tables():
        raise InputError("a resumed run keeps its env and costs; give the same, or start a new run")
    return replace(config, train=config.train.resolve_sizes(is_gpu=False))  # `worlds` is stored


def _complete_run(
    runner: Runner,
    config: Config,
    device: Device,
    run_directory: Path,
    checkpoint: Checkpoint | None,
    on_update: UpdateCallback | None,
) -> Run:
    """Run the remaining updates, and evaluate the selected policy."""
    settings, logger, rank_count = config.train, get_logger(), distributed.get_world_size()
    logger.info(f"Device: {device}{f', {rank_count} ranks' * (rank_count > 1)}")
    start = f", from update {runner.update_count} of {settings.updates}" * (runner.update_count > 0)
    logger.info(
        f"{config.algorithm.title} on {config.name}: {settings.steps:,} steps,"
        f" into {run_directory}{start}"
    )
    if settings.init_from is not None and not runner.update_count:
        logger.info(f"Starting from the policy of {settings.init_from}")
    run_training_loop(runner, config, device, run_directory, checkpoint, on_update)
    if not distributed.is_main_rank():
        return Run(
            run_directory, config, *distributed.broadcast_object((runner.build_policy(), None))
        )

    # Evaluate the stored files, with the user's code as this process has it.
    env, costs = getattr(config.env_factory.task, "factory", None), config.env_factory.costs
    run = load(run_directory, env, costs, network=settings.network, trust_code=True)
    run.report = run.evaluate()
    write_json(run_directory / EVALUATION_FILE, run.report.to_dict())
    logger.info(run.report.verdict)
    distributed.broadcast_object((run.policy, run.report))
    return run


def _adapt_callback(callback: Callback | None) -> UpdateCallback | None:
    return None if callback is None else lambda _, row: callback(row)
