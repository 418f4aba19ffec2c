"""Rendering of an episode in progress, for Gymnasium's `render`."""

import numpy as np
from PIL import Image

from safe_mujoco.rendering.annotations import AnnotationRenderer
from safe_mujoco.rendering.backends import Renderer, create_renderers
from safe_mujoco.rendering.camera import Camera
from safe_mujoco.rendering.frame_state import FrameStateSampler
from safe_mujoco.rendering.frames import get_overlay_scale
from safe_mujoco.rendering.hud import HudRenderer
from safe_mujoco.rendering.options import RenderOptions
from safe_mujoco.rendering.segments import HIGHLIGHT_DURATION
from safe_mujoco.rendering.trace import Trace


class LiveRenderer:
    """Renders traces of one scene with one backend, which is created on first use."""

    def __init__(self) -> None:
        self._options = RenderOptions()
        self._renderer: Renderer | None = None

    def render_last_step(self, trace: Trace, duration: float) -> np.ndarray:
        """Return the end of `trace` as `[height, width, 3]` bytes, on a `duration` s timeline."""
        size, backend = self._options.size, self._options.backend
        scale = get_overlay_scale(size)
        hud = HudRenderer(trace, size, scale, max(duration, trace.duration))
        view = Camera.compute_live_view(trace, hud.scene_size)
        if self._renderer is None:
            (self._renderer,) = create_renderers(
                trace.scene, view.distance, hud.scene_size, backend, max_count=1
            )
        state = FrameStateSampler(trace, HIGHLIGHT_DURATION).sample_state(trace.duration)
        self._renderer.scene.set_state(state.poses, state.get_highlight_colors(), view)
        scene_image = Image.fromarray(self._renderer.render_image(view))
        AnnotationRenderer(trace, hud.scene_size, scale).draw_annotations(scene_image, state, view)
        return np.array(hud.compose_frame(scene_image, state, ""))

    def close(self) -> None:
        """Release the backend."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
