"""Collective operations over the ranks of `torchrun`. With one process they are the identity."""

import atexit
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_groups: dict[str, Any] = {}  # by device type; any other type uses torch's default group


def init_process_group() -> None:
    """Join the process group that `torchrun` describes, if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        _groups["cpu"] = dist.new_group(backend="gloo")
        atexit.register(_destroy_cpu_group)


def _destroy_cpu_group() -> None:
    """Stop Gloo's threads, which abort the process if they hold a message at shutdown.

    They end with their group's last reference, and torch keeps references to the default group.
    """
    group = _groups.pop("cpu", None)
    if group is not None and dist.is_initialized():
        dist.destroy_process_group(group)


def get_world_size() -> int:
    """Return the number of ranks."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Return the index of this process among the ranks."""
    return dist.get_rank() if get_world_size() > 1 else 0


def is_main_rank() -> bool:
    """Return whether this is the rank that writes files, logs and evaluates."""
    return get_rank() == 0


def all_reduce_mean(values: Tensor) -> Tensor:
    """Return the mean of `values` over the ranks, which all have equal sample counts."""
    if get_world_size() == 1:
        return values
    total = values.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=_groups.get(values.device.type))
    return total / get_world_size()


def all_gather(values: Tensor) -> Tensor:
    """Return every rank's `values`, concatenated along the first axis."""
    if get_world_size() == 1:
        return values
    tensors = [values.new_empty(values.shape) for _ in range(get_world_size())]
    dist.all_gather(tensors, values.contiguous(), _groups.get(values.device.type))
    return torch.cat(tensors)


def broadcast_object[Value](value: Value) -> Value:
    """Return the main rank's `value`."""
    objects = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(objects, group=_groups.get("cpu"), device=torch.device("cpu"))
    return objects[0]
