"""The base class of every algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from safe_mujoco.algorithms.optimization import take_gradient_step
from safe_mujoco.algorithms.settings import AlgorithmSettings, ConstrainedSettings
from safe_mujoco.algorithms.storage import RolloutStorage
from safe_mujoco.envs.vec_env import VecEnv
from safe_mujoco.networks.actor_critic import ActorCritic


class UpdateContext(NamedTuple):
    """What the runner has estimated for one update. Arrays are `[constraint]`."""

    costs: np.ndarray
    """The expected episode costs of the current policy, each divided by its budget."""
    cost_targets: np.ndarray
    """The values that `costs` should reach; they follow from `aim`, `ease` and the checks."""
    episode_length: float
    """The expected length of an episode, in control steps."""
    step_size_scale: float
    """A factor for step sizes that decays from 1 to 0.15 over training."""


class Algorithm(ABC):
    """An update rule for the actor.

    The runner collects rollouts, computes advantages, fits the critic and schedules the noise.

    Args:
        env: The training env. The runner steps it.
        storage: The latest rollout; `storage.batch` is what an update reads.
        networks: The actor and the critic.
        settings: An instance of `Settings`.
    """

    Settings: ClassVar[type[AlgorithmSettings]] = ConstrainedSettings
    """Its fields are the algorithm's options in `[train]`. Subclass it to add options."""
    reads_critic: ClassVar[bool] = True
    """With False, the runner may fit the critic in another thread during `update_actor`."""

    def __init__(
        self, env: VecEnv, storage: RolloutStorage, networks: ActorCritic, settings: Any
    ) -> None:
        self.env, self.storage, self.networks, self.settings = env, storage, networks, settings
        self.actor = networks.actor

    @abstractmethod
    def update_actor(self, context: UpdateContext) -> dict[str, Any]:
        """Improve the actor on `storage.batch`, and return JSON values for `metrics.jsonl`."""

    def get_state(self) -> dict[str, Any]:
        """Return the values that a checkpoint stores and restores in place, by their keys.

        Each is a tensor, a NumPy array, a torch module, optimizer or generator, or a dict of those.
        """
        return {}

    def take_gradient_step(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        """Step `optimizer` on the gradient of `loss`, averaged over ranks and clipped to norm 1."""
        take_gradient_step(optimizer, loss)
