"""The loss functions of the built-in algorithms. Each returns a scalar."""

from torch import Tensor
from torch.nn.functional import mse_loss

ACTION_BOUND_WEIGHT = 0.02


def compute_clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Return the negative of PPO's clipped objective (Schulman et al., 2017, equation 7).

    Args:
        ratios: Each action's probability under the new policy over that under the old, `[sample]`.
        advantages: `[sample]`.
        clip_range: The paper's epsilon.
    """
    # min(r A, clip(r, 1 - e, 1 + e) A) equals min(r A, A + e |A|), which has a cheaper gradient.
    objectives = ratios * advantages
    max_objectives = advantages.add(advantages.abs(), alpha=clip_range)
    return -objectives.where(objectives <= max_objectives, max_objectives).mean()


def compute_action_bound_loss(action_means: Tensor) -> Tensor:
    """Return a penalty on `action_means`, `[sample, action]`, that lie outside [-1, 1].

    Outside the bounds the noise is clipped away, so no policy gradient pulls a mean back. The unit
    is one standard deviation of the advantages.
    """
    squared_excess = mse_loss(action_means, action_means.detach().clamp(-1, 1), reduction="sum")
    return ACTION_BOUND_WEIGHT / len(action_means) * squared_excess
