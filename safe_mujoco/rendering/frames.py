"""Rendering of a trace to a sequence of frames."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from safe_mujoco.rendering.annotations import AnnotationRenderer
from safe_mujoco.rendering.backends import Renderer, create_renderers
from safe_mujoco.rendering.camera import Camera, CameraView
from safe_mujoco.rendering.frame_state import FrameState, FrameStateSampler
from safe_mujoco.rendering.hud import HudRenderer
from safe_mujoco.rendering.options import Backend
from safe_mujoco.rendering.segments import HIGHLIGHT_DURATION, VideoSegment
from safe_mujoco.rendering.trace import Trace


def render_frames(
    trace: Trace,
    segments: Sequence[VideoSegment],
    fps: float,
    size: tuple[int, int],
    backend: Backend,
    timeline_duration: float,
) -> Generator[np.ndarray]:
    """Yield the frames of each segment in order, as `[height, width, 3]` bytes.

    Args:
        trace: The episode to render.
        segments: The time intervals to render, with their playback speeds.
        fps: The frame rate, in frames per second.
        size: The frame width and height, in pixels.
        backend: The rendering backend.
        timeline_duration: The length of the HUD's timeline, in s.
    """
    scale = get_overlay_scale(size)
    hud = HudRenderer(trace, size, scale, timeline_duration)
    camera = Camera(trace, hud.scene_size)
    annotations = AnnotationRenderer(trace, hud.scene_size, scale)

    def render_frame(renderer: Renderer, time: float) -> tuple[FrameState, CameraView, np.ndarray]:
        state, view = sampler.sample_state(time), camera.compute_view(time)
        renderer.scene.set_state(state.poses, state.get_highlight_colors(), view)
        return state, view, renderer.render_image(view)

    with contextlib.ExitStack() as stack:
        frame_count = sum(segment.count_frames(fps) for segment in segments)
        renderers = create_renderers(
            trace.scene, camera.distance, hud.scene_size, backend, frame_count
        )
        for renderer in renderers:
            stack.callback(renderer.close)
        executor = stack.enter_context(ThreadPoolExecutor(len(renderers)))
        # An OpenGL context is bound to its thread, and the ray tracer compiles its kernels in the
        # first batch, so only the ray tracer's later batches run in parallel.
        map_batch = map
        for segment in segments:
            sampler = FrameStateSampler(trace, HIGHLIGHT_DURATION * segment.speed)
            times = segment.iterate_frame_times(fps)
            caption = segment.caption + f"   {segment.speed:g}x speed" * (segment.speed != 1)
            while batch := list(itertools.islice(times, len(renderers))):
                for state, view, pixels in map_batch(render_frame, renderers, batch):
                    scene_image = Image.fromarray(pixels)
                    annotations.draw_annotations(scene_image, state, view)
                    yield np.asarray(hud.compose_frame(scene_image, state, caption))
                map_batch = executor.map if len(renderers) > 1 else map


def get_overlay_scale(size: tuple[int, int]) -> float:
    """Return the scale of text and annotations in a frame of `size`, relative to 640 x 480."""
    return min(size[0] / 640, size[1] / 480)
