"""Logging metrics for TensorBoard."""

import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safe_mujoco.errors import InputError


def check_tensorboard_installed() -> None:
    """Raise `InputError` unless TensorBoard can be imported."""
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("TensorBoard is not installed; pip install tensorboard")


class TensorBoardLogger:
    """Logs to `directory`, and drops any points after `step_count` from an interrupted run."""

    def __init__(self, directory: Path, step_count: int) -> None:
        check_tensorboard_installed()
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(directory), purge_step=step_count + 1)

    def log_row(self, row: Mapping[str, Any]) -> None:
        """Log every number in a row of metrics."""
        for name, value in _iterate_scalars(row, ""):
            self._writer.add_scalar(name, value, row["steps"])

    def close(self) -> None:
        """Flush and close the event file."""
        self._writer.close()


def _iterate_scalars(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _iterate_scalars(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
