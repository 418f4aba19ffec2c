"""Costs on the speed and position of bodies."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self, override

import mujoco
import numpy as np
from pydantic import NonNegativeFloat, model_validator

from safe_mujoco.costs.array_operations import CrossProduct, compute_max, concatenate_arrays
from safe_mujoco.costs.base import Binding, BoundCost
from safe_mujoco.costs.limits import LimitCost
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import (
    GeomSelector,
    Patterns,
    find_moving_colliders,
    get_body_names,
    get_collider_names,
    get_display_geoms,
    get_link_geoms,
    select_names,
)

Point = tuple[float, float, float]


class Speed(LimitCost):
    """Costs 1 for a control step in which the origin of any selected body exceeds a speed limit."""

    limit: NonNegativeFloat
    """The speed limit, in m/s."""
    bodies: Patterns | None = None
    """The bodies to measure. By default, every body that a joint moves."""
    axes: Literal["xyz", "xy", "x", "y", "z"] = "xyz"
    """The world axes along which speed is measured."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model, names = binding.model, get_body_names(binding.model)
        axis_indices = ["xyz".index(axis) for axis in self.axes]
        body_ids = self._select_bodies(model, axis_indices)
        body_index = binding.make_index(body_ids)
        root_index = binding.to_array(model.body_rootid[body_ids].astype(int))
        axis_index = binding.make_index(axis_indices)
        cross_product = CrossProduct(binding)
        binding.fields.update(["xpos", "cvel", "subtree_com"])

        def compute_speed(readings: Readings) -> Array:
            twist = readings.cvel[..., body_index, :]  # about the center of mass of the body's tree
            offset = readings.xpos[..., body_index, :] - readings.subtree_com[..., root_index, :]
            velocity = (twist[..., 3:] + cross_product(twist[..., :3], offset))[..., axis_index]
            return (velocity * velocity).sum(-1) ** 0.5

        geoms = [get_link_geoms(model, body_id) for body_id in body_ids]
        elements = [names[body_id] for body_id in body_ids]
        return self.build_bound_cost(binding, elements, geoms, compute_speed, "m/s", self.limit)

    def _select_bodies(self, model: mujoco.MjModel, axis_indices: list[int]) -> list[int]:
        """Return the ids of the bodies that match `bodies` and are moved by a joint."""
        names, patterns = get_body_names(model), self.bodies or ["*"]
        matches = select_names("body", patterns, names)
        body_ids = [body_id for body_id in matches if model.body_dofnum[model.body_weldid[body_id]]]
        has_mocap_body = self.bodies and model.body_mocapid[model.body_rootid[matches]].max() >= 0
        if not body_ids or has_mocap_body:
            raise InputError(
                f"bodies={patterns!r} selects fixed or mocap bodies, which have no velocity;"
                " select bodies with joints"
            )
        can_move = _find_moving_origins(model, axis_indices)
        for pattern in patterns:
            if not can_move[select_names("body", [pattern], names)].any():
                raise InputError(
                    f"the origin of {pattern!r} cannot move along axes={self.axes!r}, so its speed"
                    " is always 0; select a body farther from the base, or use JointVelocity"
                )
        return body_ids


class KeepOut(LimitCost):
    """Costs 1 for a control step in which any selected geom overlaps a box fixed in the world.

    Each geom or flex element is approximated by its axis-aligned bounding box, so no overlap is
    missed. The measurement is the penetration depth, which is negative outside the box.
    """

    low: Point
    """The lower corner of the box, in m."""
    high: Point
    """The upper corner of the box, in m."""
    geoms: Patterns | None = None
    """The geoms to measure. With neither `geoms` nor `bodies`, every geom that can move."""
    bodies: Patterns | None = None
    """The bodies whose geoms are measured, including the geoms of their jointless children."""

    @model_validator(mode="after")
    def _check_corners(self) -> Self:
        if not np.less(self.low, self.high).all():
            raise ValueError(
                "each coordinate of `low` must be below that of `high`;"
                f" got low={self.low}, high={self.high}"
            )
        return self

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model, names = binding.model, get_collider_names(binding.model)
        collider_ids = self._select_colliders(model)
        geom_ids = [index for index in collider_ids if index < model.ngeom]
        flex_ids = [index - model.ngeom for index in collider_ids[len(geom_ids) :]]
        depth_functions = [self._bind_geoms(binding, geom_ids)] if geom_ids else []
        depth_functions += [self._bind_flex(binding, flex_id) for flex_id in flex_ids]

        def compute_depth(readings: Readings) -> Array:
            return concatenate_arrays([function(readings) for function in depth_functions])

        geoms = [get_display_geoms(model, geom_id) for geom_id in geom_ids] + [[] for _ in flex_ids]
        elements = [names[index] for index in collider_ids]
        bound_cost = self.build_bound_cost(binding, elements, geoms, compute_depth, "m", 0.0)
        return replace(bound_cost, region=(list(self.low), list(self.high)))

    def _select_colliders(self, model: mujoco.MjModel) -> list[int]:
        """Return the sorted ids of the selected geoms and flexes that can move."""
        can_move = find_moving_colliders(model)
        matches = GeomSelector(model).select_monitored_geoms(self.geoms, self.bodies)
        for pattern, ids in matches:
            if not can_move[ids].any():
                raise InputError(
                    f"none of the geoms of {pattern!r} can move; select geoms of moving bodies"
                )
        return sorted({index for _, ids in matches for index in ids if can_move[index]})

    def _bind_geoms(self, binding: Binding, geom_ids: list[int]) -> Callable[[Readings], Array]:
        """Return a function that computes the depth of each geom, `[..., substep, geom]`."""
        model = binding.model
        binding.model_fields.update(
            ["geom_pos", "geom_quat", "geom_size", "geom_type", "geom_aabb"]
        )
        boxes = [_compute_rounded_box(model, geom_id) for geom_id in geom_ids]
        vectors = binding.to_array(np.array([vectors for vectors, _ in boxes]))
        radii = binding.to_array(np.array([[radius] for _, radius in boxes]))
        low, high = binding.to_array(np.array([self.low, self.high]))
        body_index = binding.make_index(model.geom_bodyid[geom_ids].astype(int))
        cross_product = CrossProduct(binding)
        binding.fields.update(["xpos", "xquat"])

        def compute_depth(readings: Readings) -> Array:
            quat = readings.xquat[..., body_index, None, :]
            scaled_cross = 2 * cross_product(quat[..., 1:], vectors)
            rotated = (
                vectors + quat[..., :1] * scaled_cross + cross_product(quat[..., 1:], scaled_cross)
            )
            center = readings.xpos[..., body_index, :] + rotated[..., 0, :]
            half_extent = abs(rotated[..., 1:, :]).sum(-2) + radii
            return -compute_max(-half_extent - (center - low).clip(max=high - center))

        return compute_depth

    def _bind_flex(self, binding: Binding, flex_id: int) -> Callable[[Readings], Array]:
        """Return a function that computes the maximum element depth, `[..., substep, 1]`."""
        model = binding.model
        start, corner_count = model.flex_elemdataadr[flex_id], model.flex_dim[flex_id] + 1
        corners = model.flex_elem[start : start + model.flex_elemnum[flex_id] * corner_count]
        vertex_index = binding.to_array(corners.astype(int) + model.flex_vertadr[flex_id])
        low, high = binding.to_array(np.array([self.low, self.high]))
        radius = float(model.flex_radius[flex_id])
        binding.fields.add("flexvert_xpos")
        binding.model_fields.add("flex_radius")

        def compute_depth(readings: Readings) -> Array:
            points = readings.flexvert_xpos[..., vertex_index, :]
            points = points.reshape(*points.shape[:-2], -1, corner_count, 3).swapaxes(-1, -2)
            overlap = (compute_max(points) - low).clip(max=high + compute_max(-points)) + radius
            return compute_max(-compute_max(-overlap))[..., None]

        return compute_depth


def _find_moving_origins(model: mujoco.MjModel, axis_indices: list[int]) -> np.ndarray:
    """Return a mask of the bodies whose origin moves along `axis_indices` between random poses."""
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    mujoco.mj_integratePos(model, data.qpos, rng.uniform(0.1, 0.5, model.nv), 1)
    mujoco.mj_kinematics(model, data)
    positions = data.xpos.copy()
    mujoco.mj_integratePos(model, data.qpos, rng.uniform(0.1, 0.5, model.nv), 1)
    mujoco.mj_kinematics(model, data)
    return (abs(data.xpos - positions)[:, axis_indices] > 1e-9).any(axis=1)


def _compute_rounded_box(model: mujoco.MjModel, geom_id: int) -> tuple[np.ndarray, float]:
    """Return a geom's center and three half-axes in its body frame, and its rounding radius."""
    center, half_size = model.geom_aabb[geom_id].reshape(2, 3)
    geom_types, (x, y, z) = mujoco.mjtGeom, model.geom_size[geom_id]
    primitive_half_sizes = {  # `geom_aabb` is not updated when `geom_size` is modified
        int(geom_types.mjGEOM_SPHERE): (x, x, x),
        int(geom_types.mjGEOM_CAPSULE): (x, x, x + y),
        int(geom_types.mjGEOM_CYLINDER): (x, x, y),
        int(geom_types.mjGEOM_ELLIPSOID): (x, y, z),
        int(geom_types.mjGEOM_BOX): (x, y, z),
    }
    half_size = np.array(primitive_half_sizes.get(int(model.geom_type[geom_id]), half_size))
    rounded_types = (int(geom_types.mjGEOM_SPHERE), int(geom_types.mjGEOM_CAPSULE))
    radius = float(half_size[0]) if model.geom_type[geom_id] in rounded_types else 0.0
    rotation = np.zeros((3, 3))
    mujoco.mju_quat2Mat(rotation.ravel(), model.geom_quat[geom_id])
    half_axes = (rotation * (half_size - radius)).T
    return np.vstack([model.geom_pos[geom_id] + rotation @ center, half_axes]), radius
