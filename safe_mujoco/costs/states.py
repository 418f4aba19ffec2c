"""The values that costs keep from one control step to the next."""

from collections.abc import Callable, Sequence

import numpy as np

from safe_mujoco.costs.base import BoundCost
from safe_mujoco.costs.readings import Array


class CostStates:
    """The `Readings.state` of each cost that has a `state_size`. An episode starts with zeros.

    It references no model, so it outlives a `CostSet` and can be pickled.

    Args:
        to_array: Converts a NumPy array to the array type of the readings.
        batch_shape: The leading axes of the readings.
    """

    def __init__(
        self,
        to_array: Callable[[np.ndarray], Array] = np.asarray,
        batch_shape: tuple[int, ...] = (),
    ) -> None:
        self._to_array, self._batch_shape = to_array, batch_shape
        self._elements: dict[str, Sequence[str]] = {}
        self.arrays: dict[str, Array] = {}
        """By cost name, each `[*batch_shape, state_size, element]`."""

    def ensure_array(self, name: str, bound_cost: BoundCost) -> Array:
        """Return the state of cost `name`, and allocate it unless its elements are unchanged.

        An element of an earlier binding of the cost keeps its state.
        """
        elements, previous_elements = bound_cost.elements, self._elements.get(name, ())
        if elements != previous_elements:
            shape = (*self._batch_shape, bound_cost.state_size, len(elements))
            array = self._to_array(np.zeros(shape))
            for index, element in enumerate(previous_elements):
                if element in elements:
                    array[..., elements.index(element)] = self.arrays[name][..., index]
            self.arrays[name], self._elements[name] = array, elements
        return self.arrays[name]

    def clear_arrays(self) -> None:
        """Set every state to zero, in place."""
        for array in self.arrays.values():
            array[...] = 0
