"""The default actor network in NumPy, so that worker processes need no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from safe_mujoco.policies.onnx_export import GraphBuilder


@dataclass(frozen=True, eq=False)
class NumpyMLP:
    """An `InferenceNetwork` with ELU activations."""

    layers: list[np.ndarray]
    """Each layer's weights, `[input, output]`, with its biases as one more row."""

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], input_size: int, output_size: int
    ) -> Self:
        """Invert `get_arrays`. Raise `ValueError` unless the layers are finite and fit together."""
        layer_count = sum(name.startswith("layer") for name in arrays)
        layers = [arrays[f"layer{index}"] for index in range(layer_count)]
        sizes = [input_size, *(layer.shape[-1] for layer in layers[:-1]), output_size]
        shapes = [(rows + 1, columns) for rows, columns in pairwise(sizes)]
        is_finite = all(layer.dtype.kind == "f" and np.isfinite(layer).all() for layer in layers)
        if [layer.shape for layer in layers] != shapes or not is_finite:
            raise ValueError(f"the layers must be finite, with shapes {shapes}")
        return cls(layers)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the mean actions, `[..., action]`, for `features`, `[..., feature]`."""
        values = features
        for depth, layer in enumerate(self.layers):
            if depth:  # ELU
                values = np.maximum(values, np.expm1(np.minimum(values, 0)))
            values = np.einsum("...i,io->...o", values, layer[:-1]) + layer[-1]
        return values

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights, by their keys in `policy.npz`."""
        return {f"layer{index}": layer for index, layer in enumerate(self.layers)}

    def add_onnx_nodes(self, graph: "GraphBuilder", features: str) -> str:
        """Add the network to `graph`, and return the name of its output."""
        values = features
        for depth, layer in enumerate(self.layers):
            values = graph.add_node("Elu", values) if depth else values
            values = graph.add_node("Gemm", values, layer[:-1], layer[-1])
        return values
