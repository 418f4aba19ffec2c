"""The exit statuses of `safe-mujoco`, and printing a verdict."""

import json
from enum import IntEnum
from typing import TYPE_CHECKING

from safe_mujoco.utils.logging import is_main_process

if TYPE_CHECKING:
    from safe_mujoco.evaluation.report import Report
    from safe_mujoco.training.experiments import Experiment


class ExitStatus(IntEnum):
    """The exit status of the process."""

    OK = 0
    SIMULATION_ERROR = 1
    INPUT_ERROR = 2
    NOT_PASSED = 3
    INTERRUPTED = 130


def print_verdict(result: "Report | Experiment | None", as_json: bool = False) -> ExitStatus:
    """Print `result` as text or JSON, and return the exit status for its verdict.

    Under torchrun, ranks other than 0 print nothing and return `OK`.
    """
    assert result is not None
    if not is_main_process():
        return ExitStatus.OK
    print(json.dumps(result.to_dict()) if as_json else result)
    return ExitStatus.OK if result.passed else ExitStatus.NOT_PASSED
