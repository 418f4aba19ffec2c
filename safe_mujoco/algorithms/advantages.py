"""Advantages and returns of the reward and of each constraint."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from safe_mujoco.algorithms.storage import RolloutStorage
from safe_mujoco.networks.actor_critic import ActorCritic
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction
from safe_mujoco.utils.distributed import all_reduce_mean

MIN_CRITIC_LAMBDA = 0.95  # returns that bootstrap more from the critic are slow to correct it


def compute_gae(td_errors: Tensor, discounts: Tensor, dones: Tensor, gae_lambda: float) -> Tensor:
    """Return generalized advantage estimates (Schulman et al., 2016), `[step, world, signal]`.

    Args:
        td_errors: Temporal-difference errors, `[step, world, signal]`.
        discounts: Of each step; they broadcast to `td_errors`.
        dones: Whether each step ended its episode, `[step, world]`.
        gae_lambda: The decay of later errors.
    """
    advantages, decays = td_errors.clone(), discounts * gae_lambda * ~dones[..., None]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step].addcmul_(decays[step], advantages[step + 1])
    return advantages


class AdvantageEstimator:
    """Fills the `advantages`, `returns` and `log_probs` of `storage`."""

    def __init__(
        self,
        storage: RolloutStorage,
        networks: ActorCritic,
        discount: float,
        gae_lambda: float,
    ) -> None:
        self._storage, self._networks = storage, networks
        self._discount, self._gae_lambda, device = discount, gae_lambda, storage.rewards.device
        self._indices = torch.tensor(storage.constraints.indices, device=device)
        self._scales = storage.rewards.new_tensor(storage.constraints.scales)
        self._min_weights = torch.zeros_like(self._scales)
        self._fill_storage = CudaGraphFunction(self._compute_targets, device, uses_collectives=True)

    def estimate_advantages(self, episode_costs: np.ndarray) -> None:
        """Process the latest rollout, whose expected totals are `episode_costs`, `[signal]`."""
        # Only an episode's first cost changes its chance. While most episodes have one, that
        # leaves few informative steps, so the later steps get the chance itself as their weight.
        chances = episode_costs.clip(max=1) * self._storage.signals.is_chance
        self._min_weights.copy_(torch.from_numpy(chances[self._storage.constraints.indices]))
        self._fill_storage()

    def center_critic(self) -> None:
        """Set a new critic to the constant whose mean TD error on the latest rollout is 0.

        Bootstrapping alone takes dozens of rollouts to reach the mean return of a trained policy.
        """
        rewards, discounts = self._compute_rewards_and_discounts()
        discounts = discounts * ~self._storage.terminated[..., None]
        reward, discount = (all_reduce_mean(each.mean((0, 1))) for each in (rewards, discounts))
        self._networks.critic.return_normalizer.mean.copy_(reward / (1 - discount))

    def _compute_rewards_and_discounts(self) -> tuple[Tensor, Tensor]:
        """Return the signals that the critic predicts, and their discounts, reward first."""
        signals = self._storage.signals
        costs, discounts = (
            each[..., self._indices] for each in (signals.values, signals.discounts)
        )
        rewards = torch.cat([self._storage.rewards[..., None], costs / self._scales], dim=-1)
        return rewards, pad(discounts, (1, 0), value=1).clamp(max=self._discount)

    def _compute_targets(self) -> None:
        storage, networks = self._storage, self._networks
        weights = storage.signals.weights[..., self._indices]
        group, critic = networks.critic_group, networks.critic
        # `final_observations` precede any reset, so a truncated episode bootstraps from its end.
        values, next_values = storage.thread_pool.run_jobs(
            lambda: critic(storage.features[group]),
            lambda: critic(networks.compute_features(group, storage.final_observations[group])),
        )
        rewards, discounts = self._compute_rewards_and_discounts()
        td_errors = rewards + discounts * next_values * ~storage.terminated[..., None] - values
        dones, critic_lambda = (
            storage.terminated | storage.truncated,
            max(self._gae_lambda, MIN_CRITIC_LAMBDA),
        )
        storage.returns.copy_(values + compute_gae(td_errors, discounts, dones, critic_lambda))
        advantages = compute_gae(td_errors, discounts, dones, self._gae_lambda)
        weights = pad(weights.clamp(min=self._min_weights), (1, 0), value=1)
        storage.advantages.copy_(weights * (advantages - all_reduce_mean(advantages.mean((0, 1)))))
        storage.log_probs.copy_(
            networks.actor.compute_log_prob(storage.action_means, storage.actions)
        )
        critic.rescale_outputs(storage.returns.flatten(0, 1))
