"""A texture that makes the relief of a height field visible."""

import numpy as np
from PIL import Image

MAX_TEXTURE_SIZE, MAX_TEXELS_PER_CELL = 2048, 8
# A low light exaggerates slopes. From this side, no camera preset looks along its direction.
LIGHT_DIRECTION = np.array([0.82, -0.42, 0.39])
SHADING_RANGE = (0.45, 1.25)  # of the brightness of level ground
LOW_COLOR, HIGH_COLOR = (150, 158, 168), (200, 198, 192)
CHECKER_CONTRAST = 0.035


def create_relief_texture(size: list[float], heights: np.ndarray, tile_size: float) -> np.ndarray:
    """Return `[row, column, 3]` bytes with hill shading, a color ramp by height, and tiles.

    Args:
        size: The `size` of the height field: its x and y radii and its height, in m.
        heights: Its elevation data, `[y, x]`, from 0 to 1.
        tile_size: The side of a tile, in m. Tiles show motion over level ground.
    """
    cell_counts = np.maximum(np.subtract(heights.shape[::-1], 1), 1)
    width, height = np.minimum(MAX_TEXELS_PER_CELL * cell_counts.clip(min=64), MAX_TEXTURE_SIZE)
    # The corners of the texture are the centers of the corner samples of `heights`.
    box = (0.5, 0.5, heights.shape[1] - 0.5, heights.shape[0] - 0.5)
    image = Image.fromarray(heights.astype(np.float32))
    texels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))
    x, y = (
        np.linspace(-radius, radius, count, dtype=np.float32)
        for radius, count in zip(size[:2], (width, height), strict=True)
    )
    slope_y, slope_x = np.gradient(size[2] * texels, y[1] - y[0], x[1] - x[0])
    light_x, light_y = (LIGHT_DIRECTION[:2] / LIGHT_DIRECTION[2]).tolist()
    shading = (1 - light_x * slope_x - light_y * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    is_dark_tile = (x // tile_size + y[:, None] // tile_size) % 2
    brightness = shading.clip(*SHADING_RANGE) * (1 - CHECKER_CONTRAST * is_dark_tile)
    channels = [
        ((low + (high - low) * texels) * brightness).clip(0, 255).astype(np.uint8)
        for low, high in zip(LOW_COLOR, HIGH_COLOR, strict=True)
    ]
    return np.stack(channels, axis=-1)[::-1]  # a texture's first row is at the maximum y
