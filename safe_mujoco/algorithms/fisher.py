"""Products with the Fisher matrix of a Gaussian policy."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import grad

from safe_mujoco.algorithms.optimization import flatten_tensors, unflatten_like


def make_fisher_product(
    action_means: Tensor, parameters: list[Tensor]
) -> Callable[[Tensor], Tensor]:
    """Return `v -> J^T J v / n`: the product with the Fisher matrix at a standard deviation of 1.

    Args:
        action_means: `[n, action]`, with its autograd graph. `J` is its Jacobian.
        parameters: The tensors that the flat vector `v` corresponds to.
    """
    # `J^T u` is linear in `u`, so its vector-Jacobian product is `J v`, on a graph built once.
    cotangent = torch.zeros_like(action_means, requires_grad=True)
    vjp = grad(action_means, parameters, cotangent, create_graph=True)

    def multiply_vector(vector: Tensor) -> Tensor:
        (jvp,) = grad(vjp, cotangent, unflatten_like(vector, parameters), retain_graph=True)
        products = grad(action_means, parameters, jvp, retain_graph=True)
        return flatten_tensors(products) / len(action_means)

    return multiply_vector
