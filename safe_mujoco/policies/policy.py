"""The protocol of a deterministic policy, as evaluation, rendering and export use it."""

import copy
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.errors import InputError

if TYPE_CHECKING:
    from safe_mujoco.policies.onnx_export import GraphBuilder


class Policy(Protocol):
    """Maps an env's raw observations to its actions, and may keep state between calls."""

    spaces: Spaces
    state: dict[str, np.ndarray]
    """The arrays that one call passes to the next; empty after `reset`, and if it has none."""

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the action for one observation, or for a batch with one for each world."""
        ...

    def reset(self, world_mask: np.ndarray | None = None) -> None:
        """Clear the state of the worlds in `world_mask`, or of all, at the start of an episode."""
        ...

    def add_onnx_nodes(self, graph: "GraphBuilder", observation: str) -> str:
        """Add the policy to `graph`, and return the name of its action, normalized to [-1, 1]."""
        ...


def prepare_policy(policy: Policy, spaces: Spaces) -> Policy:
    """Return a copy of `policy` with cleared state; raise `InputError` unless it fits `spaces`."""
    actual, expected = ((s.observation_size, s.action_size) for s in (policy.spaces, spaces))
    if actual != expected:
        raise InputError(
            f"the policy's observation and action sizes are {actual}, but the task's are"
            f" {expected}; restore the run's own policy.npz and task"
        )
    policy = copy.copy(policy)
    policy.state = {}
    policy.reset()
    return policy
