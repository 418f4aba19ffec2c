"""Running a policy's numbered episodes on the envs of an `EnvFactory`."""

import contextlib
from dataclasses import dataclass
from typing import cast

from safe_mujoco.envs.factory import BatchedEnvFactory, EnvFactory
from safe_mujoco.envs.gymnasium.factory import GymnasiumEnvFactory
from safe_mujoco.evaluation.episodes import Episodes
from safe_mujoco.evaluation.parallel import ParallelRunner
from safe_mujoco.evaluation.sequential import ClosableRunner
from safe_mujoco.policies.policy import Policy, prepare_policy
from safe_mujoco.utils.seeds import get_batch_seed


@dataclass
class BatchRunner:
    """An `EpisodeRunner` that builds a batched env for each batch of episodes."""

    factory: BatchedEnvFactory
    policy: Policy
    seed: int
    batch_size: int

    def run_batch(self, indices: range) -> Episodes:
        """Run the episodes `indices`, one in each world."""
        from safe_mujoco.evaluation.batch_stepper import run_batched_episodes  # it imports torch

        env = self.factory.make_episode_env(len(indices), get_batch_seed(self.seed, indices))
        with contextlib.closing(env):
            return run_batched_episodes(env, env.reset(), self.policy)

    def close(self) -> None:
        """Do nothing, since no env outlives its batch."""


def open_runner(factory: EnvFactory, policy: Policy, seed: int) -> ClosableRunner:
    """Return the runner of the episodes of `policy` and `seed`. The caller closes it."""
    if isinstance(factory, GymnasiumEnvFactory):
        policy = prepare_policy(policy, factory.spaces)
        return ParallelRunner(factory.get_env_constructor(), policy, seed)
    factory = cast(BatchedEnvFactory, factory)
    return BatchRunner(factory, policy, seed, factory.batch_size)


def collect_episodes(
    factory: EnvFactory, policy: Policy, episode_count: int, seed: int
) -> Episodes:
    """Run `episode_count` episodes of `policy` in as few batches as possible."""
    with contextlib.closing(open_runner(factory, policy, seed)) as runner:
        indices, size = range(episode_count), runner.batch_size
        batches = [indices[start : start + size] for start in indices[::size]]
        return Episodes.concatenate_batches([runner.run_batch(batch) for batch in batches])
