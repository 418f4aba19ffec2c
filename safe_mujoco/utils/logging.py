"""The package's logger, `logging.getLogger("safe_mujoco")`."""

import functools
import logging
import os
import sys


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def is_main_process() -> bool:
    """Return whether this process is rank 0 under torchrun, or is not under torchrun."""
    return os.environ.get("RANK", "0") == "0"


@functools.cache
def get_logger() -> logging.Logger:
    """Return the logger. Unless the user has configured it, it writes `INFO` to stderr."""
    logger = logging.getLogger("safe_mujoco")
    logger.addFilter(lambda _: is_main_process())
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_StderrHandler())
        logger.propagate = False
    return logger


@functools.cache
def log_once(message: str) -> None:
    """Log `message` at `INFO`, unless this process has already done so."""
    get_logger().info(message)
