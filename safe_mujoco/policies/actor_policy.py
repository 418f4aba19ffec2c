"""The deterministic policy of a trained actor, and its file `policy.npz`. No torch by default."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from pydantic import TypeAdapter

from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.errors import InputError
from safe_mujoco.policies.numpy_mlp import NumpyMLP
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS, read_arrays
from safe_mujoco.utils.files import atomic_write

if TYPE_CHECKING:
    from safe_mujoco.policies.onnx_export import GraphBuilder

FEATURE_LIMIT = 10.0  # standard deviations


class InferenceNetwork(Protocol):
    """The actor's network, with fixed weights."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the mean actions, `[..., action]`, for float32 `features`, `[..., feature]`."""
        ...

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights, by their keys in `policy.npz`."""
        ...

    def add_onnx_nodes(self, graph: "GraphBuilder", features: str) -> str:
        """Add the network to `graph`, and return the name of its output."""
        ...


type NetworkLoader = Callable[[Mapping[str, np.ndarray], int, int], InferenceNetwork]
"""Builds a network from the arrays of `policy.npz`, its input size and its output size."""


@dataclass(eq=False, repr=False)
class ActorPolicy:
    """A `Policy` that normalizes the latest observations, and applies a network to them."""

    spaces: Spaces
    mean: np.ndarray
    """Of each input, `[history length * observation size]`, with the oldest observation first."""
    std: np.ndarray
    network: InferenceNetwork
    state: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def history_size(self) -> int:
        """The number of inputs that come from earlier observations."""
        return len(self.mean) - self.spaces.observation_size

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the env's action, within its bounds, for one raw observation or a batch."""
        inputs = self.spaces.flatten_observation(observation)
        if np.isnan(inputs).any():
            raise InputError("the observation holds a NaN, so no action is safe; reset the env")
        if self.history_size:
            inputs = self._prepend_history(inputs)
        features = ((inputs - self.mean) / self.std).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        return self.spaces.scale_action(self.network(features.astype(np.float32)).clip(-1, 1))

    def reset(self, world_mask: np.ndarray | None = None) -> None:
        """Clear the history of the worlds in `world_mask`, `[world]`, or of all."""
        if world_mask is None or not self.state:
            self.state = {}
        else:
            is_reset = np.asarray(world_mask)[..., None]
            self.state = {"history": np.where(is_reset, 0, self.state["history"])}

    def add_onnx_nodes(self, graph: "GraphBuilder", observation: str) -> str:
        """Add the policy to `graph`, and return the name of its action, normalized to [-1, 1]."""
        inputs = observation
        if self.history_size:
            history = graph.add_input("history", self.history_size)
            inputs = graph.add_node("Concat", history, observation, axis=1)
            bounds = np.array([[self.spaces.observation_size], [len(self.mean)], [1]], np.int64)
            graph.add_output(
                "next_history", graph.add_node("Slice", inputs, *bounds), self.history_size
            )
        features = graph.add_node("Div", graph.add_node("Sub", inputs, self.mean), self.std)
        features = graph.add_node("Clip", features, -FEATURE_LIMIT, FEATURE_LIMIT)
        return graph.add_node("Clip", self.network.add_onnx_nodes(graph, features), -1.0, 1.0)

    def write_file(self, path: Path) -> None:
        """Write the policy to the `.npz` file `path`."""
        arrays: dict[str, Any] = self.network.get_arrays()
        spaces = json.dumps(asdict(self.spaces))
        with atomic_write(path) as temp_path:
            np.savez(temp_path, spaces=spaces, mean=self.mean, std=self.std, **arrays)

    @classmethod
    def from_file(cls, path: Path, load_network: NetworkLoader = NumpyMLP.from_arrays) -> Self:
        """Read the file that `write_file` wrote."""
        try:
            arrays = read_arrays(path)
            spaces = TypeAdapter(Spaces).validate_json(arrays["spaces"].item())
            mean, std = arrays["mean"], arrays["std"]
            history_length, remainder = divmod(len(mean), spaces.observation_size)
            if not (
                history_length
                and not remainder
                and mean.shape == std.shape == (len(mean),)
                and mean.dtype.kind == std.dtype.kind == "f"
                and all(np.isfinite(array).all() for array in (mean, std, spaces.bounds))
                and (std > 0).all()
            ):
                raise ValueError("the normalizer does not fit the spaces")
            return cls(spaces, mean, std, load_network(arrays, len(mean), spaces.action_size))
        except FileNotFoundError:
            raise InputError(
                f"{path} is missing: training stopped before its first update; train again"
            ) from None
        except CORRUPT_FILE_ERRORS:
            raise InputError(f"{path} is damaged; restore it from a copy, or train again") from None

    def _prepend_history(self, observation: np.ndarray) -> np.ndarray:
        shape = (*observation.shape[:-1], self.history_size)
        history = self.state.get("history", np.zeros(shape))
        if history.shape != shape:
            raise InputError(
                f"the policy holds a history for the batch shape {history.shape[:-1]}, but the"
                f" observation's is {shape[:-1]}; call policy.reset() before a new episode"
            )
        inputs = np.concatenate([history, observation], axis=-1)
        self.state = {"history": inputs[..., -self.history_size :]}
        return inputs
