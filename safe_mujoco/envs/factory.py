"""The interface from a task file's `[task]` and `[costs]` tables to envs."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import mujoco
import numpy as np

from safe_mujoco.costs import Cost
from safe_mujoco.costs.budget import Budget
from safe_mujoco.costs.joints import JOINT_TRANSMISSIONS
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import get_joint_names

if TYPE_CHECKING:
    from safe_mujoco.envs.vec_env import MeasuredVecEnv, VecEnv
    from safe_mujoco.physics.devices import Device

MAX_BATCH_SIZE = 512


class MemoryFootprint(NamedTuple):
    """What one world adds to the memory of training."""

    observation_size: int
    """Of all observation groups together."""
    simulation_bytes: int


class EnvFactory(ABC):
    """Builds the envs of one task.

    Args:
        task: The settings of the `[task]` table.
        costs: The costs, by name.
        directory: The directory that paths in `task` are relative to.
    """

    can_record = True
    """Whether its episodes can be recorded as traces."""

    def __init__(self, task: Any, costs: Mapping[str, Cost], directory: Path) -> None:
        self.task, self.costs, self.directory = task, costs, directory

    def get_budgets(self) -> dict[str, Budget]:
        """Return the budgets of each cost, by its name."""
        return {name: cost.budgets for name, cost in self.costs.items()}

    @abstractmethod
    def build_model(self) -> mujoco.MjModel:
        """Return the model that the task simulates."""

    @abstractmethod
    def make_training_env(self, world_count: int, device: "Device", seed: int) -> "VecEnv":
        """Return an env whose worlds reset themselves."""

    @abstractmethod
    def get_control_period(self) -> float:
        """Return the time between actions, in s."""

    @abstractmethod
    def estimate_memory_footprint(self, device: "Device") -> MemoryFootprint:
        """Return the memory that one world needs on `device`."""

    def describe_interface(self, spaces: Spaces) -> dict[str, Any]:
        """Return the metadata that a program needs to run a policy without this package."""
        model = self.build_model()
        is_direct = np.isin(model.actuator_trntype, JOINT_TRANSMISSIONS).tolist()
        joint_names, joint_ids = get_joint_names(model), model.actuator_trnid[:, 0]
        sizes = {
            "/".join(map(str, keys)) or "observation": math.prod(shape)
            for keys, shape in spaces.observation
        }
        return {
            "control_period": self.get_control_period(),
            "observation": build_observation_layout(sizes),
            "joints": joint_names,
            "actuators": [model.actuator(index).name for index in range(len(is_direct))],
            "actuated_joints": [
                joint_names[joint] if has_joint else None
                for joint, has_joint in zip(joint_ids, is_direct, strict=True)
            ],
        }

    def export_model(self, path: Path) -> None:
        """Write the model, with all that the task adds to it, to the `.mjz` file `path`."""
        raise InputError("only a native task has a model to export; omit `model`")

    def save_files(self, run_directory: Path) -> dict[str, Any]:
        """Copy the task's files to `run_directory`; return the `[task]` values that name them."""
        return {}


class BatchedEnvFactory(EnvFactory):
    """A factory whose policies are evaluated on a batch of worlds, one episode in each."""

    @property
    def batch_size(self) -> int:
        """The maximum world count of an evaluation env."""
        return MAX_BATCH_SIZE

    @abstractmethod
    def make_episode_env(self, world_count: int, seed: int = 0) -> "MeasuredVecEnv":
        """Return an env for evaluation."""


def build_observation_layout(sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    """Return the `name`, `start` and `size` of each term of a flat observation."""
    starts = itertools.accumulate(sizes.values(), initial=0)
    return [
        {"name": name, "start": start, "size": size}
        for (name, size), start in zip(sizes.items(), starts, strict=False)
    ]
