"""The cost of forbidden contacts."""

from collections.abc import Callable, Sequence
from typing import Literal, override

import mujoco
import numpy as np
from pydantic import NonNegativeFloat

from safe_mujoco.costs.base import Binding, BoundCost, Cost, Pair
from safe_mujoco.costs.net_forces import NetForce
from safe_mujoco.costs.pools import build_pools
from safe_mujoco.costs.readings import Array, Readings, uses_rk4
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import (
    GeomSelector,
    Patterns,
    find_moving_bodies,
    get_body_names,
    get_collider_names,
    get_display_geoms,
    select_names,
)

COLLISION_FILTER_FIELDS = ("geom_contype", "geom_conaffinity", "flex_contype", "flex_conaffinity")
_RK4_MODEL_FIELDS = ("geom_rbound", "geom_margin", "geom_gap", "geom_quat", "body_quat")
"""The `MjModel` arrays that determine which RK4 substeps are replayed."""


class Collision(Cost):
    """Costs 1 for a control step in which a matching contact has nonzero force in any substep.

    The force is the net force between two geoms, so a 1 kg box at rest measures 9.81 N for any
    number of contact points. A contact with zero force is not a collision.
    """

    geoms: Patterns | None = None
    """The geoms to monitor. With neither `geoms` nor `bodies`, every geom that can move."""
    bodies: Patterns | None = None
    """The bodies whose geoms are monitored, including the geoms of their jointless children."""
    against: Patterns | None = None
    """The geoms or bodies with which contact is forbidden. By default, all of them."""
    allow: Sequence[tuple[str, str]] = ()
    """Pairs of geoms or bodies whose contact is allowed, such as `[("*foot", "floor")]`."""
    threshold: NonNegativeFloat = 0.0
    """The force in N that a contact, or with `bodies` its body's net force, must exceed."""
    measure: Literal["steps", "impulse"] = "steps"
    """`impulse` integrates the force of the contacts above `threshold` over time, in N s."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model, threshold = binding.model, self.threshold
        pairs = self.select_pairs(model)
        columns = binding.require_contacts([(min(pair), max(pair)) for pair in pairs])
        binding.model_fields.update(
            COLLISION_FILTER_FIELDS, _RK4_MODEL_FIELDS if uses_rk4(model) else ()
        )
        names, can_move = get_collider_names(model), find_moving_bodies(model)[model.geom_bodyid]
        display_geoms = [
            get_display_geoms(model, geom_id) if can_move[geom_id] else []
            for geom_id in range(model.ngeom)
        ]
        display_geoms += [[]] * model.nflex
        is_impulse = self.measure == "impulse"

        def get_pair_forces(readings: Readings) -> Array:
            return readings.contact_force[..., columns]

        measure_forces: Callable[[Readings], Array] = get_pair_forces
        if self.bodies and threshold:
            measure_forces = self._bind_body_forces(binding, pairs, get_pair_forces)
            threshold = 0.0 if is_impulse else threshold
        return BoundCost(
            elements=[f"{names[first]} on {names[second]}" for first, second in pairs],
            geoms=[display_geoms[first] + display_geoms[second] for first, second in pairs],
            measurement_function=measure_forces,
            measurement_unit="N",
            limit=binding.to_array(np.full(len(pairs), threshold)),
            unit="N s" if is_impulse else "steps",
            rate_function=(lambda force: force * (force > threshold)) if is_impulse else None,
            pairs=pairs,
        )

    @override
    def bind_pooled(self, binding: Binding) -> BoundCost:
        model = binding.model
        needs_pair_forces = self.threshold or self.measure != "steps"
        overrides_bind = type(self).bind_to_model is not Collision.bind_to_model
        if needs_pair_forces or overrides_bind or model.nflex or uses_rk4(model):
            return self.bind_to_model(binding)
        pools = build_pools(model, self.select_pairs(model), can_collide(model))
        columns, pool_count = binding.require_contacts(pools), len(pools)
        return BoundCost(
            elements=[f"pool {index}" for index in range(pool_count)],
            geoms=[[]] * pool_count,
            measurement_function=lambda readings: readings.contact_force[..., columns],
            measurement_unit="N",
            limit=binding.to_array(np.zeros(pool_count)),
        )

    def _bind_body_forces(
        self, binding: Binding, pairs: list[Pair], get_pair_forces: Callable[[Readings], Array]
    ) -> Callable[[Readings], Array]:
        """Return a measurement function that applies `threshold` to each pair's net body force.

        The net force against each other link is compared too, because opposing forces sum to 0.
        """
        model, body_by_geom = binding.model, dict[int, int]()
        selector = GeomSelector(model)
        for body_id in reversed(select_names("body", self.bodies or (), get_body_names(model))):
            body_by_geom |= dict.fromkeys(selector.get_body_geoms([body_id]), body_id)
        link_by_body = np.where(model.body_weldid, model.body_weldid, np.arange(model.nbody))
        link_by_geom = [*link_by_body[model.geom_bodyid].tolist(), *range(-model.nflex, 0)]
        body_keys = [(body_by_geom.get(first), body_by_geom.get(second)) for first, second in pairs]
        link_keys = [
            (
                None if first_body is None else (first_body, link_by_geom[second]),
                None if second_body is None else (second_body, link_by_geom[first]),
            )
            for (first_body, second_body), (first, second) in zip(body_keys, pairs, strict=True)
        ]
        net_forces = [NetForce(binding, pairs, keys) for keys in (body_keys, link_keys)]
        binding.needs_contact_vector = True

        def measure_forces(readings: Readings) -> Array:
            max_force = pair_force = get_pair_forces(readings)
            for net_force in net_forces:
                magnitudes = net_force.compute_magnitudes(readings.contact_vector)
                max_force = max_force.clip(min=magnitudes)
            if self.measure == "impulse":
                return pair_force * (max_force > self.threshold)
            return max_force * (pair_force > 0)

        return measure_forces

    def select_pairs(self, model: mujoco.MjModel) -> list[Pair]:
        """Return each forbidden pair that can collide, once, with the monitored geom first."""
        collision_mask, selector = can_collide(model), GeomSelector(model)
        monitored = selector.select_monitored_geoms(self.geoms, self.bodies)
        obstacles = [
            (pattern, selector.select_obstacles(pattern)) for pattern in self.against or "*"
        ]
        for side, other_side in ((monitored, obstacles), (obstacles, monitored)):
            other_ids = [geom_id for _, geom_ids in other_side for geom_id in geom_ids]
            for pattern, geom_ids in side:
                if not collision_mask[np.ix_(geom_ids, other_ids)].any():
                    raise InputError(
                        f"{pattern!r} can never collide with {[name for name, _ in other_side]}"
                        " in this model, so its cost is always 0; remove the pattern, or check"
                        " the geoms' contype and conaffinity"
                    )
        # Allowing a body does not allow a jointless child that another pattern selects directly.
        direct_selector = GeomSelector(model, includes_children=False)
        forbidden_mask = self._build_forbidden_mask(selector, collision_mask)
        forbidden_mask |= self._build_forbidden_mask(direct_selector, collision_mask)
        forbidden_mask &= ~np.tril(forbidden_mask.T)
        if not forbidden_mask.any():
            raise InputError(
                f"outside of allow={self.allow!r}, the selected geoms can never collide in this"
                " model, so the cost is always 0; check `against` and `allow`"
            )
        return [(first, second) for first, second in np.argwhere(forbidden_mask).tolist()]

    def _build_forbidden_mask(
        self, selector: GeomSelector, collision_mask: np.ndarray
    ) -> np.ndarray:
        """Return the forbidden pairs within `collision_mask`, as a mask `[monitored, other]`."""
        forbidden_mask = np.zeros_like(collision_mask)
        obstacle_ids = [
            geom_id
            for pattern in self.against or "*"
            for geom_id in selector.select_obstacles(pattern)
        ]
        for _, monitored_ids in selector.select_monitored_geoms(self.geoms, self.bodies):
            forbidden_mask[np.ix_(monitored_ids, obstacle_ids)] = True
        for patterns in self.allow:
            first, second = map(selector.select_geoms_or_bodies, patterns)
            forbidden_mask[np.ix_(first, second)] = forbidden_mask[np.ix_(second, first)] = False
        return forbidden_mask & collision_mask


def can_collide(model: mujoco.MjModel) -> np.ndarray:
    """Return a symmetric mask of the pairs that pass MuJoCo's contact filters.

    Both axes are indexed by geom and flex ids, as in `Pair`.
    """
    disable_flags, flags = model.opt.disableflags, mujoco.mjtDisableBit
    if disable_flags & (int(flags.mjDSBL_CONTACT) | int(flags.mjDSBL_CONSTRAINT)):
        return np.zeros((model.ngeom + model.nflex,) * 2, bool)

    weld_ids = model.body_weldid
    is_jointless = model.body_dofnum[weld_ids] == 0  # fixed, or moved by mocap
    is_filtered = (weld_ids[:, None] == weld_ids) | (is_jointless[:, None] & is_jointless)
    if not disable_flags & int(flags.mjDSBL_FILTERPARENT):
        parent_ids = weld_ids[model.body_parentid[weld_ids]]
        is_filtered |= (parent_ids[:, None] == weld_ids) & (weld_ids != 0)
    is_filtered[model.exclude_signature >> 16, model.exclude_signature & 0xFFFF] = True
    is_filtered |= is_filtered.T

    contype = np.append(model.geom_contype, model.flex_contype)
    mask = (contype[:, None] & np.append(model.geom_conaffinity, model.flex_conaffinity)) != 0
    geoms = slice(model.ngeom)
    mask[geoms, geoms] &= ~is_filtered[np.ix_(model.geom_bodyid, model.geom_bodyid)]
    np.fill_diagonal(mask, False)
    mask[model.pair_geom1, model.pair_geom2] = True
    return mask | mask.T
