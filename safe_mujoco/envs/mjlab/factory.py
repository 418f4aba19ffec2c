"""The task kind `mjlab`: one of its registered tasks, on its own Warp physics."""

import contextlib
import importlib
import sys
from typing import Any, override

import mujoco
import torch
from pydantic import PositiveFloat

from safe_mujoco.envs.factory import BatchedEnvFactory, MemoryFootprint
from safe_mujoco.envs.vec_env import MeasuredVecEnv
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.physics.devices import Device, choose_device
from safe_mujoco.utils.options import KindSettings


class MjlabSettings(KindSettings):
    """The `[task]` table of the kind `mjlab`."""

    id: str
    """A task in mjlab's registry."""
    group: str = "actor"
    """The observation group that the policy reads."""
    critic_group: str | None = None
    """The observation group that the critic reads. By default, that of the policy."""
    reach: PositiveFloat = 3.0
    """The action limit; mjlab's own actions are unbounded."""


class MjlabEnvFactory(BatchedEnvFactory):
    """Builds all envs on mjlab's physics, since its tasks cannot run in C MuJoCo."""

    can_record = False

    @override
    def build_model(self) -> mujoco.MjModel:
        return self._make_mjlab_env(1, torch.device("cpu"), 0).sim.mj_model

    @override
    def make_training_env(self, world_count: int, device: Device, seed: int) -> MeasuredVecEnv:
        env, task = self._make_mjlab_env(world_count, device.torch_device, seed), self.task
        from safe_mujoco.envs.mjlab.env import MjlabEnv

        return MjlabEnv(env, self.costs, task.group, task.reach, task.critic_group)

    @override
    def make_episode_env(self, world_count: int, seed: int = 0) -> MeasuredVecEnv:
        return self.make_training_env(world_count, choose_device(), seed)

    @override
    def get_control_period(self) -> float:
        return self._make_mjlab_env(1, torch.device("cpu"), 0).step_dt

    @override
    def estimate_memory_footprint(self, device: Device) -> MemoryFootprint:
        with contextlib.closing(self.make_training_env(1, device, 0)) as env:
            return MemoryFootprint(sum(env.observation_sizes.values()), 0)  # the rest is unknown

    def _make_mjlab_env(self, world_count: int, device: torch.device, seed: int) -> Any:
        with contextlib.redirect_stdout(sys.stderr):  # it prints tables as it starts
            try:
                envs, registry = map(
                    importlib.import_module, ("mjlab.envs", "mjlab.tasks.registry")
                )
            except ImportError:
                raise InputError("kind 'mjlab' needs mjlab; pip install mjlab") from None
            if self.task.id not in registry.list_tasks():
                raise make_unknown_name_error("mjlab task", self.task.id, registry.list_tasks())
            settings = registry.load_env_cfg(self.task.id)
            settings.scene.num_envs, settings.seed = world_count, seed
            return envs.ManagerBasedRlEnv(settings, device=str(device))
