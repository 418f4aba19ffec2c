"""The `safe-mujoco sweep` subcommand."""

from typing import Annotated

from safe_mujoco.cli.options import (
    ONE_OR_MORE,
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
from safe_mujoco.cli.output import print_verdict


def sweep_budgets(
    task: Annotated[str, TASK_HELP],
    /,
    *,
    cost: str,
    budgets: Annotated[list[float], ONE_OR_MORE],
    seeds: Seeds = None,
    output_directory: OutputDirectory = None,
    tensorboard: TensorBoardFlag = False,
    trust_code: TrustCodeFlag = False,
    as_json: JsonFlag = False,
    train_flags: TrainFlags = None,
    eval_flags: EvalFlags = None,
    path_flags: PathFlags = None,
) -> None:
    """Train under several budgets for one cost, and plot reward against that cost.

    Args:
        cost: Name of the cost whose budget is swept.
        budgets: The budgets to train under.
    """
    from safe_mujoco.training.experiments import run_experiment

    overrides = merge_overrides(path_flags, train=train_flags, eval=eval_flags)
    result = run_experiment(
        task, overrides, output_directory, seeds, tensorboard, trust_code, cost, budgets
    )
    # An infeasible budget is a valid result of a sweep, so the exit status ignores the verdict.
    print_verdict(result, as_json)
