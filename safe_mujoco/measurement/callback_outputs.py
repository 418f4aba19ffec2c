"""Recording the outputs of `mjcb_control` and `mjcb_passive`, so that a replay never calls them.

A callback may keep state, such as an integral term or a random generator. Calling it a second time
would change both the replayed forces and the rest of the trajectory.
"""

import contextlib
import ctypes
from collections.abc import Generator
from typing import Any

import mujoco
import numpy as np

type CallbackOutputs = dict[str, list[list[np.ndarray]]]
"""By callback name, the values of its `_OUTPUT_FIELDS` after each call in one substep."""

_OUTPUT_FIELDS = {"control": ("ctrl", "qfrc_applied", "xfrc_applied"), "passive": ("qfrc_passive",)}
_CALLBACK_GETTERS = {name: getattr(mujoco, f"get_mjcb_{name}") for name in _OUTPUT_FIELDS}
_C_CALLBACK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

# Both are keyed by `id(data)`, so simulations in other threads are unaffected.
_active_recordings: dict[int, list[CallbackOutputs]] = {}
_active_replays: dict[int, CallbackOutputs] = {}


class _CallbackProxy:
    """Replaces a callback for the whole process, and forwards every call outside a replay."""

    def __init__(self, name: str, callback: Any) -> None:
        self._name, self._callback = name, callback

    def __call__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        if (replay := _active_replays.get(id(data))) is not None:
            calls = replay[self._name]
            values = calls.pop(0) if len(calls) > 1 else calls[0]
            for field, value in zip(_OUTPUT_FIELDS[self._name], values, strict=True):
                getattr(data, field)[:] = value
            return
        if hasattr(self._callback, "restype"):  # a ctypes function
            ctypes.cast(self._callback, _C_CALLBACK_TYPE)(model._address, data._address)
        else:
            self._callback(model, data)
        for outputs in _active_recordings.get(id(data), ()):
            outputs[self._name].append(_copy_outputs(self._name, data))


def has_callbacks() -> bool:
    """Return whether `mjcb_control` or `mjcb_passive` is set."""
    return any(get_callback() is not None for get_callback in _CALLBACK_GETTERS.values())


@contextlib.contextmanager
def record_callback_outputs(data: mujoco.MjData) -> Generator[CallbackOutputs]:
    """Yield the outputs of the callbacks on `data`, which are complete when the block exits."""
    for name, get_callback in _CALLBACK_GETTERS.items():
        if not isinstance(callback := get_callback(), _CallbackProxy | None):
            getattr(mujoco, f"set_mjcb_{name}")(_CallbackProxy(name, callback))
    outputs: CallbackOutputs = {name: [] for name in _OUTPUT_FIELDS}
    recordings = _active_recordings.setdefault(id(data), [])
    recordings.append(outputs)
    try:
        yield outputs
    finally:
        recordings.pop()
        if not recordings:
            del _active_recordings[id(data)]
    for name, calls in outputs.items():
        if not calls:  # `mj_step2` uses the callback's output from `mj_step1`
            calls.append(_copy_outputs(name, data))


@contextlib.contextmanager
def replay_callback_outputs(data: mujoco.MjData, outputs: CallbackOutputs) -> Generator[None]:
    """Write `outputs` to `data` instead of calling the callbacks; extra calls repeat the last."""
    _active_replays[id(data)] = outputs
    try:
        yield
    finally:
        del _active_replays[id(data)]


def _copy_outputs(name: str, data: mujoco.MjData) -> list[np.ndarray]:
    return [getattr(data, field).copy() for field in _OUTPUT_FIELDS[name]]
