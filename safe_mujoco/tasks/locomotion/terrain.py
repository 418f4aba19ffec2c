"""Rough ground, slopes and steps, as one height field that replaces the floor plane."""

import math
from typing import Annotated, Self

import mujoco
import numpy as np
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import grid_sample

from safe_mujoco.errors import InputError
from safe_mujoco.utils.options import Options

HFIELD_NAME = "safe_mujoco/terrain"
CELL_SIZE = 0.1  # m; it is also the run of a step's riser
TILE_CELLS = 40
BUMP_CELLS = 2  # between the independent heights of rough ground
TREAD_CELLS = 4
PLATFORM_CELLS = 4  # from the center of a tile to the edge of its level top or bottom
MAX_TILE_COUNT = 32  # along each axis
SPAWN_RANGE = 6.0  # m from the origin, along each axis
MIN_DIFFICULTY = 0.5  # each tile scales its option by a factor from this to 1


class TerrainSettings(Options):
    """The `[task.terrain]` table. Each option that is not 0 adds its type of tile."""

    roughness: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Maximum height of the bumps of rough ground, in m."""
    slope: Annotated[float, Field(ge=0, le=0.7)] = 0.0
    """Maximum inclination of a slope, in rad."""
    step_height: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Maximum height of one step of a staircase, in m."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seed of the layout."""

    @model_validator(mode="after")
    def _check_relief(self) -> Self:
        if not (self.roughness or self.slope or self.step_height):
            raise ValueError("set at least one of roughness, slope and step_height")
        return self

    def replace_floor(self, spec: mujoco.MjSpec, travel_distance: float) -> None:
        """Turn the floor plane of `spec` into terrain, to `travel_distance` m from any start."""
        planes = [each for each in spec.worldbody.geoms if each.type == mujoco.mjtGeom.mjGEOM_PLANE]
        if len(planes) != 1:
            raise InputError(
                f"`terrain` replaces the floor, but the model's world has {len(planes)} planes;"
                " leave one plane or no fixed geom in it"
            )
        tile_size = CELL_SIZE * TILE_CELLS
        tile_count = math.ceil(2 * (SPAWN_RANGE + travel_distance) / tile_size)
        if tile_count > MAX_TILE_COUNT:
            raise InputError(
                f"the robot can travel {travel_distance:.3g} m in an episode, which is beyond the"
                " largest `terrain`; lower episode_steps"
            )
        heights = _generate_heights(self, tile_count)
        low, span, radius = heights.min(), np.ptp(heights), tile_count * tile_size / 2
        hfield = spec.add_hfield(name=HFIELD_NAME, size=[radius, radius, span, 1.0])
        hfield.nrow, hfield.ncol = heights.shape
        hfield.userdata = ((heights - low) / span).ravel().tolist()
        floor = planes[0]
        floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, HFIELD_NAME
        floor.pos, floor.quat = [0, 0, low], [1, 0, 0, 0]
        floor.material = ""  # videos shade the relief of a height field without a texture


class Terrain:
    """The ground heights of a `model` with terrain, on the device of the tensor `example`."""

    def __init__(self, model: mujoco.MjModel, example: Tensor) -> None:
        hfield = model.hfield(HFIELD_NAME)
        is_floor = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD)) & (
            model.geom_dataid == hfield.id
        )
        heights = model.geom_pos[is_floor][0, 2] + hfield.size[2] * hfield.data
        self._heights, self._radius = example.new_tensor(heights)[None, None], hfield.size[0]

    def get_heights(self, positions: Tensor) -> Tensor:
        """Return the height of the ground, `[world, point]`, under `[world, point, 2 or 3]`."""
        grid = positions[None, ..., :2] / self._radius
        return grid_sample(self._heights, grid, padding_mode="border", align_corners=True)[0, 0]


def _generate_heights(settings: TerrainSettings, tile_count: int) -> np.ndarray:
    """Return the heights, `[y, x]`, of square tiles whose borders are all at height 0."""
    rng, indices = np.random.default_rng(settings.seed), np.arange(TILE_CELLS)
    border_distances = np.minimum(indices, TILE_CELLS - indices)
    rings = np.minimum.outer(border_distances, border_distances)
    rings = rings.clip(max=TILE_CELLS // 2 - PLATFORM_CELLS)
    knots = indices[::BUMP_CELLS]
    interpolation = (1 - abs(indices[:, None] - knots) / BUMP_CELLS).clip(min=0)

    def generate_tile(kind: str) -> np.ndarray:
        size, sign = getattr(settings, kind) * rng.uniform(MIN_DIFFICULTY, 1), rng.choice([-1, 1])
        if kind == "slope":
            return sign * math.tan(size) * CELL_SIZE * rings
        if kind == "step_height":
            return sign * size * (rings // TREAD_CELLS)
        bumps = interpolation @ rng.uniform(-0.5, 0.5, (len(knots),) * 2) @ interpolation.T
        return size * bumps * (rings > 0)

    kinds = [kind for kind in ("roughness", "slope", "step_height") if getattr(settings, kind)]
    tiles = [
        [generate_tile(kinds[(row + column) % len(kinds)]) for column in range(tile_count)]
        for row in range(tile_count)
    ]
    return np.pad(np.block(tiles), (0, 1))
