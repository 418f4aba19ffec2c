"""MuJoCo's process-wide callbacks, including the profiler clock (up to 25% of step time)."""

import contextlib
import ctypes
import threading
from collections.abc import Generator
from typing import Any

import mujoco

from safe_mujoco.errors import InputError

# The clock must be a C function, `double f(void)`, that needs no lock. This one returns a constant.
_CONSTANT_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))

_lock = threading.Lock()
_previous_clocks: list[Any] = []  # one per active context; the first is the user's clock


@contextlib.contextmanager
def disable_profiler() -> Generator[None]:
    """Disable MuJoCo's profiler in the whole process, so that `MjData.timer` is not updated.

    Simulation results are bitwise identical. The context also suspends a Python `mjcb_time`,
    which `mujoco.batch` does not support.
    """
    with _lock:
        _previous_clocks.append(mujoco.get_mjcb_time())
        mujoco.set_mjcb_time(_CONSTANT_CLOCK)
    try:
        yield
    finally:
        with _lock:
            mujoco.set_mjcb_time(_previous_clocks.pop())


def check_callbacks() -> None:
    """Raise `InputError` for a physics callback that `mujoco.batch` cannot call."""
    for name in (
        "act_bias",
        "act_dyn",
        "act_gain",
        "contactfilter",
        "control",
        "passive",
        "sensor",
    ):
        callback = getattr(mujoco, f"get_mjcb_{name}")()
        if callback is not None and not hasattr(callback, "restype"):  # not a ctypes function
            raise InputError(
                f"mjcb_{name} is a Python function, which native tasks cannot call;"
                f" clear it with mujoco.set_mjcb_{name}(None)"
            )
