"""Gradient steps that work across ranks and inside CUDA graphs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from safe_mujoco.utils import distributed
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction
from safe_mujoco.utils.tracing import trace_function


def make_adam(module: nn.Module, learning_rate: float) -> torch.optim.Adam:
    """Return Adam for `module`, with a tensor learning rate that a CUDA graph sees change."""
    parameters = list(module.parameters())
    rate = parameters[0].new_tensor(learning_rate)
    return torch.optim.Adam(parameters, rate, fused=True, capturable=rate.is_cuda)


def get_learning_rate(optimizer: torch.optim.Optimizer) -> Tensor:
    """Return the learning rate of a result of `make_adam`, to read or to change in place."""
    return optimizer.param_groups[0]["lr"]


def take_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """Step `optimizer` on the gradient of `loss`, averaged over ranks and clipped to norm 1."""
    parameters = _list_trainable_parameters(optimizer)
    _apply_gradient(optimizer, _compute_gradient(loss, parameters), _attach_buffer(parameters))


def compile_gradient_step(
    optimizer: torch.optim.Optimizer,
    compute_loss: Callable[[Tensor], Tensor],
    minibatch_size: int,
    is_traceable: bool,
) -> Callable[[Tensor], None]:
    """Return a fast equivalent of `take_gradient_step(optimizer, compute_loss(indices))`.

    On a GPU it is a CUDA graph. On a CPU, the operations of the loss and of its gradient are traced
    once and then replayed, since autograd's overhead is a third of the time of a small network.

    Args:
        optimizer: A result of `make_adam`.
        compute_loss: Maps sample indices to a scalar. All else that it reads changes only in place.
        minibatch_size: The number of indices.
        is_traceable: Whether `compute_loss` is known never to branch on a tensor's value.
    """
    parameters = _list_trainable_parameters(optimizer)
    device = parameters[0].device

    def compute_gradient(indices: Tensor) -> Tensor:
        return _compute_gradient(compute_loss(indices), parameters)

    function = compute_gradient
    if is_traceable and device.type == "cpu":
        function = trace_function(compute_gradient, torch.zeros(minibatch_size, dtype=torch.long))

    buffer = _attach_buffer(parameters)
    first_view = parameters[0].grad

    def take_step(indices: Tensor) -> None:
        nonlocal buffer, first_view
        if parameters[0].grad is not first_view:  # another gradient step has replaced the views
            buffer, first_view = _attach_buffer(parameters), parameters[0].grad
        _apply_gradient(optimizer, function(indices), buffer)

    return CudaGraphFunction(take_step, device, uses_collectives=True, needs_grad=True)


def _list_trainable_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]


def _compute_gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    return flatten_tensors(torch.autograd.grad(loss, parameters, materialize_grads=True))


def _attach_buffer(parameters: list[Tensor]) -> Tensor:
    """Return a new vector of which each parameter's `grad` is a view."""
    buffer = torch.zeros_like(flatten_tensors(parameters))
    for parameter, view in zip(parameters, unflatten_like(buffer, parameters), strict=True):
        parameter.grad = view
    return buffer


def _apply_gradient(optimizer: torch.optim.Optimizer, gradient: Tensor, buffer: Tensor) -> None:
    gradient = distributed.all_reduce_mean(gradient)
    torch.div(gradient, torch.linalg.vector_norm(gradient).clamp_(min=1), out=buffer)
    optimizer.step()


@torch.enable_grad()
def find_used_parameters(module: nn.Module, inputs: Tensor) -> list[Tensor]:
    """Return the trainable parameters of `module` that its output on `inputs` depends on."""
    parameters = [each for each in module.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(module(inputs).sum(), parameters, allow_unused=True)
    return [p for p, gradient in zip(parameters, gradients, strict=True) if gradient is not None]


def flatten_tensors(tensors: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    """Return the elements of `tensors` as one vector."""
    return torch.cat([tensor.flatten() for tensor in tensors])


def unflatten_like(vector: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """Return views of `vector` that have the shapes of `tensors`."""
    chunks = vector.split([tensor.numel() for tensor in tensors])
    return [chunk.view_as(tensor) for chunk, tensor in zip(chunks, tensors, strict=True)]


@torch.no_grad()
def copy_flat_values(vector: Tensor, tensors: list[Tensor]) -> None:
    """Invert `flatten_tensors` in place, since CUDA graphs hold the addresses of `tensors`."""
    for tensor, values in zip(tensors, unflatten_like(vector, tensors), strict=True):
        tensor.copy_(values)
