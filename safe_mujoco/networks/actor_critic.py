"""All the networks of a training run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import ACTOR_GROUP, CRITIC_GROUP, Observations
from safe_mujoco.networks.actor import GaussianActor
from safe_mujoco.networks.critic import Critic
from safe_mujoco.networks.elu import ELU
from safe_mujoco.networks.mlp import MLP
from safe_mujoco.networks.normalizer import RunningNormalizer
from safe_mujoco.policies.actor_policy import FEATURE_LIMIT, ActorPolicy
from safe_mujoco.policies.numpy_mlp import NumpyMLP
from safe_mujoco.policies.torch_network import (
    KEY_PREFIX,
    TorchNetwork,
    build_user_network,
    check_restorable,
)
from safe_mujoco.utils.state import export_state, restore_state

PRETRAINED_BATCH_COUNT = 300  # rollouts; the weight of a loaded normalizer's moments


class ActorCritic(nn.Module):
    """The actor, the critic, and a normalizer for each observation group.

    Args:
        observation_sizes: The size of each observation group.
        action_size: The size of an action.
        constraint_count: The critic has an output for each constraint, after that of the reward.
        hidden_sizes: The widths of the actor's hidden layers.
        critic_hidden_sizes: The widths of the critic's hidden layers.
        action_std: The actor's initial standard deviation.
        seed: The seed of the initial weights.
        network_class: A user's module in place of the actor's `MLP`.
    """

    def __init__(
        self,
        observation_sizes: Mapping[str, int],
        action_size: int,
        constraint_count: int,
        hidden_sizes: Sequence[int],
        critic_hidden_sizes: Sequence[int],
        action_std: float,
        seed: int,
        network_class: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__()
        self._network_class, self._hidden_sizes = network_class, hidden_sizes
        self.has_default_actor = network_class is None
        self.critic_group = CRITIC_GROUP if CRITIC_GROUP in observation_sizes else ACTOR_GROUP
        """The observation group that the critic reads."""
        self.normalizers = {
            group: RunningNormalizer(size, window=math.inf, min_std=1e-2)
            for group, size in observation_sizes.items()
        }
        for group, normalizer in self.normalizers.items():
            self.add_module(f"{group}_normalizer", normalizer)
        input_size, generator = observation_sizes[ACTOR_GROUP], torch.Generator().manual_seed(seed)
        critic_input_size = observation_sizes[self.critic_group]
        with torch.random.fork_rng(devices=[]):  # modules draw from torch's global generator
            torch.default_generator.manual_seed(seed)
            if network_class is None:
                network = MLP((input_size, *hidden_sizes, action_size), ELU, 0.01, generator)
            else:
                arguments = (network_class, input_size, action_size, hidden_sizes)
                network = build_user_network(*arguments)
                check_restorable(network, build_user_network(*arguments), input_size)
            critic_sizes = (critic_input_size, *critic_hidden_sizes, 1 + constraint_count)
            self.actor = GaussianActor(network, action_std)
            self.critic = Critic(MLP(critic_sizes, partial(nn.ReLU, inplace=True), 0.0, generator))

    def compute_features(self, group: str, observations: Tensor) -> Tensor:
        """Return the observations of `group`, `[..., size]`, normalized and clipped."""
        return self.normalizers[group](observations).clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)

    def update_normalizers(self, observations: Observations) -> None:
        """Merge the moments of each group in a rollout's `observations`, `[step, world, size]`."""
        for group, values in observations.items():
            self.normalizers[group].update_moments(values.flatten(0, 1))

    def load_policy(self, policy: ActorPolicy) -> None:
        """Copy the weights and the normalizer of `policy`, which has the actor's architecture."""
        moments = {"mean": policy.mean, "std": policy.std}
        batch_count = np.array(PRETRAINED_BATCH_COUNT)
        restore_state(self.normalizers[ACTOR_GROUP], moments | {"batch_count": batch_count})
        if isinstance(policy.network, TorchNetwork):
            restore_state(self.actor.network, export_state(policy.network.module))
            return
        assert isinstance(self.actor.network, MLP) and isinstance(policy.network, NumpyMLP)
        layers = zip(self.actor.network.linear_layers, policy.network.layers, strict=True)
        for layer, values in layers:
            restore_state(layer, {"weight": values[:-1].T, "bias": values[-1]})

    def build_policy(self, spaces: Spaces) -> ActorPolicy:
        """Return a copy of the current actor as a deterministic policy for an env of `spaces`."""
        network, normalizer = self.actor.network, self.normalizers[ACTOR_GROUP]
        mean, std = torch.stack([normalizer.mean, normalizer.std]).cpu().numpy()
        if self._network_class is None:
            assert isinstance(network, MLP)
            layers = [torch.vstack([each.weight.T, each.bias]) for each in network.linear_layers]
            return ActorPolicy(spaces, mean, std, NumpyMLP([x.numpy(force=True) for x in layers]))
        arrays = {KEY_PREFIX + key: each.copy() for key, each in export_state(network).items()}
        sizes = (len(mean), spaces.action_size)
        return ActorPolicy(
            spaces, mean, std, TorchNetwork(self._network_class, self._hidden_sizes, arrays, *sizes)
        )

    def get_state(self) -> dict[str, Any]:
        """Return the values that a checkpoint stores, by their keys."""
        return {
            "actor": self.actor.network,
            "action_std": self.actor.action_std,
            "critic": self.critic.network,
            "return_normalizer": self.critic.return_normalizer.get_state(),
            "normalizers": {group: each.get_state() for group, each in self.normalizers.items()},
        }
