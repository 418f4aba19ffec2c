"""Replaying a fixed sequence of torch operations as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

from safe_mujoco.utils import distributed


class CudaGraphFunction[Result]:
    """Calls a function of tensors: directly on the CPU, and as a CUDA graph on a GPU.

    The function must keep its shapes, change state only in place, and never read a value back to
    the host. On a GPU each call overwrites the tensors that the previous one returned.

    Args:
        function: The function to call.
        device: Where its tensors are.
        generator: The random generator that it draws from, if any.
        uses_collectives: Whether it communicates; with several ranks it is then not captured.
        needs_grad: Whether it uses autograd. Inference mode saves a tenth of a small operation.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        device: torch.device,
        generator: torch.Generator | None = None,
        uses_collectives: bool = False,
        needs_grad: bool = False,
    ) -> None:
        is_distributed = uses_collectives and distributed.get_world_size() > 1
        self._is_direct = device.type != "cuda" or is_distributed
        self._grad_mode = torch.enable_grad if needs_grad else torch.no_grad
        if self._is_direct and not needs_grad:
            self._grad_mode = torch.inference_mode
        self._function, self._device, self._generator = function, device, generator
        self._inputs: list[Tensor] | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        """Return the function's result on `inputs`."""
        if self._is_direct:
            return self._call_function(*inputs)
        if self._inputs is None:
            # The first call is not captured: it creates optimizer state and library handles.
            self._inputs = [tensor.clone() for tensor in inputs]
            return self._call_function(*inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        if self._captured is None:
            self._captured = self._capture_graph(self._inputs)
        graph, result = self._captured
        graph.replay()
        return result

    def _call_function(self, *inputs: Tensor) -> Result:
        with self._grad_mode():
            return self._function(*inputs)

    def _capture_graph(self, inputs: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph = torch.cuda.CUDAGraph()
        if self._generator is not None:
            graph.register_generator_state(self._generator)
        with torch.cuda.device(self._device), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            result = self._call_function(*inputs)
        return graph, result
