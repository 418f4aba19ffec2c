"""Contact forces and contact points read from `data.contact`."""

import functools
import math
import struct
from collections.abc import Mapping

import mujoco
import numpy as np

from safe_mujoco.costs.base import Pair
from safe_mujoco.costs.readings import CONTACT_POINT_COUNT

MAX_CACHED_LAYOUTS = 4096

type PairForces = dict[int, tuple[float, float, float]]
"""The net force in N that each pair's lower collider id exerts on its higher id, by column."""


class ContactReader:
    """Reads the contact forces of one `MjData`, in time proportional to `data.ncon`.

    Args:
        pairs: The output column of each pair of collider ids to measure.
        data: The simulation to read.
    """

    def __init__(self, pairs: Mapping[Pair, int], data: mujoco.MjData) -> None:
        self._pairs, self._data = pairs, data
        self._wrench = np.zeros(6)
        self._has_flex = data.model.nflex > 0
        # Creating a view dominates the run time, so views are cached by `ncon`. They stay valid
        # because the contacts are always stored at the start of the data's arena.
        self._get_views = functools.cache(lambda ncon: (data.contact.geom, data.contact.frame))
        self._find_measured_contacts = functools.lru_cache(MAX_CACHED_LAYOUTS)(self._parse_layout)

    def add_forces(self, model: mujoco.MjModel, forces: PairForces, weight: float = 1.0) -> None:
        """Add `weight` times each pair's current force, in the world frame, to `forces`."""
        data = self._data
        geoms, frames = self._get_views(data.ncon)
        colliders = get_collider_ids(model, data) if self._has_flex else geoms
        for contact_index, column, sign in self._find_measured_contacts(colliders.tobytes()):
            mujoco.mj_contactForce(model, data, contact_index, self._wrench)
            normal, tangent1, tangent2, *_ = self._wrench.tolist()
            nx, ny, nz, ux, uy, uz, vx, vy, vz = frames[contact_index].tolist()
            (x, y, z), scale = forces.get(column, (0.0, 0.0, 0.0)), sign * weight
            forces[column] = (
                x + scale * (normal * nx + tangent1 * ux + tangent2 * vx),
                y + scale * (normal * ny + tangent1 * uy + tangent2 * vy),
                z + scale * (normal * nz + tangent1 * uz + tangent2 * vz),
            )

    def read_points(self, model: mujoco.MjModel) -> np.ndarray:
        """Return the current contacts, `[pair, point, 3, 3]`, as in `Readings.contact_points`."""
        data, contacts = self._data, list[tuple[float, int, int, list[float]]]()
        geoms, frames = self._get_views(data.ncon)
        colliders = get_collider_ids(model, data) if self._has_flex else geoms
        for contact_index, column, _ in self._find_measured_contacts(colliders.tobytes()):
            mujoco.mj_contactForce(model, data, contact_index, self._wrench)
            force = self._wrench[:3].tolist()
            contacts.append((-math.hypot(*force), contact_index, column, force))
        points = np.zeros((len(self._pairs), CONTACT_POINT_COUNT, 3, 3))
        point_counts, positions = [0] * len(points), data.contact.pos
        for _, contact_index, column, force in sorted(contacts):
            if point_counts[column] < CONTACT_POINT_COUNT:
                point = force, positions[contact_index], frames[contact_index, :3]
                points[column, point_counts[column]] = point
                point_counts[column] += 1
        return points

    def _parse_layout(self, layout: bytes) -> list[tuple[int, int, int]]:
        """Return `(index, column, sign)` of each measured contact in `layout`, packed id pairs."""
        return [
            (contact_index, self._pairs[pair], 1 if first_id < second_id else -1)
            for contact_index, (first_id, second_id) in enumerate(struct.iter_unpack("ii", layout))
            if (pair := (min(first_id, second_id), max(first_id, second_id))) in self._pairs
        ]


def write_forces(forces: PairForces, magnitudes: np.ndarray, vectors: np.ndarray) -> None:
    """Write `forces` to `magnitudes`, `[pair]`, and to `vectors`, `[pair, 3]`, unless empty."""
    for column, force in forces.items():
        magnitudes[column] = math.hypot(*force)
        if len(vectors):
            vectors[column] = force


def get_collider_ids(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the collider ids in `data`, `[contact, 2]`: a geom id, or `ngeom` plus a flex id."""
    geoms = data.contact.geom
    return np.where(geoms < 0, data.contact.flex + model.ngeom, geoms).astype(np.int32)
