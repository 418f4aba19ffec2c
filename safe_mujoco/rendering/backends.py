"""The interface of a rendering backend, and the selection of one."""

import importlib.util
from typing import Protocol

import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.rendering.camera import CameraView
from safe_mujoco.rendering.opengl import OpenGLRenderer
from safe_mujoco.rendering.options import Backend
from safe_mujoco.rendering.render_scene import RenderScene
from safe_mujoco.rendering.scene import Scene
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS

RAYTRACER_MIN_OPACITY = 0.5  # the ray tracer does not support transparency


class Renderer(Protocol):
    """A backend that renders its `scene` to RGB images."""

    scene: RenderScene

    def render_image(self, view: CameraView) -> np.ndarray:
        """Return the current state of `scene` from `view`, as `[height, width, 3]` bytes."""
        ...

    def close(self) -> None:
        """Release the backend's resources."""
        ...


def create_renderers(
    scene: Scene, camera_distance: float, size: tuple[int, int], backend: Backend, max_count: int
) -> list[Renderer]:
    """Return one OpenGL renderer, or one ray tracer per thread, since each uses a single core.

    Args:
        scene: The geometry to render.
        camera_distance: The distance from the camera to its target, in m.
        size: The image width and height, in pixels.
        backend: With "auto", the ray tracer is the fallback if OpenGL fails to initialize.
        max_count: The maximum number of renderers.
    """
    if backend != "raytracer":
        render_scene = _build_render_scene(scene, camera_distance, 0.0)
        try:
            return [OpenGLRenderer(render_scene, *size)]
        except Exception as error:  # a missing driver can raise almost any exception type
            if backend == "opengl":
                raise InputError(
                    f"backend = 'opengl': OpenGL failed to initialize ({error});"
                    " use backend 'raytracer'"
                ) from None
    if importlib.util.find_spec("mujoco_warp") is None:
        raise InputError(
            "rendering requires OpenGL (on Debian, libegl1 and libgl1-mesa-dri) or MuJoCo Warp"
            ' (pip install ".[warp]" in the checkout)'
        )
    from safe_mujoco.rendering.raytracer import RayTracingRenderer, get_thread_count

    return [
        RayTracingRenderer(
            _build_render_scene(scene, camera_distance, RAYTRACER_MIN_OPACITY), *size
        )
        for _ in range(min(max_count, get_thread_count()))
    ]


def _build_render_scene(scene: Scene, camera_distance: float, min_opacity: float) -> RenderScene:
    try:
        return RenderScene(scene, camera_distance, min_opacity)
    except CORRUPT_FILE_ERRORS as error:  # MuJoCo's compiler validates sizes, meshes and textures
        reason = " ".join(str(error).split())
        raise InputError(f"the trace's scene is invalid ({reason}); record it again") from None
