"""Random sampling for a batch of worlds, with optional per-world seeds."""

from collections.abc import Callable

import torch
from torch import Tensor


class BatchGenerator(torch.Generator):
    """A generator shared by all worlds except those whose index is in `world_generators`."""

    def __init__(self, device: torch.device) -> None:
        self.world_generators: dict[int, torch.Generator] = {}


def fill_random(
    values: Tensor, sampler: Callable[..., Tensor], generator: torch.Generator, *parameters: float
) -> Tensor:
    """Fill `values`, `[world, ...]`, with an in-place sampler such as `Tensor.uniform_`."""
    sampler(values, *parameters, generator=generator)
    if isinstance(generator, BatchGenerator):
        for world_index, world_generator in generator.world_generators.items():
            sampler(values[world_index], *parameters, generator=world_generator)
    return values
