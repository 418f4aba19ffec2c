"""The `safe-mujoco bench` subcommand."""

import json
from typing import Annotated

from safe_mujoco.cli.options import TASK_HELP, JsonFlag, PathFlags, TrainFlags, merge_overrides


def measure_throughput(
    task: Annotated[str, TASK_HELP],
    /,
    *,
    seconds: float = 20.0,
    as_json: JsonFlag = False,
    train_flags: TrainFlags = None,
    path_flags: PathFlags = None,
) -> None:
    """Measure training throughput, and compare it with that of the physics alone.

    Args:
        seconds: Training duration of each agent, in s.
    """
    from safe_mujoco.training.bench import format_benchmark, run_benchmark

    result = run_benchmark(task, merge_overrides(path_flags, train=train_flags), seconds)
    print(json.dumps(result) if as_json else format_benchmark(result))
