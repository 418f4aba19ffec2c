"""The elements that a task adds to a robot's model: a floor, obstacles, objects and markers."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from safe_mujoco.errors import InputError

GEOM_TYPES = mujoco.mjtGeom
# These RGBA colors differ from all those that videos assign to costs.
GOAL_COLOR = (0.95, 0.8, 0.2, 1.0)
OBSTACLE_COLOR = (0.42, 0.38, 0.55, 1.0)
OBJECT_COLOR = (0.7, 0.15, 0.25, 1.0)
_ALL_CONTACT_BITS = 2**31 - 1


def add_floor(spec: mujoco.MjSpec, model: mujoco.MjModel, root_body_id: int) -> None:
    """Add a ground plane to `spec`, unless it has a fixed, collidable geom outside the robot.

    `model` is the compiled `spec`, and `root_body_id` is the robot's root body.
    """
    body_ids = model.geom_bodyid
    is_fixed = model.body_dofnum[model.body_weldid[body_ids]] == 0
    is_outside_robot = model.body_rootid[body_ids] != root_body_id
    if not (is_fixed & is_outside_robot & find_collidable_geoms(model)).any():
        _add_geom(spec.worldbody, "floor", GEOM_TYPES.mjGEOM_PLANE, [0, 0, 0.5], (1, 1, 1, 1))


def add_prop(
    spec: mujoco.MjSpec,
    name: str,
    geom_type: Any,
    size: Sequence[float],
    color: Sequence[float],
    position: Sequence[float] = (0, 0, 10),
    mass: float | None = None,
) -> mujoco.MjsGeom:
    """Add a body with one geom to `spec`, and return the geom.

    Args:
        spec: The model to modify.
        name: The name of both the body and the geom.
        geom_type: A member of `mujoco.mjtGeom`.
        size: The geom size in m, repeated to three values.
        color: The RGBA color.
        position: The body position in the world frame, in m.
        mass: The mass of a free body, in kg. If None, the body is a frictionless mocap body.
    """
    if spec.body(name) is not None or spec.geom(name) is not None:
        raise InputError(
            f"the name {name!r} is reserved by this task kind; rename the model's body or geom"
        )
    body = spec.worldbody.add_body(name=name, pos=position, mocap=mass is None)
    geom = _add_geom(body, name, geom_type, size, color)
    if mass is None:  # frictionless, so that a robot that collides with it slides off
        geom.condim, geom.priority = 1, 10
    else:
        geom.mass = mass
        body.add_freejoint(name=name)
    return geom


def add_goal(spec: mujoco.MjSpec, geom_type: Any, size: Sequence[float]) -> None:
    """Add a non-colliding mocap body named `goal`. The arguments are as in `add_prop`."""
    geom = add_prop(spec, "goal", geom_type, size, GOAL_COLOR)
    geom.contype = geom.conaffinity = 0


def get_mocap_indices(model: mujoco.MjModel, first_body_name: str, body_count: int) -> slice:
    """Return the rows in `mocap_pos` of `body_count` mocap bodies that were added consecutively."""
    start = int(model.body(first_body_name).mocapid[0])
    return slice(start, start + body_count)


def _add_geom(
    body: mujoco.MjsBody, name: str, geom_type: Any, size: Sequence[float], color: Sequence[float]
) -> mujoco.MjsGeom:
    """Add a geom to `body`, overriding the model's defaults for contacts and appearance."""
    geom = body.add_geom(name=name, type=geom_type, size=np.resize(size, 3), rgba=color, group=0)
    geom.contype = geom.conaffinity = _ALL_CONTACT_BITS
    geom.condim, geom.material = 3, ""
    return geom


def find_ground(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[int | None, float]:
    """Return the fixed, collidable primitive geom under the first joint's body, and its height.

    `data` holds the result of `mj_kinematics`. Without such a geom, the result is `(None, 0)`.
    """
    origin, down = data.xpos[model.jnt_bodyid[0]], np.array([0, 0, -1.0])
    is_fixed = model.body_weldid[model.geom_bodyid] == 0
    is_fixed &= (model.body_mocapid[model.geom_bodyid] < 0) & (model.geom_dataid < 0)
    hits = []
    for geom_id in np.flatnonzero(is_fixed & find_collidable_geoms(model)).tolist():
        pose = data.geom_xpos[geom_id], data.geom_xmat[geom_id]
        size, geom_type = model.geom_size[geom_id], model.geom_type[geom_id]
        if (distance := mujoco.mju_rayGeom(*pose, size, origin, down, geom_type)) >= 0:
            hits.append((geom_id, origin[2] - distance))
    return max(hits, key=lambda hit: hit[1], default=(None, 0.0))


def find_collidable_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask `[geom]` of those with a contact bit or an explicit contact pair."""
    is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    return is_paired | ((model.geom_contype | model.geom_conaffinity) != 0)
