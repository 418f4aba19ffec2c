"""Gymnasium envs as a `VecEnv`, spread over every core."""

import collections
import functools
import statistics
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.gymnasium.shard import EnvShard
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import ACTOR_GROUP, Observations, Step
from safe_mujoco.utils.workers import Workers, get_core_count, split_evenly

LENGTH_WINDOW = 64  # truncated episodes whose mean length is the time limit


class GymnasiumVecEnv:
    """A `VecEnv` of `world_count` results of `make_env`, with one `EnvShard` on each core."""

    def __init__(
        self,
        make_env: Callable[[], gym.Env],
        spaces: Spaces,
        budgets: dict[str, Budget],
        episode_steps: int,
        world_count: int,
        seed: int,
    ) -> None:
        self.world_count, self.episode_steps = world_count, episode_steps
        self.spaces, self.budgets, self.device = spaces, budgets, torch.device("cpu")
        self.observation_sizes = {ACTOR_GROUP: spaces.observation_size}
        seeds = np.random.SeedSequence(seed).generate_state(world_count).tolist()
        shard_seeds = split_evenly(seeds, get_core_count())
        self._truncated_lengths = collections.deque[int](maxlen=LENGTH_WINDOW)
        self._shard_sizes = [len(each) for each in shard_seeds]
        self._workers = Workers(
            [functools.partial(EnvShard, make_env, each, episode_steps) for each in shard_seeds]
        )

    def reset(self, stagger: bool = False) -> Observations:
        """Reset every env. `stagger` gives the first episodes random time limits."""
        observations = self._workers.call_method("reset", [stagger] * len(self._shard_sizes))
        return {ACTOR_GROUP: torch.from_numpy(np.concatenate(observations))}

    def step(self, action: Tensor) -> Step:
        """Apply `action`, `[world, action]` in [-1, 1], for one step of every env."""
        actions = [chunk.numpy() for chunk in action.split(self._shard_sizes)]
        results = self._workers.call_method("step", actions)
        *arrays, truncated_lengths = map(np.concatenate, zip(*results, strict=True))
        if len(truncated_lengths):  # a wrapper may truncate before any declared time limit
            self._truncated_lengths.extend(truncated_lengths.tolist())
            self.episode_steps = round(statistics.fmean(self._truncated_lengths))
        observation, reward, cost, terminated, truncated, final, failed = map(
            torch.from_numpy, arrays
        )
        observations, final_observations = {ACTOR_GROUP: observation}, {ACTOR_GROUP: final}
        return Step(
            observations, reward, cost, terminated, truncated, final_observations, failed, {}
        )

    def handle_overflow(self) -> None:
        """Do nothing, since each env recovers in its own `reset`."""

    def close(self) -> None:
        """Close the envs, and stop the worker processes."""
        self._workers.close()
