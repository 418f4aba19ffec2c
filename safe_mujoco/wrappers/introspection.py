"""Introspection of an env: its wrapper layers, nested attributes and `MjData`."""

import operator
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType

import gymnasium as gym
import mujoco

from safe_mujoco.errors import InputError

# The `MjData` of dm_control under Shimmy is at depth 4, and each dm_control wrapper adds 1.
MAX_ATTRIBUTE_DEPTH = 8
_SKIPPED_TYPES = (type, ModuleType, FunctionType, MethodType)


def iterate_attributes(root: object) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield `(path, value)` for the nested attributes of `root`, in breadth-first order.

    An attribute named `data` precedes its siblings.
    """
    visited_ids, queue = {id(root)}, deque[tuple[object, tuple[str, ...]]]([(root, ())])
    while queue:
        owner, path = queue.popleft()
        attributes = sorted(vars(owner).items(), key=lambda item: item[0].lstrip("_") != "data")
        for name, value in attributes:
            if id(value) in visited_ids:
                continue
            visited_ids.add(id(value))
            yield (*path, name), value
            # Inspect the type, not the instance: some suites' proxies resolve every attribute.
            value_type = type(value)
            is_traversable = value_type.__dictoffset__ and not issubclass(
                value_type, _SKIPPED_TYPES
            )
            if is_traversable and len(path) < MAX_ATTRIBUTE_DEPTH:
                queue.append((value, (*path, name)))


def find_data_paths(env: gym.Env) -> list[str]:
    """Return the dotted attribute paths from `env.unwrapped` to its `MjData` objects.

    The shortest path is first. Paths more than one attribute longer are omitted.
    """
    paths: list[tuple[str, ...]] = []
    for path, value in iterate_attributes(env.unwrapped):
        if paths and len(path) > len(paths[0]) + 1:
            break
        if issubclass(type(value), mujoco.MjData):
            paths.append(path)
    if not paths:
        raise InputError(
            f"env {env.unwrapped} has no mujoco.MjData attribute; store it in `self.data`"
        )
    return [".".join(path) for path in paths]


def find_data(env: gym.Env) -> mujoco.MjData:
    """Return the `MjData` with the shortest attribute path from `env.unwrapped`."""
    return operator.attrgetter(find_data_paths(env)[0])(env.unwrapped)


def iterate_layers(env: gym.Env) -> Iterator[gym.Env]:
    """Yield `env` and every env that it wraps, outermost first."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from iterate_layers(env.env)
