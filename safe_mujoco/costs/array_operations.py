"""Operations for which NumPy and torch have different APIs."""

import sys
from typing import Any

import numpy as np

from safe_mujoco.costs.base import Binding
from safe_mujoco.costs.readings import Array


def get_array_library(values: Array) -> Any:
    """Return the module of `values`, `numpy` or `torch`, without importing torch."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def compute_max(values: Array) -> Array:
    """Return the maximum over the last axis of a NumPy array or a torch tensor."""
    return values.max(-1) if isinstance(values, np.ndarray) else values.amax(-1)


def concatenate_arrays(arrays: list[Array]) -> Array:
    """Concatenate NumPy arrays, or torch tensors, along the last axis."""
    if len(arrays) == 1:
        return arrays[0]
    return get_array_library(arrays[0]).concatenate(arrays, -1)


def repeat_for_substeps(values: Array, substep_count: int) -> Array:
    """Repeat `values`, `[..., element]`, to `[..., substep, element]`."""
    return get_array_library(values).tile(values[..., None, :], (substep_count, 1))


class CrossProduct:
    """The cross product over the last axis."""

    def __init__(self, binding: Binding) -> None:
        self._next_axes = binding.make_index([1, 2, 0])
        self._previous_axes = binding.make_index([2, 0, 1])

    def __call__(self, left: Array, right: Array) -> Array:
        """Return `left` x `right`, with broadcasting."""
        return (
            left[..., self._next_axes] * right[..., self._previous_axes]
            - left[..., self._previous_axes] * right[..., self._next_axes]
        )
