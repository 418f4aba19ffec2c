"""The value functions of the reward and of each constraint."""

import torch
from torch import Tensor, nn

from safe_mujoco.networks.mlp import MLP
from safe_mujoco.networks.normalizer import RunningNormalizer


class Critic(nn.Module):
    """Predicts returns through a `network` whose outputs are standardized (PopArt)."""

    def __init__(self, network: MLP) -> None:
        super().__init__()
        self.network = network
        output_size = network.linear_layers[-1].out_features
        self.return_normalizer = RunningNormalizer(output_size, window=20, min_std=1e-3)

    def forward(self, features: Tensor) -> Tensor:
        """Return the values, `[..., 1 + constraint]`, with that of the reward first."""
        return self.network(features) * self.return_normalizer.std + self.return_normalizer.mean

    @torch.no_grad()
    def rescale_outputs(self, returns: Tensor) -> None:
        """Update the moments from `returns`, `[sample, 1 + constraint]`; keep each prediction."""
        normalizer, layer = self.return_normalizer, self.network.linear_layers[-1]
        old_mean, old_std = normalizer.mean.clone(), normalizer.std.clone()
        normalizer.update_moments(returns)
        layer.weight.mul_((old_std / normalizer.std)[:, None])
        layer.bias.copy_(normalizer(layer.bias * old_std + old_mean))
