"""Refusing a training size that cannot fit in memory, before any of it is allocated."""

import os

import psutil
import torch

from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.envs.factory import EnvFactory
from safe_mujoco.errors import InputError
from safe_mujoco.physics.devices import Device
from safe_mujoco.utils import distributed

MAX_UNCHECKED_WORLDS, MAX_UNCHECKED_SAMPLES = 2**10, 2**16  # these fit without a probe
# Copies, at the peak of an update, of each observed value and each hidden activation of a sample.
OBSERVATION_COPIES, ACTIVATION_COPIES = 9, 3
USABLE_FRACTION = 0.8  # of the free memory


def check_memory(factory: EnvFactory, settings: TrainSettings, device: Device) -> None:
    """Raise `InputError`, with a world count that fits, if `settings` need too much memory."""
    assert settings.worlds is not None
    rank_count = distributed.get_world_size()
    world_count = settings.worlds // rank_count
    sample_count = world_count * settings.horizon
    if world_count <= MAX_UNCHECKED_WORLDS and sample_count <= MAX_UNCHECKED_SAMPLES:
        return
    world_bytes = estimate_world_bytes(factory, settings, device)
    free_bytes = get_free_bytes(device)
    if world_count * world_bytes > USABLE_FRACTION * free_bytes:
        max_worlds = int(USABLE_FRACTION * free_bytes / world_bytes)
        remedy = (
            f"--worlds {rank_count << max_worlds.bit_length() - 1}"
            if max_worlds
            else "a lower horizon"
        )
        raise InputError(
            f"[train] worlds = {settings.worlds} with horizon = {settings.horizon} needs about"
            f" {world_count * world_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB are free;"
            f" use {remedy}"
        )


def estimate_world_bytes(factory: EnvFactory, settings: TrainSettings, device: Device) -> int:
    """Return the peak bytes that one world adds to training."""
    observation_size, simulation_bytes = factory.estimate_memory_footprint(device)
    input_size = observation_size * settings.observation_history
    activation_count = max(sum(settings.hidden), sum(settings.critic_hidden))
    sample_bytes = 4 * (OBSERVATION_COPIES * input_size + ACTIVATION_COPIES * activation_count)
    return simulation_bytes + settings.horizon * sample_bytes


def get_free_bytes(device: Device) -> int:
    """Return the free memory of `device` that this rank may use."""
    if device.torch_device.type == "cuda":
        return torch.cuda.mem_get_info(device.torch_device)[0]
    return psutil.virtual_memory().available // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
