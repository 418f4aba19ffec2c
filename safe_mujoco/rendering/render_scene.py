"""A MuJoCo model for rendering a `Scene`: mocap bodies, one skybox and one directional light."""

from collections.abc import Mapping
from dataclasses import replace

import mujoco
import numpy as np

from safe_mujoco.rendering.camera import FIELD_OF_VIEW, CameraView
from safe_mujoco.rendering.palette import COST_COLORS, Color
from safe_mujoco.rendering.relief import create_relief_texture
from safe_mujoco.rendering.scene import Scene, Shape, Texture

LIGHT_DIRECTION = np.array([-0.3, 0.4, -1.0]) / np.linalg.norm([-0.3, 0.4, -1.0])
SKY_COLOR = (0.8, 0.85, 0.91, 1.0)
ROBOT_SATURATION = 0.2  # factor on the robot's color saturation, for contrast with highlights
_RGB_TEXTURE_ROLE = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)


class RenderScene:
    """The `model` and `data` that a backend renders.

    Args:
        scene: The shapes and assets to compile.
        camera_distance: The scale of floor tiles, shadows and clipping planes, in m.
        min_opacity: Shapes with a lower alpha are omitted, except those of the robot.
    """

    def __init__(self, scene: Scene, camera_distance: float, min_opacity: float = 0.0) -> None:
        self._tile_size = 2.0 ** np.round(np.log2(camera_distance / 4))  # m
        spec = _create_base_spec(camera_distance, self._tile_size)
        scene = _add_relief_textures(scene, self._tile_size)
        shapes = [
            shape
            for shape in scene.shapes
            if shape.color[3] >= min_opacity or shape.role == "robot"
        ]
        _add_assets(spec, scene, {(shape.texture_id, shape.role == "robot") for shape in shapes})
        ground_planes = filter(_is_ground_plane, shapes)
        floor = min(ground_planes, key=lambda shape: shape.position[2], default=None)
        shapes = [shape for shape in shapes if shape is not floor]
        self._body_ids = sorted({shape.body_id for shape in shapes})
        bodies = {body_id: spec.worldbody.add_body(mocap=True) for body_id in self._body_ids}
        for index, shape in enumerate(shapes):
            _add_shape(spec, bodies[shape.body_id], shape, str(index), shape.role == "robot")
        floor_body = spec.worldbody.add_body(mocap=True)  # tracks the camera in whole tiles
        if floor is not None:
            plane = floor_body.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, material="tiles")
            plane.size, plane.pos[2] = [0, 0, 100 * camera_distance], floor.position[2]
            plane.contype = plane.conaffinity = 0
        self.model = model = spec.compile()
        self.data = mujoco.MjData(model)
        self._render_geom_ids = {
            shape.geom_id: model.geom(str(index)).id for index, shape in enumerate(shapes)
        }
        self._default_material_ids = model.geom_matid.copy()

    def set_state(
        self, poses: np.ndarray, highlight_colors: Mapping[int, Color], view: CameraView
    ) -> None:
        """Set the body poses and highlights, and move the floor and the light to follow `view`.

        `poses` has the shape `[body, 7]`. The keys of `highlight_colors` are geom IDs of the
        simulated model.
        """
        model, data = self.model, self.data
        model.geom_matid = self._default_material_ids
        for geom_id in highlight_colors.keys() & self._render_geom_ids.keys():
            material_id = COST_COLORS.index(highlight_colors[geom_id])
            model.geom_matid[self._render_geom_ids[geom_id]] = material_id
        data.mocap_pos[:-1], data.mocap_quat[:-1] = np.hsplit(poses[self._body_ids], [3])
        data.mocap_pos[-1, :2] = view.target[:2] // (2 * self._tile_size) * (2 * self._tile_size)
        mujoco.mj_kinematics(model, data)
        data.light_xpos[0] = view.target - view.distance * LIGHT_DIRECTION
        data.light_xdir[0] = LIGHT_DIRECTION


def _is_ground_plane(shape: Shape) -> bool:
    is_horizontal = np.allclose(shape.quaternion[1:3], 0)
    return shape.geom_type == "plane" and shape.body_id == 0 and is_horizontal


def _add_relief_textures(scene: Scene, tile_size: float) -> Scene:
    """Return `scene` with a relief texture on each height field that has no texture."""
    shapes, textures = list(scene.shapes), dict(scene.textures)
    for index, shape in enumerate(shapes):
        if shape.geom_type == "hfield" and shape.texture_id is None:
            assert shape.asset_id is not None
            pixels = create_relief_texture(*scene.height_fields[shape.asset_id], tile_size)
            textures[texture_id := max(textures, default=0) + 1] = Texture(False, pixels)
            shapes[index] = replace(
                shape,
                color=[1, 1, 1, shape.color[3]],
                texture_id=texture_id,
                texture_repeat=Shape.texture_repeat,
            )
    return replace(scene, shapes=shapes, textures=textures)


def _create_base_spec(camera_distance: float, tile_size: float) -> mujoco.MjSpec:
    """Return a spec without geoms, whose first materials are the highlights in `COST_COLORS`."""
    highlight_materials = "".join(
        f'<material name="highlight{index}" rgba="{red / 255} {green / 255} {blue / 255} 1"'
        ' emission="0.12" specular="0"/>'
        for index, (red, green, blue) in enumerate(COST_COLORS)
    )
    sky = " ".join(map(str, SKY_COLOR[:3]))
    return mujoco.MjSpec.from_string(f"""
    <mujoco>
      <compiler inertiafromgeom="false"/>
      <statistic extent="{camera_distance}"/>
      <visual>
        <global fovy="{FIELD_OF_VIEW}"/>
        <headlight ambient="0.4 0.4 0.4" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
        <map shadowclip="0.9" znear="0.05" zfar="12" fogstart="2" fogend="10"/>
        <rgba fog="{sky} 1"/>
        <!-- Without a GPU, multisampling and full-size shadow maps are ten times slower. -->
        <quality offsamples="0" shadowsize="1024" numslices="24" numstacks="12" numquads="1"/>
      </visual>
      <asset>
        {highlight_materials}
        <texture type="skybox" builtin="flat" rgb1="{sky}" rgb2="{sky}" width="4" height="24"/>
        <texture name="tiles" type="2d" builtin="checker" rgb1="0.72 0.74 0.76"
                 rgb2="0.64 0.67 0.7" width="128" height="128"/>
        <material name="tiles" texture="tiles" texuniform="true" specular="0"
                  texrepeat="{1 / tile_size} {1 / tile_size}"/>
      </asset>
      <worldbody>
        <camera fovy="{FIELD_OF_VIEW}"/>
        <light directional="true" diffuse="0.5 0.5 0.48" specular="0.2 0.2 0.2"/>
      </worldbody>
    </mujoco>""")


def _add_assets(
    spec: mujoco.MjSpec, scene: Scene, texture_variants: set[tuple[int | None, bool]]
) -> None:
    """Add the assets of `scene` to `spec`. Each texture variant is (texture ID, is desaturated)."""
    for mesh_id, arrays in scene.meshes.items():
        mesh = spec.add_mesh(name=f"mesh{mesh_id}")
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # the volume may be zero
        supports_normals = hasattr(mesh, "userfacenormal")  # MuJoCo 3.3 computes normals instead
        for name, values in arrays.items():
            if supports_normals or not name.endswith("normal"):
                setattr(mesh, f"user{name}", values.ravel())
    for field_id, (size, heights) in scene.height_fields.items():
        row_count, column_count = heights.shape
        spec.add_hfield(
            name=f"hfield{field_id}",
            size=size,
            nrow=row_count,
            ncol=column_count,
            userdata=heights.ravel(),
        )
    for texture_id, is_desaturated in texture_variants:
        if texture_id is None:
            continue
        texture, types = scene.textures[texture_id], mujoco.mjtTexture
        texture_spec = spec.add_texture(name=f"texture{texture_id}-{is_desaturated}")
        texture_spec.type = types.mjTEXTURE_CUBE if texture.is_cube else types.mjTEXTURE_2D
        texture_spec.height, texture_spec.width, texture_spec.nchannel = texture.pixels.shape
        pixels = _desaturate_colors(texture.pixels) if is_desaturated else texture.pixels
        texture_spec.data = pixels.tobytes()


def _add_shape(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, shape: Shape, name: str, is_desaturated: bool
) -> None:
    color = _desaturate_colors(np.array(shape.color)) if is_desaturated else shape.color
    material = spec.add_material(name=name, rgba=color, specular=0.25)
    if shape.texture_id is not None:
        material.textures[_RGB_TEXTURE_ROLE] = f"texture{shape.texture_id}-{is_desaturated}"
        material.texrepeat, material.texuniform = shape.texture_repeat[:2], shape.texture_repeat[2]
    geom = body.add_geom(name=name, material=name, pos=shape.position, quat=shape.quaternion)
    geom.type, geom.size = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.geom_type.upper()}"), shape.size
    geom.contype = geom.conaffinity = 0
    if shape.asset_id is not None:
        setattr(geom, f"{shape.geom_type}name", f"{shape.geom_type}{shape.asset_id}")


def _desaturate_colors(colors: np.ndarray) -> np.ndarray:
    result, gray = colors.copy(), colors[..., :3].mean(axis=-1, keepdims=True)
    result[..., :3] = gray + ROBOT_SATURATION * (colors[..., :3] - gray)
    return result
