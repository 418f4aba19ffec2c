"""The cost of feet that slide on the ground."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self, override

import mujoco
import numpy as np
from pydantic import model_validator

from safe_mujoco.costs.array_operations import CrossProduct, compute_max
from safe_mujoco.costs.base import Binding, BoundCost, Pair
from safe_mujoco.costs.collision import COLLISION_FILTER_FIELDS, Collision
from safe_mujoco.costs.limits import LimitCost, PerJoint, resolve_element_values
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import GeomSelector, Patterns, get_collider_names, get_display_geoms

MAX_PAIRS = 256


class FootSlip(LimitCost):
    """Costs 1 for a control step in which a foot slides faster than its limit under load.

    The measurement is the tangential speed of the foot's material point at a contact, relative to
    the other geom, so rolling is not slip. It is the maximum over a pair's `CONTACT_POINT_COUNT`
    strongest contacts that carry force, and 0 without any.
    """

    limit: PerJoint
    """The limit in m/s: one value, or one for each pattern of the feet's geom names."""
    geoms: Patterns | None = None
    """The geoms of the feet."""
    bodies: Patterns | None = None
    """The bodies whose geoms are feet, including the geoms of their jointless children."""
    against: Patterns | None = None
    """The geoms or bodies of the ground. By default, all outside the foot's kinematic tree."""

    @model_validator(mode="after")
    def _check_foot_options(self) -> Self:
        if self.geoms is None and self.bodies is None:
            raise ValueError('set `geoms` or `bodies` to select the feet, as in geoms="*foot"')
        return self

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model, names = binding.model, get_collider_names(binding.model)
        pairs = self._select_pairs(model)
        columns = binding.require_contact_points(pairs)
        compute_foot_velocity, compute_ground_velocity = (
            _bind_point_velocity(binding, model.geom_bodyid[geom_ids].astype(int))
            for geom_ids in np.transpose(pairs)
        )
        binding.model_fields.update(COLLISION_FILTER_FIELDS)
        if hasattr(model, "geom_surfacevel"):
            binding.model_fields.add("geom_surfacevel")

        def compute_slip_speed(readings: Readings) -> Array:
            points = readings.contact_points[..., columns, :, :, :]
            force, position, normal = points[..., 0, :], points[..., 1, :], points[..., 2, :]
            velocity = compute_foot_velocity(readings, position)
            velocity = velocity - compute_ground_velocity(readings, position)
            tangential = velocity - normal * (velocity * normal).sum(-1)[..., None]
            return compute_max((tangential * tangential).sum(-1) * (force != 0).any(-1)) ** 0.5

        bound_cost = self.build_bound_cost(
            binding,
            [f"{names[foot_id]} on {names[ground_id]}" for foot_id, ground_id in pairs],
            [get_display_geoms(model, foot_id) for foot_id, _ in pairs],
            compute_slip_speed,
            "m/s",
            resolve_element_values(self.limit, [names[foot_id] for foot_id, _ in pairs], "geom"),
        )
        return replace(bound_cost, pairs=pairs)

    def _select_pairs(self, model: mujoco.MjModel) -> list[Pair]:
        """Return each pair of a foot and a ground geom that can collide, with the foot first."""
        collision = Collision(geoms=self.geoms, bodies=self.bodies, against=self.against)
        pairs = collision.select_pairs(model)
        if self.against is None:
            root_ids = [*model.body_rootid[model.geom_bodyid], *range(-model.nflex, 0)]
            pairs = [(foot, ground) for foot, ground in pairs if root_ids[foot] != root_ids[ground]]
        paired_ids = {collider_id for pair in pairs for collider_id in pair}
        for pattern, ids in GeomSelector(model).select_monitored_geoms(self.geoms, self.bodies):
            if paired_ids.isdisjoint(ids):
                raise InputError(
                    f"{pattern!r} can collide only with its own kinematic tree, so its slip is"
                    " always 0; add a floor, or set `against`"
                )
        _check_velocities_known(model, sorted(paired_ids))
        if len(pairs) > MAX_PAIRS:
            raise InputError(
                f"the feet can touch the ground in {len(pairs)} pairs of geoms, and at most"
                f" {MAX_PAIRS} are supported; select fewer geoms with `geoms` or `against`"
            )
        return pairs


def _check_velocities_known(model: mujoco.MjModel, collider_ids: list[int]) -> None:
    """Raise `InputError` if the surface of a collider can move in a way that `cvel` omits."""
    for collider_id in collider_ids:
        if collider_id >= model.ngeom:
            reason = "is a flex"
        elif model.body_mocapid[model.body_rootid[model.geom_bodyid[collider_id]]] >= 0:
            reason = "is moved by a mocap body"
        elif hasattr(model, "geom_surfacevel") and model.geom_surfacevel[collider_id].any():
            reason = "has a nonzero `surfacevel`"
        else:
            continue
        raise InputError(
            f"{get_collider_names(model)[collider_id]!r} {reason}, so slip against it cannot be"
            ' measured; exclude it, as in against="floor"'
        )


def _bind_point_velocity(
    binding: Binding, body_ids: np.ndarray
) -> Callable[[Readings, Array], Array]:
    """Return a function from world positions, `[..., body, point, 3]`, to the bodies' velocity."""
    if not binding.model.body_weldid[body_ids].any():
        return lambda readings, position: 0.0
    body_index = binding.to_array(body_ids)
    root_index = binding.to_array(binding.model.body_rootid[body_ids].astype(int))
    cross_product = CrossProduct(binding)
    binding.fields.update(["cvel", "subtree_com"])

    def compute_velocity(readings: Readings, position: Array) -> Array:
        twist = readings.cvel[..., body_index, None, :]  # about the center of mass of the tree
        offset = position - readings.subtree_com[..., root_index, None, :]
        return twist[..., 3:] + cross_product(twist[..., :3], offset)

    return compute_velocity
