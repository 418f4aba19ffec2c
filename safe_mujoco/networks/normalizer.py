"""Standardization by running moments."""

import torch
from torch import Tensor, nn

from safe_mujoco.utils.distributed import all_reduce_mean


class RunningNormalizer(nn.Module):
    """Standardizes each column by its running mean and standard deviation.

    Args:
        size: The number of columns.
        window: About how many of the latest batches the moments cover; `math.inf` for all.
        min_std: The lower bound on each standard deviation.
    """

    mean: Tensor
    std: Tensor
    batch_count: Tensor

    def __init__(self, size: int, window: float, min_std: float) -> None:
        super().__init__()
        self._window, self._min_std = window, min_std
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self.register_buffer("batch_count", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        """Return `values`, `[..., size]`, less the mean and divided by the standard deviation."""
        return (values - self.mean).div_(self.std)

    def update_moments(self, batch: Tensor) -> None:
        """Merge the moments of `batch`, `[sample, size]`, over all ranks."""
        self.batch_count += 1
        weight = 1 / self.batch_count.clamp(max=self._window)
        batch_mean = all_reduce_mean(batch.mean(0))
        batch_variance = all_reduce_mean((batch - batch_mean).square().mean(0))
        shift = batch_mean - self.mean
        variance = torch.lerp(self.std.square(), batch_variance, weight)
        variance += weight * (1 - weight) * shift.square()
        self.mean += weight * shift
        self.std.copy_(variance.sqrt().clamp(min=self._min_std))

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint stores, by their keys."""
        return {"mean": self.mean, "std": self.std, "batch_count": self.batch_count}
