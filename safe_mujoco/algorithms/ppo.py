"""Proximal Policy Optimization (Schulman, Wolski, Dhariwal, Radford and Klimov, 2017)."""

from typing import Any, override

import torch
from torch import Tensor

from safe_mujoco.algorithms.base import Algorithm, UpdateContext
from safe_mujoco.algorithms.losses import compute_action_bound_loss, compute_clipped_surrogate_loss
from safe_mujoco.algorithms.optimization import compile_gradient_step, get_learning_rate, make_adam
from safe_mujoco.algorithms.settings import PPOSettings
from safe_mujoco.utils.distributed import all_reduce_mean

MIN_LEARNING_RATE, MAX_LEARNING_RATE = 1e-5, 3e-3  # unless `learning_rate` lies outside them


class PPO(Algorithm):
    """Maximizes the reward, and ignores the budgets."""

    Settings = PPOSettings
    reads_critic = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.optimizer = make_adam(self.actor, self.settings.learning_rate)
        self._advantages = torch.zeros_like(self.storage.batch.log_probs)
        self._optimize_minibatch = compile_gradient_step(
            self.optimizer,
            self._compute_loss,
            self.storage.minibatch_size,
            self.networks.has_default_actor,
        )

    @override
    def update_actor(self, context: UpdateContext) -> dict[str, Any]:
        return self.run_epochs(self.storage.batch.advantages[:, 0], context)

    @override
    def get_state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer}

    def run_epochs(self, advantages: Tensor, context: UpdateContext) -> dict[str, Any]:
        """Run PPO's epochs on centered `advantages`, `[sample]`, and return their metrics."""
        advantage_std = all_reduce_mean(advantages.square().mean()).sqrt().clamp(min=1e-8)
        self._advantages.copy_(advantages / advantage_std)
        minibatches = self.storage.sample_minibatches()
        for indices in minibatches:
            self._optimize_minibatch(indices)

        with torch.no_grad():
            batch = self.storage.batch.select_samples(minibatches[0])
            action_means = self.actor(batch.features)
            kl = all_reduce_mean(self.actor.compute_kl(batch.action_means, action_means))
        learning_rate = get_learning_rate(self.optimizer)
        metrics = {"kl": kl.item(), "learning_rate": learning_rate.item()}
        if self.settings.adaptive_learning_rate:
            target_kl, initial = (
                context.step_size_scale * self.settings.kl,
                self.settings.learning_rate,
            )
            learning_rate.mul_((target_kl / kl.clamp(min=1e-12)).sqrt().clamp(0.7, 1.3))
            learning_rate.clamp_(min(initial, MIN_LEARNING_RATE), max(initial, MAX_LEARNING_RATE))
        return metrics

    def _compute_loss(self, indices: Tensor) -> Tensor:
        batch = self.storage.batch
        features, actions, old_log_probs, advantages = (
            values.index_select(0, indices)
            for values in (batch.features, batch.actions, batch.log_probs, self._advantages)
        )
        action_means = self.actor(features)
        ratios = (self.actor.compute_log_prob(action_means, actions) - old_log_probs).exp()
        loss = compute_clipped_surrogate_loss(ratios, advantages, self.settings.clip_range)
        return loss + compute_action_bound_loss(action_means)
