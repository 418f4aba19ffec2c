"""The interface between an env and the code that trains or evaluates on it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.spaces import Spaces

if TYPE_CHECKING:
    from safe_mujoco.costs import Cost, CostSet

ACTOR_GROUP = "actor"
"""The observation group that the policy reads. Every env has it."""
CRITIC_GROUP = "critic"
"""The optional group that the critic reads in place of the actor's. It exists only in training."""

type Observations = Mapping[str, Tensor]
"""By observation group, each `[world, feature]`."""


class Step(NamedTuple):
    """The result of one control step, `[world]` unless stated. It is valid until the next step."""

    observations: Observations
    """Where an episode ended, the first of the next episode."""
    reward: Tensor
    cost: Tensor
    """`[world, cost]`, in the order of `VecEnv.budgets`."""
    terminated: Tensor
    truncated: Tensor
    final_observations: Observations
    """The observations after this step, before any reset."""
    failed: Tensor
    """Whether the physics failed. The episode then terminates with no reward and failure costs."""
    metrics: dict[str, Tensor]
    """Measures of task performance, such as a velocity error."""


class VecEnv(Protocol):
    """Worlds that take actions in [-1, 1], and reset as soon as an episode ends."""

    world_count: int
    spaces: Spaces
    """Of the actor's observations, and of the actions."""
    observation_sizes: dict[str, int]
    """By observation group."""
    episode_steps: int
    """The time limit, in control steps."""
    device: torch.device
    budgets: dict[str, Budget]

    def reset(self, stagger: bool = False) -> Observations:
        """Reset every world. `stagger` gives the first episodes random time limits."""
        ...

    def step(self, action: Tensor) -> Step:
        """Apply `action`, `[world, action]`, for one control step."""
        ...

    def handle_overflow(self) -> None:
        """Grow any physics buffer that overflowed, or raise. It may synchronize with the device."""
        ...

    def close(self) -> None:
        """Release the env's processes and other resources."""
        ...


class MeasuredVecEnv(VecEnv, Protocol):
    """A `VecEnv` that also exposes the measurement of each joint or contact."""

    costs: Mapping[str, "Cost"]
    cost_set: "CostSet"
    substep_dt: float
    """In s."""
    measurements: dict[str, Tensor]
    """Of each cost in the last step, `[world, substep, element]`."""
