"""The feet of a legged robot, and their order in its gait."""

from collections.abc import Sequence

import mujoco
import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import get_geom_names, select_names
from safe_mujoco.mjcf.scenery import find_collidable_geoms, find_ground

FOOT_HEIGHT_FRACTION = 0.15  # of the trunk's height; a geom that is lower at rest may be a foot
_ROUND_TYPES = (int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE))


class Feet:
    """The feet of the robot of `model` in its rest pose `qpos`.

    They are the geoms that match `patterns`, or by default the lowest geom of each limb that
    reaches the ground.
    """

    def __init__(
        self, model: mujoco.MjModel, qpos: np.ndarray, patterns: Sequence[str] | None
    ) -> None:
        data = mujoco.MjData(model)
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        bottoms = _compute_geom_bottoms(model, data)
        self.ground_height = find_ground(model, data)[1]
        """Of the fixed geom under the trunk, in m."""
        self.trunk_height: float = qpos[2] - bottoms.min()
        """Above the robot's lowest point, in m."""
        if patterns is None:
            self.geom_ids = _find_lowest_geoms(model, bottoms, self.trunk_height)
        else:
            self.geom_ids = np.array(select_names("geom", patterns, get_geom_names(model)))
        self.names = [get_geom_names(model)[geom_id] for geom_id in self.geom_ids]
        if (is_invalid := np.isinf(bottoms[self.geom_ids])).any():
            raise InputError(
                f"feet: geom {self.names[is_invalid.argmax()]!r} is not a colliding geom of the"
                " robot; name one geom for each foot"
            )
        self.center_heights = data.geom_xpos[self.geom_ids, 2] - bottoms[self.geom_ids]
        """Of each foot's center above its sole, in m."""
        trunk_rotation = data.xmat[model.jnt_bodyid[0]].reshape(3, 3)
        self.offsets = (data.geom_xpos[self.geom_ids] - qpos[:3]) @ trunk_rotation
        """Of each foot in the trunk's frame, `[foot, 3]`."""

    def compute_alternating_phases(self) -> np.ndarray:
        """Return each foot's phase, in cycles, such that neighbors alternate.

        That is a walk on two legs, a trot on four, and a tripod gait on six.
        """
        forward, is_left = self.offsets[:, 0], self.offsets[:, 1] > 0
        ranks = ((forward > forward[:, None]) & (is_left == is_left[:, None])).sum(1)
        return (ranks + ~is_left) % 2 / 2


def _compute_geom_bottoms(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the height of the lowest point of each colliding geom of the robot; inf for others.

    It is exact for spheres, capsules and boxes, and that of the bounding box otherwise.
    """
    up_vectors = data.geom_xmat[:, 6:]  # in each geom's frame
    radii = model.geom_size[:, 0] * np.isin(model.geom_type, _ROUND_TYPES)
    centers = data.geom_xpos[:, 2] + (up_vectors * model.geom_aabb[:, :3]).sum(1)
    depths = radii + (abs(up_vectors) * (model.geom_aabb[:, 3:] - radii[:, None])).sum(1)
    is_selected = find_collidable_geoms(model) & (
        model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
    )
    if not is_selected.any():
        raise InputError("the robot has no colliding geom to stand on; set `contype` on its feet")
    return np.where(is_selected, centers - depths, np.inf)


def _find_lowest_geoms(
    model: mujoco.MjModel, bottoms: np.ndarray, trunk_height: float
) -> np.ndarray:
    """Return the lowest geom of each body near the ground that has no such descendant."""
    is_low = bottoms <= bottoms.min() + FOOT_HEIGHT_FRACTION * abs(trunk_height)
    geoms_by_body: dict[int, int] = {}
    for geom_id in sorted(np.flatnonzero(is_low).tolist(), key=bottoms.item):
        geoms_by_body.setdefault(model.body_weldid[model.geom_bodyid[geom_id]], geom_id)
    for body_id in list(geoms_by_body):
        while body_id := model.body_parentid[body_id]:
            geoms_by_body.pop(body_id, None)
    return np.sort([*geoms_by_body.values()])
