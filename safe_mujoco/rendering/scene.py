"""The visual geometry of a model as plain data, since a compiled model is version-specific.

The field names of these dataclasses, or their aliases, are keys of the `.trace` file format.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import mujoco
import numpy as np
from pydantic import Field

from safe_mujoco.costs.joints import FREE, SLIDE, find_driven_joints
from safe_mujoco.mjcf.names import find_moving_bodies

MIN_HIDDEN_GROUP = 3  # by default, MuJoCo renders geom groups 0 to 2
DEFAULT_GEOM_COLOR = (0.5, 0.5, 0.5, 1.0)  # any other geom color overrides the material's color
MAX_MOBILE_BASE_DAMPING = 1e4  # some arm models fix their base with higher joint damping

BodyRole = Literal["robot", "prop", "marker", "fixed"]
"""A "prop" is a movable object that collides; a "marker" is one that does not."""


@dataclass(frozen=True)
class Shape:
    """A visible geom or site, in the frame of its body."""

    geom_id: Annotated[int | None, Field(alias="geom")]
    """The ID in the simulated model; None for a site."""
    geom_type: Annotated[str, Field(alias="kind")]
    body_id: Annotated[int, Field(alias="body")]
    role: BodyRole
    size: list[float]
    position: list[float]
    quaternion: list[float]
    radius: float
    """The radius of the bounding sphere, in m."""
    color: Annotated[list[float], Field(alias="colour")]
    asset_id: Annotated[int | None, Field(alias="asset")] = None
    """The key in `Scene.meshes` or `Scene.height_fields`."""
    texture_id: Annotated[int | None, Field(alias="texture")] = None
    texture_repeat: Annotated[tuple[float, float, bool], Field(alias="repeat")] = (1.0, 1.0, False)
    """The texture's repeat count on each axis, and whether the counts are per meter."""


@dataclass(frozen=True)
class Texture:
    """A 2D or cube texture. `pixels` has the shape `[height, width, channel]`."""

    is_cube: bool
    pixels: np.ndarray


@dataclass(frozen=True)
class Scene:
    """The visible shapes of a model, and the assets that they reference."""

    shapes: list[Shape]
    meshes: dict[int, dict[str, np.ndarray]]
    """The `vert`, `face`, `normal`, `facenormal`, `texcoord` and `facetexcoord` of each mesh."""
    height_fields: Annotated[dict[int, tuple[list[float], np.ndarray]], Field(alias="fields")]
    """The size and the elevation data of each height field."""
    textures: dict[int, Texture]
    is_mobile: bool
    """Whether the robot's base can translate."""

    @classmethod
    def from_model(cls, model: mujoco.MjModel) -> Self:
        """Extract the visible geoms and sites of `model`, with their assets."""
        roles = _classify_bodies(model)
        geoms = map(model.geom, np.flatnonzero(~_compute_hidden_geom_mask(model)))
        sites = map(model.site, np.flatnonzero(model.site_group < MIN_HIDDEN_GROUP))
        shapes = [_extract_shape(model, accessor, roles) for accessor in (*geoms, *sites)]
        shapes = [shape for shape in shapes if shape.color[3] > 0]
        assets = {(shape.geom_type, shape.asset_id) for shape in shapes}
        meshes = {
            mesh_id: _extract_mesh(model, mesh_id)
            for geom_type, mesh_id in assets
            if geom_type == "mesh" and mesh_id is not None
        }
        height_fields = {
            field_id: (model.hfield_size[field_id].tolist(), model.hfield(field_id).data.copy())
            for geom_type, field_id in assets
            if geom_type == "hfield" and field_id is not None
        }
        textures = {
            texture_id: _extract_texture(model, texture_id)
            for texture_id in {shape.texture_id for shape in shapes}
            if texture_id is not None
        }
        return cls(shapes, meshes, height_fields, textures, _has_mobile_base(model, roles))

    def check_references(self) -> None:
        """Raise `ValueError` unless each shape has a valid type, vector lengths and asset IDs."""
        assets = {"mesh": self.meshes, "hfield": self.height_fields}
        for shape in self.shapes:
            vectors = (shape.size, shape.position, shape.quaternion, shape.color)
            if not (
                hasattr(mujoco.mjtGeom, f"mjGEOM_{shape.geom_type.upper()}")
                and [len(vector) for vector in vectors] == [3, 3, 4, 4]
                and shape.asset_id in assets.get(shape.geom_type, [None])
                and shape.texture_id in (None, *self.textures)
            ):
                raise ValueError(f"the shape with geom_id={shape.geom_id} is invalid")


def _compute_collision_geom_mask(model: mujoco.MjModel) -> np.ndarray:
    return (model.geom_contype | model.geom_conaffinity) != 0


def _classify_bodies(model: mujoco.MjModel) -> list[BodyRole]:
    """Return each body's role. The robot is every actuated kinematic tree or, if none is, all."""
    root_ids = model.body_rootid
    actuated_root_ids = root_ids[model.jnt_bodyid[find_driven_joints(model)]]
    is_robot = model.body_dofnum[model.body_weldid] > 0
    is_robot &= np.isin(root_ids, actuated_root_ids if len(actuated_root_ids) else root_ids)
    is_moving = find_moving_bodies(model)
    collision_body_ids = model.geom_bodyid[_compute_collision_geom_mask(model)]
    is_collidable = np.isin(root_ids, root_ids[collision_body_ids])
    conditions = [is_robot, is_moving & is_collidable, is_moving]
    return np.select(conditions, ["robot", "prop", "marker"], "fixed").tolist()


def _has_mobile_base(model: mujoco.MjModel, roles: list[BodyRole]) -> bool:
    """Return whether the robot's first joint is a free or slide joint without extreme damping."""
    joint_ids = (index for index, body in enumerate(model.jnt_bodyid) if roles[body] == "robot")
    if (joint_id := next(joint_ids, None)) is None:
        return False
    is_damped = model.joint(joint_id).damping.max() >= MAX_MOBILE_BASE_DAMPING
    return model.jnt_type[joint_id] in (FREE, SLIDE) and not is_damped


def _compute_hidden_geom_mask(model: mujoco.MjModel) -> np.ndarray:
    """Select hidden groups, and collision meshes that would z-fight with a body's visual mesh."""
    is_hidden = model.geom_group >= MIN_HIDDEN_GROUP
    is_collidable = _compute_collision_geom_mask(model)
    is_mesh = model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)
    visual_body_ids = model.geom_bodyid[is_mesh & ~is_collidable & ~is_hidden]
    has_visual_mesh = np.isin(model.geom_bodyid, visual_body_ids[visual_body_ids > 0])
    return is_hidden | (is_mesh & is_collidable & has_visual_mesh)


def _extract_shape(model: mujoco.MjModel, accessor: Any, roles: list[BodyRole]) -> Shape:
    """Return the shape of `accessor`, a result of `model.geom(...)` or `model.site(...)`."""
    is_geom = hasattr(accessor, "dataid")
    material_id, color = accessor.matid.item(), accessor.rgba.tolist()
    geom_type = mujoco.mjtGeom(accessor.type.item()).name.removeprefix("mjGEOM_").lower()
    texture_id, texture_repeat = -1, Shape.texture_repeat
    if material_id >= 0:
        texture_id = int(model.mat_texid[material_id, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)])
        is_uniform = bool(model.mat_texuniform[material_id])
        texture_repeat = (*model.mat_texrepeat[material_id].tolist(), is_uniform)
        if tuple(color) == DEFAULT_GEOM_COLOR:
            color = model.mat_rgba[material_id].tolist()
    return Shape(
        geom_id=accessor.id if is_geom else None,
        geom_type="mesh" if geom_type == "sdf" else geom_type,
        body_id=accessor.bodyid.item(),
        role=roles[accessor.bodyid.item()],
        size=accessor.size.tolist(),
        position=accessor.pos.tolist(),
        quaternion=accessor.quat.tolist(),
        radius=accessor.rbound.item() if is_geom else 0.0,
        color=color,
        asset_id=accessor.dataid.item() if geom_type in ("mesh", "sdf", "hfield") else None,
        texture_id=texture_id if texture_id >= 0 else None,
        texture_repeat=texture_repeat,
    )


def _extract_mesh(model: mujoco.MjModel, mesh_id: int) -> dict[str, np.ndarray]:
    def copy_rows(array_name: str, range_name: str) -> np.ndarray:
        start = getattr(model, f"mesh_{range_name}adr")[mesh_id]
        row_count = getattr(model, f"mesh_{range_name}num")[mesh_id]
        return getattr(model, f"mesh_{array_name}")[start : start + row_count].copy()

    arrays = {name: copy_rows(name, name) for name in ("vert", "face", "normal")}
    arrays["facenormal"] = copy_rows("facenormal", "face")
    if model.mesh_texcoordadr[mesh_id] >= 0:
        arrays["texcoord"] = copy_rows("texcoord", "texcoord")
        arrays["facetexcoord"] = copy_rows("facetexcoord", "face")
    return arrays


def _extract_texture(model: mujoco.MjModel, texture_id: int) -> Texture:
    height, width = model.tex_height[texture_id], model.tex_width[texture_id]
    shape = (height, width, model.tex_nchannel[texture_id])
    pixels = model.tex_data[model.tex_adr[texture_id] :][: np.prod(shape)].reshape(shape)
    is_cube = int(model.tex_type[texture_id]) != int(mujoco.mjtTexture.mjTEXTURE_2D)
    return Texture(is_cube, pixels.copy())
