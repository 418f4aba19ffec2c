"""A broad-phase filter that limits replays to substeps in which a pair may be in contact."""

from collections.abc import Collection

import mujoco
import numpy as np

from safe_mujoco.costs.base import Pair
from safe_mujoco.mjcf.names import find_moving_bodies

MAX_PAIRS = 1000  # above this, almost every substep would be selected anyway
# The distance of an RK4 stage from a substep's endpoints, relative to the substep's displacement.
MAX_DISPLACEMENT_RATIO = 2
MIN_CLEARANCE = 0.02  # m

_ONES = np.ones(3)


class ProximityFilter:
    """Tests the bounding spheres, or sphere and static plane, of `pairs` at substep endpoints."""

    def __init__(self, model: mujoco.MjModel, pairs: Collection[Pair]) -> None:
        geoms = np.array(list(pairs))
        is_plane = model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)
        has_moving_plane = (is_plane & find_moving_bodies(model)[model.geom_bodyid]).any()
        self._selects_all = len(geoms) > MAX_PAIRS or geoms.max() >= model.ngeom or has_moving_plane
        if self._selects_all:
            return
        geoms = np.where(is_plane[geoms[:, 1:]], geoms[:, ::-1], geoms)  # order planes first
        self._first_geoms, self._second_geoms = geoms.T
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        self._is_plane, self._normals = (
            is_plane[self._first_geoms],
            data.geom_xmat[self._first_geoms, 2::3],
        )
        margins = (model.geom_margin, model.geom_gap, model.pair_margin, model.pair_gap)
        margin = model.opt.o_margin + 2 * sum(values.max(initial=0) for values in margins)
        self._clearance = model.geom_rbound[geoms].sum(axis=1) + margin + MIN_CLEARANCE

    def select_substeps(self, geom_xpos: np.ndarray) -> np.ndarray:
        """Return a mask `[..., substep]` of the substeps in which any pair may be in contact.

        `geom_xpos` holds the positions at the substep endpoints, `[..., substep + 1, geom, 3]`.
        """
        if self._selects_all:
            return np.ones_like(geom_xpos[..., 1:, 0, 0], bool)
        offsets = geom_xpos.take(self._second_geoms, -2) - geom_xpos.take(self._first_geoms, -2)
        distances = np.where(
            self._is_plane, _compute_dot_product(offsets, self._normals), _compute_norm(offsets)
        )
        displacements = _compute_norm(offsets[..., 1:, :, :] - offsets[..., :-1, :, :])
        margin = MAX_DISPLACEMENT_RATIO * displacements.max(-2, keepdims=True)
        is_close = (distances < self._clearance + margin).any(-1)
        return is_close[..., 1:] | is_close[..., :-1]


def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second) @ _ONES


def _compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(_compute_dot_product(vectors, vectors))
