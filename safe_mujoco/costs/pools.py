"""Contact pools, with which a few sensors detect whether any of many geom pairs is in contact."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np


class GeomGroup(NamedTuple):
    """The geoms that one side of a contact sensor matches: a geom, a body, or a body's subtree."""

    object_type: mujoco.mjtObj
    id: int


class ContactPool(NamedTuple):
    """The contacts between two groups. Its force is their maximum, so forces do not cancel."""

    first: GeomGroup
    second: GeomGroup


def build_pools(
    model: mujoco.MjModel, pairs: Sequence[tuple[int, int]], collision_mask: np.ndarray
) -> list[ContactPool]:
    """Return a greedy set cover of `pairs` by pools that contain no other pair that can collide.

    `collision_mask`, shaped `[geom, geom]`, marks the pairs that can collide.
    """
    is_uncovered = np.zeros_like(collision_mask)
    is_uncovered[tuple(np.transpose(pairs))] = True
    is_uncovered |= is_uncovered.T
    groups, membership = _list_geom_groups(model, collision_mask.max(0))
    is_valid_pool = membership @ (collision_mask & ~is_uncovered) @ membership.T == 0
    pools = []
    while is_uncovered.any():
        pair_counts = is_valid_pool * (membership @ is_uncovered @ membership.T)
        first, second = np.unravel_index(pair_counts.argmax(), pair_counts.shape)
        pools.append(ContactPool(groups[first], groups[second]))
        is_covered = np.outer(membership[first], membership[second]) > 0
        is_uncovered &= ~(is_covered | is_covered.T)
    return pools


def _list_geom_groups(
    model: mujoco.MjModel, is_collidable: np.ndarray
) -> tuple[list[GeomGroup], np.ndarray]:
    """Return one group per distinct set of collidable geoms, and a 0/1 matrix `[group, geom]`."""
    body_mask = np.arange(model.nbody)[:, None] == model.geom_bodyid
    subtree_mask = body_mask.copy()
    for body_id in range(model.nbody - 1, 0, -1):
        subtree_mask[model.body_parentid[body_id]] |= subtree_mask[body_id]
    masks = {
        mujoco.mjtObj.mjOBJ_GEOM: np.eye(model.ngeom, dtype=bool),
        mujoco.mjtObj.mjOBJ_BODY: body_mask,
        mujoco.mjtObj.mjOBJ_XBODY: subtree_mask,
    }
    groups = [
        GeomGroup(object_type, object_id)
        for object_type, mask in masks.items()
        for object_id in range(len(mask))
    ]
    membership, group_indices = np.unique(
        np.vstack([*masks.values()]) & is_collidable, axis=0, return_index=True
    )
    return [groups[index] for index in group_indices], membership.astype(np.float32)
