"""Running episodes of a Gymnasium env in worker processes. It does not import torch."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from safe_mujoco.evaluation.env_stepper import EnvStepper
from safe_mujoco.evaluation.episodes import Episode, Episodes
from safe_mujoco.utils.seeds import generate_episode_seeds
from safe_mujoco.utils.workers import Workers, get_core_count, split_evenly

BATCH_SIZE_PER_WORKER = 25  # episodes


class ParallelRunner:
    """An `EpisodeRunner` with one env instance per CPU core.

    An env whose randomness cannot be seeded produces the same random stream in every instance. If
    two instances return identical episodes in the first batch, only one instance is used, so that
    no duplicate is counted.

    Args:
        make_env: Returns a new env with costs.
        policy: Maps an observation to an action.
        seed: The seed from which the episode seeds are derived.
    """

    def __init__(
        self, make_env: Callable[[], gym.Env], policy: Callable[[Any], Any], seed: int
    ) -> None:
        self._make_stepper, self._seed = functools.partial(_make_stepper, make_env, policy), seed
        self._workers: Workers | None = None
        self._worker_count = self._active_worker_count = 0
        self.batch_size = BATCH_SIZE_PER_WORKER * get_core_count()

    def run_batch(self, indices: range) -> Episodes:
        """Run the episodes at `indices`. The first call starts the workers."""
        seeds = generate_episode_seeds(self._seed, indices)
        if self._workers is not None:
            return Episodes.concatenate_batches(self._run_shards(self._workers, seeds))
        self._worker_count = self._active_worker_count = min(get_core_count(), len(seeds))
        self._workers = workers = Workers([self._make_stepper] * self._worker_count)
        first_shard, *other_shards = shards = self._run_shards(workers, seeds)
        if any(_is_duplicate(first_shard.results, shard.results) for shard in other_shards):
            self._active_worker_count = 1
            shards = [first_shard, *self._run_shards(workers, seeds[len(first_shard.results) :])]
        return Episodes.concatenate_batches(shards)

    def close(self) -> None:
        """Stop the workers, if they were started."""
        if self._workers is not None:
            self._workers.close()

    def _run_shards(self, workers: Workers, seeds: list[int]) -> list[Episodes]:
        seed_shards = split_evenly(seeds, self._active_worker_count)
        empty_shards = [[]] * (self._worker_count - len(seed_shards))
        return workers.call_method("run_seeded_episodes", seed_shards + empty_shards)


def _is_duplicate(reference: list[Episode], episodes: list[Episode]) -> bool:
    """Return whether `episodes` equals a prefix of `reference`, fully or in non-constant costs."""
    prefix, costs = reference[: len(episodes)], [episode.costs for episode in episodes]
    has_variation = any(episode_costs != costs[0] for episode_costs in costs)
    return prefix == episodes or (has_variation and costs == [episode.costs for episode in prefix])


def _make_stepper(make_env: Callable[[], gym.Env], policy: Callable[[Any], Any]) -> EnvStepper:
    return EnvStepper(make_env(), policy, reseed_generators=True)
