"""The default network of the actor and of the critic."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn


class MLP(nn.Sequential):
    """A multilayer perceptron with orthogonal initial weights and zero initial biases.

    Args:
        sizes: The width of the input, of each hidden layer, and of the output.
        activation: It returns the module that follows each hidden layer.
        output_gain: The scale of the last layer's initial weights.
        generator: The source of the initial weights.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[[], nn.Module],
        output_gain: float,
        generator: torch.Generator,
    ) -> None:
        modules: list[nn.Module] = []
        for depth, (input_size, output_size) in enumerate(pairwise(sizes), start=2):
            layer = nn.Linear(input_size, output_size)
            nn.init.orthogonal_(layer.weight, output_gain if depth == len(sizes) else 1, generator)  # pyright: ignore[reportArgumentType]
            nn.init.zeros_(layer.bias)
            modules += [layer, activation()]
        super().__init__(*modules[:-1])

    @property
    def linear_layers(self) -> list[nn.Linear]:
        """The linear layers, from the input to the output."""
        return [module for module in self if isinstance(module, nn.Linear)]
