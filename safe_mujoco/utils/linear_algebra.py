"""Linear algebra on many small vectors, in operations that a CUDA graph can capture."""

from collections.abc import Callable

import torch
from torch import Tensor


def compute_dot(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot product over the last axis; on a CPU, `sum` is 8x slower on a short axis."""
    return (first * second) @ first.new_ones(first.shape[-1])


def solve_conjugate_gradient(
    multiply: Callable[[Tensor], Tensor], targets: Tensor, iteration_count: int
) -> tuple[Tensor, Tensor]:
    """Solve `multiply(x) = targets` row by row, `[row, n]`; return `x` and `multiply(x)`."""
    solution, residual, direction = torch.zeros_like(targets), targets, targets
    squared_norm = residual.square().sum(1, keepdim=True)
    tiny = torch.finfo(targets.dtype).tiny
    for _ in range(iteration_count):
        product = multiply(direction)
        step_size = squared_norm / (direction * product).sum(1, keepdim=True).clamp(min=tiny)
        solution, residual = solution + step_size * direction, residual - step_size * product
        previous, squared_norm = squared_norm, residual.square().sum(1, keepdim=True)
        direction = residual + squared_norm / previous.clamp(min=tiny) * direction
    return solution, targets - residual
