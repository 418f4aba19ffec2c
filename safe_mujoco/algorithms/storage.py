"""Storage for one rollout of every world."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from safe_mujoco.algorithms.constraints import ConstraintSet, ConstraintSignals
from safe_mujoco.envs.vec_env import ACTOR_GROUP, Observations, Step, VecEnv
from safe_mujoco.utils.threads import LearnerThreadPool


class Batch(NamedTuple):
    """A rollout flattened to `[sample, ...]`. The tensors are overwritten by the next rollout."""

    features: Tensor
    """The actor's normalized observations, `[sample, feature]`."""
    actions: Tensor
    """The sampled actions, before clipping, `[sample, action]`."""
    action_means: Tensor
    """The actor's outputs when it sampled them."""
    log_probs: Tensor
    """Of `actions`, `[sample]`."""
    advantages: Tensor
    """`[sample, 1 + constraint]`: of the reward, then of each cost divided by its budget.

    They are centered but not standardized.
    """

    def select_samples(self, indices: Tensor | slice) -> Self:
        """Return the batch of the samples at `indices`."""
        return self._make(values[indices] for values in self)


class RolloutStorage:
    """Tensors shaped `[step, world, ...]`, on the env's device, that are overwritten in place.

    Args:
        env: It gives the shapes.
        horizon: The steps of each world in one rollout.
        epoch_count: The passes over the rollout that `sample_minibatches` returns.
        minibatch_count: The minibatches in one pass.
        generator: The source of the minibatches.
        enforces_budgets: With False, `constraints` is empty.
    """

    def __init__(
        self,
        env: VecEnv,
        horizon: int,
        epoch_count: int,
        minibatch_count: int,
        generator: torch.Generator,
        enforces_budgets: bool,
    ) -> None:
        def allocate_buffer(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(horizon, env.world_count, *shape, dtype=dtype, device=env.device)

        self.horizon, self.sample_count = horizon, horizon * env.world_count
        self._epoch_count, self._generator = epoch_count, generator
        self._minibatch_count = min(minibatch_count, self.sample_count)
        self.minibatch_size = self.sample_count // self._minibatch_count
        self.thread_pool = LearnerThreadPool(env.device, self.minibatch_size)
        """For computations on the rollout."""
        self.observations, self.final_observations, self.features = (
            {group: allocate_buffer(size) for group, size in env.observation_sizes.items()}
            for _ in range(3)
        )
        self.actions, self.action_means = (
            allocate_buffer(env.spaces.action_size) for _ in range(2)
        )
        self.rewards, self.costs = allocate_buffer(), allocate_buffer(len(env.budgets))
        self.terminated, self.truncated, self.failed = (
            allocate_buffer(dtype=torch.bool) for _ in range(3)
        )
        self.signals = ConstraintSignals(env.budgets, horizon, env.world_count, env.device)
        self.constraints = ConstraintSet(self.signals.constraints if enforces_budgets else ())
        self.log_probs = allocate_buffer()
        self.advantages, self.returns = (
            allocate_buffer(1 + len(self.constraints)) for _ in range(2)
        )
        actor_data = (self.actions, self.action_means, self.log_probs, self.advantages)
        self.batch = Batch._make(
            values.flatten(0, 1) for values in (self.features[ACTOR_GROUP], *actor_data)
        )

    def store_action(
        self,
        index: int,
        observations: Observations,
        features: Mapping[str, Tensor],
        action_means: Tensor,
        actions: Tensor,
    ) -> None:
        """Store the inputs and outputs of the actor at step `index`."""
        for group, values in observations.items():
            self.observations[group][index] = values
            self.features[group][index] = features[group]
        self.action_means[index], self.actions[index] = action_means, actions

    def store_step(self, index: int, step: Step) -> None:
        """Store the env's result at step `index`."""
        for group, values in step.final_observations.items():
            self.final_observations[group][index] = values
        self.rewards[index], self.costs[index] = step.reward, step.cost
        self.terminated[index], self.truncated[index] = step.terminated, step.truncated
        self.failed[index] = step.failed

    def finish_rollout(self) -> None:
        """Compute `signals`. Call it after the last `store_step`."""
        self.signals.add_rollout(self.costs, self.terminated | self.truncated)

    def sample_minibatches(self, population_size: int | None = None) -> Tensor:
        """Return sample indices, `[gradient step, minibatch_size]`, for all epochs of an update.

        The indices are below `population_size`, which by default is the size of `batch`.
        """
        population_size = population_size or self.sample_count
        index_count = self._epoch_count * self._minibatch_count * self.minibatch_size
        permutations = [
            torch.randperm(population_size, generator=self._generator, device=self.rewards.device)
            for _ in range(math.ceil(index_count / population_size))
        ]
        return torch.cat(permutations)[:index_count].view(-1, self.minibatch_size)
