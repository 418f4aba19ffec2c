"""The `safe-mujoco train` subcommand."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from safe_mujoco.cli.options import (
    TASK_HELP,
    EvalFlags,
    JsonFlag,
    OutputDirectory,
    PathFlags,
    Seeds,
    TensorBoardFlag,
    TrainFlags,
    TrustCodeFlag,
    merge_overrides,
)
from safe_mujoco.cli.output import ExitStatus, print_verdict
from safe_mujoco.errors import InputError

if TYPE_CHECKING:
    from safe_mujoco.evaluation.report import Report
    from safe_mujoco.training.experiments import Experiment


def train_policy(
    task: Annotated[str | None, TASK_HELP] = None,
    /,
    *,
    resume_directory: Annotated[Path | None, Parameter(name="--resume")] = None,
    seeds: Seeds = None,
    output_directory: OutputDirectory = None,
    tensorboard: TensorBoardFlag = False,
    trust_code: TrustCodeFlag = False,
    as_json: JsonFlag = False,
    train_flags: TrainFlags = None,
    eval_flags: EvalFlags = None,
    path_flags: PathFlags = None,
) -> ExitStatus:
    """Train a policy and write a run directory, or one for each of several seeds.

    Args:
        resume_directory: Resume this run or experiment directory from its last checkpoint.
    """
    overrides = merge_overrides(path_flags, train=train_flags, eval=eval_flags)
    if task is None and resume_directory is not None:
        settings = overrides.pop("train", {})
        if overrides or output_directory or seeds or tensorboard:
            raise InputError(
                "a resumed run keeps its task, costs and directory;"
                f" give only training settings with --resume {resume_directory}"
            )
        return print_verdict(_resume_training(resume_directory, trust_code, settings), as_json)
    if task is None or resume_directory is not None:
        raise InputError("give either a task or --resume; see safe-mujoco train --help")
    if seeds is not None:
        from safe_mujoco.training.experiments import run_experiment

        result = run_experiment(task, overrides, output_directory, seeds, tensorboard, trust_code)
        return print_verdict(result, as_json)
    from safe_mujoco.training.launch import train_with_overrides

    run = train_with_overrides(
        task, overrides, output_directory, tensorboard=tensorboard, trust_code=trust_code
    )
    return print_verdict(run.report, as_json)


def _resume_training(
    directory: Path, trust_code: bool, settings: dict[str, Any]
) -> "Report | Experiment | None":
    """Resume the run or the experiment in `directory`, and return its evaluation result."""
    from safe_mujoco.training.launch import resume
    from safe_mujoco.training.run_directory import EXPERIMENT_FILE

    if not (directory / EXPERIMENT_FILE).exists():
        return resume(directory, trust_code=trust_code, **settings).report
    from safe_mujoco.training.experiments import resume_experiment

    return resume_experiment(directory, trust_code, **settings)
