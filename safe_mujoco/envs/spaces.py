"""Conversion between an env's observations and actions and flat vectors. No torch."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np

from safe_mujoco.errors import InputError

KeyPath = list[str | int]


@dataclass(frozen=True)
class Spaces:
    """An observation layout and action bounds. The field names are keys in `policy.npz`."""

    observation: list[tuple[KeyPath, list[int]]]
    """The key path and the shape of each array in an observation."""
    low: list[Any]
    high: list[Any]
    """The env's actions at the normalized actions -1 and 1."""

    @classmethod
    def from_sizes(cls, observation_size: int, action_size: int, action_limit: float = 1.0) -> Self:
        """Return the spaces of flat observations, and of actions within `action_limit` of 0."""
        high = [action_limit] * action_size
        return cls([([], [observation_size])], [-limit for limit in high], high)

    @classmethod
    def from_env(cls, env: gym.Env) -> Self:
        """Return the spaces of `env`, whose action space must be a bounded `Box`."""
        space = env.action_space
        if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
            raise InputError(f"training needs a Box of actions with finite bounds, not {space}")
        leaves = list(_iterate_leaves(env.observation_space, []))
        return cls(leaves, space.low.tolist(), space.high.tolist())

    @property
    def observation_size(self) -> int:
        """The length of a flat observation."""
        return sum(math.prod(shape) for _, shape in self.observation)

    @property
    def action_size(self) -> int:
        """The length of a flat action."""
        return int(np.size(self.low))

    def flatten_observation(self, observation: Any) -> np.ndarray:
        """Return one of the env's observations, or a batch of them, as `[..., feature]`."""
        arrays = []
        for keys, shape in self.observation:
            try:
                values = np.asarray(functools.reduce(operator.getitem, keys, observation), float)
            except (KeyError, IndexError, TypeError, ValueError):
                raise InputError(f"the observation has no numbers at {keys or 'all'}") from None
            batch_shape = values.shape[: values.ndim - len(shape)]
            if values.shape != (*batch_shape, *shape):
                raise InputError(f"observation{keys or ''} has shape {values.shape}, not {shape}")
            arrays.append(values.reshape(*batch_shape, math.prod(shape)))
        return np.concatenate(arrays, axis=-1)

    def scale_action(self, normalized: np.ndarray) -> np.ndarray:
        """Return the env's action, within its bounds, for `normalized`, `[..., action]`."""
        low, high = self.bounds
        normalized = normalized.reshape(*normalized.shape[:-1], *low.shape)
        action = (low + high) / 2 + (high - low) / 2 * normalized
        return action.clip(low, high).astype(np.float32)

    def normalize_action(self, action: np.ndarray) -> np.ndarray:
        """Invert `scale_action`, for a flat action space."""
        low, high = self.bounds
        return (action - (low + high) / 2) / ((high - low) / 2)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """`low` and `high` in float32, rounded inwards so that they lie within a float64 `Box`."""
        exact = np.array([self.low, self.high], float)
        with np.errstate(over="ignore"):  # an infinite result is moved inwards too
            rounded = exact.astype(np.float32)
        is_outside = np.array([rounded[0] < exact[0], rounded[1] > exact[1]])
        return np.where(is_outside, np.nextafter(rounded, rounded[::-1]), rounded)


def _iterate_leaves(space: gym.Space, keys: KeyPath) -> Iterator[tuple[KeyPath, list[int]]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        children = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _iterate_leaves(child, [*keys, key])
    elif space.shape is None:
        raise InputError(f"training needs observations of a fixed shape, not {space}")
    else:
        yield keys, list(space.shape)
