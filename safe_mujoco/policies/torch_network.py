"""A user's actor network, which is a torch module."""

import copy
import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from safe_mujoco.errors import InputError
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS
from safe_mujoco.utils.state import restore_state
from safe_mujoco.utils.user_code import get_code_name, resolve_code

if TYPE_CHECKING:
    from safe_mujoco.policies.onnx_export import GraphBuilder

KEY_PREFIX = "network."
EXAMPLE_BATCH_SIZE = 3


def build_user_network(
    network_class: Callable[..., Any],
    input_size: int,
    output_size: int,
    hidden_sizes: Sequence[int],
) -> nn.Module:
    """Return `network_class(input_size, output_size, hidden_sizes)`, checked and in eval mode.

    Eval mode keeps the output a function of the input alone, which probability ratios require.
    """
    if isinstance(network_class, nn.Module):
        raise InputError(
            f"`network` must be a class, not an instance; pass {type(network_class).__name__}"
        )
    network_class, name = resolve_code(network_class), get_code_name(network_class)
    arguments = (input_size, output_size, tuple(hidden_sizes))
    try:
        inspect.signature(network_class).bind(*arguments)
    except TypeError:
        raise InputError(
            f"network = {name!r} must take the arguments (input_size, output_size, hidden_sizes)"
        ) from None
    network = network_class(*arguments)
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise InputError(f"network = {name!r} must be a torch.nn.Module with parameters")
    for batch_size in (EXAMPLE_BATCH_SIZE, 1):
        with torch.no_grad():
            outputs = network.eval()(torch.zeros(batch_size, input_size))
        shape, expected = tuple(getattr(outputs, "shape", ())), (batch_size, output_size)
        if shape != expected:
            raise InputError(
                f"network = {name!r} must return a tensor of shape {expected}, not {shape}"
            )
    return network


@torch.no_grad()
def check_restorable(network: nn.Module, other_instance: nn.Module, input_size: int) -> None:
    """Raise `InputError` unless the `state_dict` of `network` determines its outputs."""
    other_instance.load_state_dict(network.state_dict())
    instances = [copy.deepcopy(network), other_instance]
    for parameters in zip(*(each.parameters() for each in instances), strict=True):
        offset = 0.1 * torch.randn_like(parameters[0])  # a layer of zeros would hide a difference
        for parameter in parameters:
            parameter += offset
    inputs = torch.randn(EXAMPLE_BATCH_SIZE, input_size)
    if not torch.allclose(instances[0](inputs), instances[1](inputs), equal_nan=True):
        raise InputError(
            f"two instances of {type(network).__name__} with equal state_dict() give different"
            " outputs, so it cannot be saved; store each random tensor with register_buffer"
        )


@dataclass(eq=False)
class TorchNetwork:
    """An `InferenceNetwork` that builds its module, and so runs the user's code, on first use."""

    network_class: Callable[..., Any]
    hidden_sizes: Sequence[int]
    arrays: Mapping[str, np.ndarray]
    """The module's `state_dict`, with `KEY_PREFIX` before each key. Other keys are ignored."""
    input_size: int
    output_size: int

    @functools.cached_property
    def module(self) -> nn.Module:
        """The user's module on the CPU, with the stored weights."""
        with torch.random.fork_rng(devices=[]):
            module = build_user_network(
                self.network_class, self.input_size, self.output_size, self.hidden_sizes
            )
        weights = {key.removeprefix(KEY_PREFIX): array for key, array in self.get_arrays().items()}
        try:
            if weights.keys() != module.state_dict().keys():
                raise ValueError(f"their keys are {list(weights)}")
            restore_state(module, weights)
        except CORRUPT_FILE_ERRORS as error:
            raise InputError(
                f"the weights in policy.npz do not fit {get_code_name(self.network_class)!r}"
                f" ({error}); restore the class that was trained"
            ) from None
        return module

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the mean actions, `[..., action]`, for `features`, `[..., feature]`."""
        module = self.module
        with torch.no_grad():
            outputs = module(torch.from_numpy(features).reshape(-1, self.input_size))
        return outputs.numpy().reshape(*features.shape[:-1], self.output_size)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights, by their keys in `policy.npz`."""
        return {key: array for key, array in self.arrays.items() if key.startswith(KEY_PREFIX)}

    def add_onnx_nodes(self, graph: "GraphBuilder", features: str) -> str:
        """Add the network to `graph` with torch's exporter, and return the name of its output."""
        if importlib.util.find_spec("onnxscript") is None:
            raise InputError("exporting your own network needs ONNX Script; pip install onnxscript")
        example, name = torch.zeros(EXAMPLE_BATCH_SIZE, self.input_size), type(self.module).__name__
        dynamic_shapes = ({0: torch.export.Dim("batch")},)
        try:
            program = torch.onnx.export(
                self.module, (example,), dynamic_shapes=dynamic_shapes, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(
                f"torch cannot export {name} ({cause}); `forward` must not branch on tensor values"
            ) from None
        assert program is not None
        model = program.model_proto
        if model.graph.input[0].type.tensor_type.shape.dim[0].HasField("dim_value"):
            raise InputError(
                f"the export of {name} has a fixed batch size; in `forward`, use `x.shape[0]` or -1"
                " in place of `len(x)`"
            )
        return graph.add_model(model, features)
