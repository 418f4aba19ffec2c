"""The stochastic policy that is trained."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss


class GaussianActor(nn.Module):
    """A Gaussian policy whose standard deviation is scheduled instead of learned.

    Exploration noise has a cost, so under a budget a learned standard deviation collapses before
    the robot has learned to move.

    Args:
        network: Maps features, `[sample, feature]`, to mean actions, `[sample, action]`.
        action_std: The initial standard deviation. Actions span -1 to 1.
    """

    action_std: Tensor

    def __init__(self, network: nn.Module, action_std: float) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("action_std", torch.tensor(action_std))

    def forward(self, features: Tensor) -> Tensor:
        """Return the mean action, `[sample, action]`, for normalized observations."""
        return self.network(features)

    def compute_log_prob(self, action_means: Tensor, actions: Tensor) -> Tensor:
        """Return the log density of each action, `[sample]`, up to an additive constant."""
        squared_errors = mse_loss(action_means, actions, reduction="none")
        # On a CPU, a matrix-vector product sums a short axis 8x faster than `sum` does.
        return (
            squared_errors @ actions.new_full(actions.shape[-1:], -0.5) / self.action_std.square()
        )

    def compute_kl(self, old_action_means: Tensor, action_means: Tensor) -> Tensor:
        """Return the KL divergence between two policies, averaged over the samples."""
        return -self.compute_log_prob(action_means, old_action_means).mean()
