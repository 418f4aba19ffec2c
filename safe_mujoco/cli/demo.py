"""The `safe-mujoco demo` subcommand."""

from safe_mujoco.cli.options import (
    EvalFlags,
    OutputDirectory,
    PathFlags,
    TrainFlags,
    merge_overrides,
)
from safe_mujoco.cli.output import ExitStatus, print_verdict


def run_demo(
    *,
    output_directory: OutputDirectory = None,
    train_flags: TrainFlags = None,
    eval_flags: EvalFlags = None,
    path_flags: PathFlags = None,
) -> ExitStatus:
    """Train and evaluate the quadruped, and render an early policy and the final policy."""
    from safe_mujoco.training.demo import train_and_render_demo

    overrides = merge_overrides(path_flags, train=train_flags, eval=eval_flags)
    return print_verdict(train_and_render_demo(overrides, output_directory).report)
