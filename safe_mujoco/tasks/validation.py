"""Checking the results of a task's hooks. Only types and shapes are read, never values."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from safe_mujoco.errors import InputError
from safe_mujoco.tasks.task import Outcome


def check_outcome(outcome: Any, world_count: int) -> None:
    """Raise `InputError` unless `outcome` is an `Outcome` of tensors shaped `[world]`."""
    if not isinstance(outcome, Outcome):
        raise InputError(f"`score` must return an sm.Outcome; got {type(outcome).__name__}")
    reward = outcome.reward
    tensors = {**(reward if isinstance(reward, Mapping) else {"reward": reward}), **outcome.metrics}
    if outcome.terminated is not None:
        tensors["terminated"] = outcome.terminated
    check_world_values("`score`'s", tensors, world_count)


def check_world_values(label: str, tensors: Mapping[str, Any], world_count: int) -> None:
    """Raise `InputError`, starting with `label`, unless each of `tensors` is shaped `[world]`."""
    for name, values in tensors.items():
        if not isinstance(values, Tensor) or values.shape != (world_count,):
            raise InputError(
                f"{label} {name!r} must be a tensor of shape ({world_count},), with one value"
                f" for each world; got {_describe_value(values)}"
            )


def check_senses(hook_name: str, senses: Any, world_count: int) -> None:
    """Raise `InputError` unless `senses` is a dict of tensors shaped `[world, ...]`."""
    if not isinstance(senses, Mapping):
        raise InputError(
            f"`{hook_name}` must return a dict of tensors; got {_describe_value(senses)}"
        )
    for name, values in senses.items():
        if not isinstance(values, Tensor) or values.shape[:1] != (world_count,):
            raise InputError(
                f"`{hook_name}` must give {name!r} as a tensor of shape ({world_count}, ...);"
                f" got {_describe_value(values)}"
            )


def _describe_value(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
