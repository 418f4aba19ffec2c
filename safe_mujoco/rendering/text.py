"""Text rendering on frames."""

import functools
import math
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from safe_mujoco.rendering.palette import Color


class TextRenderer:
    """Draws single lines at `font_size` pixels.

    The font is DejaVu Sans, which covers many more scripts than Pillow's default font.
    """

    def __init__(self, font_size: float) -> None:
        font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        self._font = ImageFont.truetype(font_path, font_size)
        # Most strings are unchanged over many frames.
        self._get_mask = functools.lru_cache(256)(self._rasterize_text)

    def measure_width(self, text: str) -> int:
        """Return the width of `text`, in pixels."""
        return self._get_mask(text).width

    def truncate_text(self, text: str, max_width: float, suffix: str = "") -> str:
        """Return `text + suffix`, shortened to `max_width` pixels.

        An ellipsis replaces the middle of `text`, which is the least informative part of a name.
        """
        text = " ".join(text.split())
        result, end_length = text + suffix, min(len(text), 200) // 2
        while end_length and self._font.getlength(result) > max_width:
            end_length -= 1
            result = f"{text[:end_length]}…{text[len(text) - end_length :]}{suffix}"
        return result

    def draw_text(self, image: Image.Image, x: float, y: float, text: str, color: Color) -> None:
        """Draw `text` on `image` with its left edge at `x` and its vertical center at `y`."""
        mask = self._get_mask(text)
        image.paste(color, (round(x), round(y - mask.height / 2)), mask)

    def _rasterize_text(self, text: str) -> Image.Image:
        size = (math.ceil(self._font.getlength(text)) + 1, sum(self._font.getmetrics()))
        mask = Image.new("L", size)
        ImageDraw.Draw(mask).text((0, 0), text, 255, self._font)
        return mask
