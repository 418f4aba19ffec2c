"""The `safe-mujoco export` subcommand."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from safe_mujoco.cli.options import RunPath, TrustCodeFlag


def export_policy(
    run_path: RunPath,
    /,
    *,
    output_path: Annotated[Path | None, Parameter(name="--out")] = None,
    model_path: Annotated[Path | None, Parameter(name="--model")] = None,
    trust_code: TrustCodeFlag = False,
) -> None:
    """Export a run's policy as ONNX.

    Args:
        output_path: An .onnx file. By default, in the run directory.
        model_path: Also write the task's MuJoCo model to this .mjz file.
    """
    from safe_mujoco.training.run import load

    run = load(run_path, trust_code=trust_code)
    print(run.export(output_path or run.get_output_path("policy.onnx"), model_path))
