"""Hooks that intercept the physics substeps of an `MjData`.

The first `register_hook` call patches `mujoco.mj_step` and `mujoco.mj_step2` for the whole process.
The patched functions dispatch to the hook of their `data` argument, and otherwise call the
original. Hooks are keyed by `id(data)`, so envs in different threads are isolated.
"""

import functools
import threading
from collections.abc import Callable

import mujoco

StepFunction = Callable[..., None]
"""A function with the signature of `mj_step`: `(model, data)` or `(model, data, nstep)`."""
StepHook = Callable[[StepFunction, mujoco.MjModel, mujoco.MjData, int], None]
"""A callback `(step_function, model, data, nstep)` that runs `nstep` substeps, one per call."""


class _ThreadState(threading.local):
    default_hook: StepHook | None = None


_hooks: dict[int, StepHook] = {}
_thread_state = _ThreadState()
_patch_lock = threading.Lock()
_is_patched = False


def register_hook(data: mujoco.MjData, hook: StepHook) -> StepHook | None:
    """Route the substeps of `data` through `hook`; return the previous hook for `restore_hook`."""
    if not _is_patched:
        _patch_step_functions()
    previous_hook = _hooks.get(id(data))
    _hooks[id(data)] = hook if previous_hook is None else _compose_hooks(previous_hook, hook)
    return previous_hook


def restore_hook(data: mujoco.MjData, previous_hook: StepHook | None) -> None:
    """Undo the `register_hook` call on `data` that returned `previous_hook`."""
    if previous_hook is None:
        del _hooks[id(data)]
    else:
        _hooks[id(data)] = previous_hook


def set_default_hook(hook: StepHook | None) -> StepHook | None:
    """Set this thread's `hook` for every `MjData` without one; return the previous default."""
    previous_hook, _thread_state.default_hook = _thread_state.default_hook, hook
    return previous_hook


def _compose_hooks(outer_hook: StepHook, inner_hook: StepHook) -> StepHook:
    def run_substeps(
        step_function: StepFunction, model: mujoco.MjModel, data: mujoco.MjData, nstep: int
    ) -> None:
        run_inner_hook = functools.wraps(step_function)(
            lambda model, data: inner_hook(step_function, model, data, 1)
        )
        outer_hook(run_inner_hook, model, data, nstep)

    return run_substeps


def _patch_step_functions() -> None:
    global _is_patched
    with _patch_lock:
        if not _is_patched:
            for name in ("mj_step", "mj_step2"):
                setattr(mujoco, name, _wrap_step_function(getattr(mujoco, name)))
            _is_patched = True


def _wrap_step_function(step_function: StepFunction) -> StepFunction:
    # The parameter names are MuJoCo's, since callers may pass them as keywords.
    @functools.wraps(step_function)
    def dispatch_step(m: mujoco.MjModel, d: mujoco.MjData, nstep: int = 1) -> None:
        if (hook := _hooks.get(id(d)) or _thread_state.default_hook) is not None:
            hook(step_function, m, d, nstep)
        elif nstep == 1:
            step_function(m, d)
        else:
            step_function(m, d, nstep)

    return dispatch_step
