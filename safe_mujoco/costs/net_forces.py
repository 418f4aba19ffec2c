"""The net contact force on a rigid link, computed from the forces between pairs of geoms."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from safe_mujoco.costs.base import Binding, Pair
from safe_mujoco.costs.readings import Array


class NetForce:
    """Sums the force vectors of the pairs that have the same key.

    `keys` has one entry per pair: a key for the force on each of its two geoms, or None to omit it.
    """

    def __init__(
        self,
        binding: Binding,
        pairs: Sequence[Pair],
        keys: Sequence[tuple[Hashable | None, Hashable | None]],
    ) -> None:
        terms: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)  # (column, sign)
        for pair, pair_keys in zip(pairs, keys, strict=True):
            column = binding.contacts[min(pair), max(pair)]
            for geom_id, key in zip(pair, pair_keys, strict=True):
                if key is not None:
                    terms[key].append((column, 1 if geom_id == max(pair) else -1))
        row_by_key = {key: row for row, key in enumerate(terms, start=1)}  # row 0 is an empty sum
        table = np.zeros((1 + len(terms), max(map(len, terms.values()), default=1), 2), int)
        for key, row in row_by_key.items():
            table[row, : len(terms[key])] = terms[key]
        self._columns = binding.to_array(table[..., 0])
        self._signs = binding.to_array(table[..., 1:].astype(float))
        pair_rows = np.array([[row_by_key.get(key, 0) for key in pair_keys] for pair_keys in keys])
        self._first_rows, self._second_rows = map(binding.to_array, pair_rows.T)

    def compute_magnitudes(self, contact_vector: Array) -> Array:
        """Return the larger net force magnitude of each pair's two keys, `[..., pair]`, in N."""
        net_force = (contact_vector[..., self._columns, :] * self._signs).sum(-2)
        magnitude = (net_force * net_force).sum(-1) ** 0.5
        return magnitude[..., self._first_rows].clip(min=magnitude[..., self._second_rows])
