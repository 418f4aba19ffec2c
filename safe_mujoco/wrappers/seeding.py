"""Seeding the random generators of an env that ignores the `seed` argument of `reset`."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from safe_mujoco.wrappers.introspection import iterate_attributes, iterate_layers

type RandomGenerator = np.random.Generator | np.random.RandomState | random.Random

MAX_SEARCH_DEPTH = 3  # nested attributes of a layer, and nested containers
MAX_CONTAINER_ITEMS = 1000  # a longer container is assumed to be a dataset
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


def find_instance_generators(env: gym.Env) -> list[RandomGenerator]:
    """Return the random generators in the attributes of `env`'s layers, excluding spaces."""
    generators: dict[int, Any] = {}
    for layer in iterate_layers(env):
        for path, value in iterate_attributes(layer):
            if len(path) > MAX_SEARCH_DEPTH:
                break
            if not any("space" in name for name in path):
                generators |= {id(generator): generator for generator in _list_generators(value)}
    return list(generators.values())


@contextlib.contextmanager
def preserve_global_generators(env: gym.Env) -> Iterator[list[RandomGenerator]]:
    """Yield the global generators of NumPy, Python and `env`'s modules; restore them on exit."""
    candidates: list[Any] = [np.random.random.__self__, random.random.__self__]  # pyright: ignore
    for layer in iterate_layers(env):
        for method in (type(layer).reset, type(layer).step):
            candidates += _list_generators(list(getattr(method, "__globals__", {}).values()))
    generators = list({id(generator): generator for generator in candidates}.values())
    states = [_get_state(generator) for generator in generators]
    try:
        yield generators
    finally:
        for generator, state in zip(generators, states, strict=True):
            _set_state(generator, state)


def seed_generators(generators: Sequence[RandomGenerator], seed: int) -> None:
    """Reseed each of `generators` in place with an independent seed derived from `seed`."""
    derived_seeds = np.random.SeedSequence(seed).generate_state(len(generators)).tolist()
    for generator, derived_seed in zip(generators, derived_seeds, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(derived_seed).state
        else:
            generator.seed(derived_seed)


def _list_generators(value: Any, max_depth: int = MAX_SEARCH_DEPTH) -> list[RandomGenerator]:
    """Return `[value]` for a generator, or the generators nested in a list, tuple or dict."""
    if issubclass(type(value), _GENERATOR_TYPES):
        return [value]
    if not max_depth or not issubclass(type(value), list | tuple | dict):
        return []
    items = value.values() if isinstance(value, dict) else value
    return [
        generator
        for item in itertools.islice(items, MAX_CONTAINER_ITEMS)
        for generator in _list_generators(item, max_depth - 1)
    ]


def _get_state(generator: RandomGenerator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate()


def _set_state(generator: RandomGenerator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)
