"""Selection of the physics back end and the torch device."""

import importlib.util
import os
import re
from collections.abc import Collection
from dataclasses import dataclass

import mujoco
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.costs import CostSet
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.physics.base import Physics

_WARP_INSTALL_HINT = 'install the extra with pip install ".[warp]" in the checkout'


@dataclass(frozen=True)
class Device:
    """A physics back end, and the torch device that holds its tensors."""

    name: str
    torch_device: torch.device
    uses_warp: bool

    def __str__(self) -> str:
        if self.torch_device.type == "cuda":
            return f"{self.name} (MuJoCo Warp on {torch.cuda.get_device_name(self.torch_device)})"
        if self.uses_warp:
            return f"{self.name} (MuJoCo Warp on its CPU device)"
        has_unused_gpu = _has_gpu() and not _has_warp()
        hint = f"; to use the GPU, {_WARP_INSTALL_HINT}" if has_unused_gpu else ""
        return f"{self.name} (C MuJoCo, {torch.get_num_threads()} threads{hint})"

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Copy `values` to the device. For MuJoCo Warp, floats are converted to float32."""
        tensor = torch.tensor(values, device=self.torch_device)
        return tensor.float() if self.uses_warp and tensor.is_floating_point() else tensor

    def make_physics(
        self,
        model: mujoco.MjModel,
        cost_set: CostSet,
        world_count: int,
        substep_count: int,
        derived_fields: Collection[str] = (),
    ) -> Physics:
        """Create a batch of worlds on this device.

        Args:
            model: The model. For C MuJoCo, it must come from `compile_with_contact_sensors`.
            cost_set: The costs whose readings are recorded.
            world_count: The number of worlds.
            substep_count: The number of physics steps per control step.
            derived_fields: The `MjData` fields to expose in `Physics.derived`.
        """
        if self.uses_warp:
            from safe_mujoco.physics.warp import WarpPhysics

            return WarpPhysics(
                model,
                cost_set,
                world_count,
                substep_count,
                derived_fields,
                self.torch_device,
                self.to_tensor,
            )
        from safe_mujoco.physics.cpu import CpuPhysics

        return CpuPhysics(
            model, cost_set, world_count, substep_count, derived_fields, torch.get_num_threads()
        )


CPU = Device("cpu", torch.device("cpu"), uses_warp=False)


def choose_device(name: str = "auto") -> Device:
    """Return the device for `name`: `auto`, `cpu`, `cuda`, `cuda:N` or `warp-cpu`.

    Under torchrun, `cuda` is the GPU of the local rank.

    Raises:
        InputError: If the device is unknown or unavailable.
    """
    if name == "auto":
        name = "cuda" if _has_gpu() and _has_warp() else "cpu"
    if name == "cpu":
        return CPU
    if cuda_match := re.fullmatch(r"cuda(?::(\d+))?", name):
        index = int(cuda_match[1] or os.environ.get("LOCAL_RANK", 0))
        gpu_count = torch.cuda.device_count()
        if index >= gpu_count:
            raise InputError(
                f"device {name!r} is absent: torch {torch.__version__} detects {gpu_count} CUDA"
                " GPUs; use --device cpu"
            )
        torch_device = torch.device("cuda", index)
        torch.cuda.set_device(torch_device)
    elif name == "warp-cpu":
        torch_device = torch.device("cpu")
    else:
        raise make_unknown_name_error("device", name, ["auto", "cpu", "cuda", "warp-cpu"])
    if not _has_warp():
        raise InputError(f"device {name!r} requires MuJoCo Warp; {_WARP_INSTALL_HINT}")
    return Device(name, torch_device, uses_warp=True)


def _has_gpu() -> bool:
    return torch.cuda.is_available()


def _has_warp() -> bool:
    return importlib.util.find_spec("mujoco_warp") is not None
