"""The options of `render`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from safe_mujoco.utils.options import Options

Backend = Literal["auto", "opengl", "raytracer"]
PixelCount = Annotated[int, Field(ge=240, le=4096, multiple_of=2)]


class RenderOptions(Options):
    """Segment selection, frame size and backend of a video."""

    speed: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Playback speed as a multiple of real time: 1 by default, or 0.25 with reel."""
    reel: PositiveInt | None = None
    """Render only this many of the most severe violations, in slow motion."""
    time: NonNegativeFloat | None = None
    """Episode time of a PNG, in s. The default is the peak of the most severe violation."""
    size: tuple[PixelCount, PixelCount] = (640, 480)
    """Width and height of each viewport, in pixels: [640, 480]."""
    backend: Backend = "auto"
    """opengl, raytracer, or auto: OpenGL if it initializes, otherwise the ray tracer."""
