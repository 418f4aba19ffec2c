"""Regression of the critic on the returns of the latest rollouts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from safe_mujoco.algorithms.optimization import (
    compile_gradient_step,
    get_learning_rate,
    make_adam,
)
from safe_mujoco.networks.critic import Critic
from safe_mujoco.utils.distributed import get_world_size

BUFFER_SAMPLES = 32_768  # a critic overfits the few trajectories of one small rollout
MAX_BUFFER_ROLLOUTS = 8


class CriticFitter:
    """Keeps the latest rollouts in a ring buffer, and fits `critic` to them.

    Args:
        critic: The network to fit.
        features: The storage of its inputs in a rollout, `[sample, feature]`.
        returns: The storage of its targets in a rollout, `[sample, 1 + constraint]`.
        learning_rate: The initial learning rate.
        minibatch_size: The samples of one gradient step.
    """

    def __init__(
        self,
        critic: Critic,
        features: Tensor,
        returns: Tensor,
        learning_rate: float,
        minibatch_size: int,
    ) -> None:
        self._critic, self._learning_rate = critic, learning_rate
        self._new_features, self._new_returns = features, returns
        capacity = BUFFER_SAMPLES // (len(features) * get_world_size())
        capacity = min(max(capacity, 1), MAX_BUFFER_ROLLOUTS)
        self._features = features.new_zeros(capacity, *features.shape)
        self._returns = returns.new_zeros(capacity, *returns.shape)
        self._rollout_count = np.zeros((), int)
        self._inputs = self._features.flatten(0, 1)
        self._targets = torch.zeros_like(self._returns.flatten(0, 1))
        self.optimizer = make_adam(critic, learning_rate)
        self._optimize_minibatch = compile_gradient_step(
            self.optimizer, self._compute_loss, minibatch_size, is_traceable=True
        )

    def add_rollout(self) -> int:
        """Replace the oldest rollout by the latest, and return the number of buffered samples."""
        capacity, sample_count = self._features.shape[:2]
        slot = int(self._rollout_count) % capacity
        self._features[slot], self._returns[slot] = self._new_features, self._new_returns
        self._rollout_count += 1
        return min(int(self._rollout_count), capacity) * sample_count

    def fit_critic(self, minibatches: Tensor, step_size_scale: float) -> None:
        """Take a gradient step for each row of `minibatches`, which index the buffered samples."""
        get_learning_rate(self.optimizer).fill_(step_size_scale * self._learning_rate)
        self._targets.copy_(self._critic.return_normalizer(self._returns.flatten(0, 1)))
        for indices in minibatches:
            self._optimize_minibatch(indices)

    def get_buffer_state(self) -> dict[str, Any]:
        """Return the buffer's values that a checkpoint stores, by their keys."""
        return {
            "features": self._features,
            "returns": self._returns,
            "rollout_count": self._rollout_count,
        }

    def _compute_loss(self, indices: Tensor) -> Tensor:
        predictions = self._critic.network(self._inputs.index_select(0, indices))
        return mse_loss(predictions, self._targets.index_select(0, indices))
