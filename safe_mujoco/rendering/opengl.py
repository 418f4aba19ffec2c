"""The rendering backend that uses MuJoCo's OpenGL renderer."""

import os
import sys
from typing import Any

import mujoco
import numpy as np

from safe_mujoco.rendering.camera import CameraView
from safe_mujoco.rendering.render_scene import RenderScene
from safe_mujoco.utils.llvm import preload_triton_library


class OpenGLRenderer:
    """Renders `scene` offscreen. The constructor raises if it cannot create an OpenGL context."""

    def __init__(self, scene: RenderScene, width: int, height: int) -> None:
        self.scene, model = scene, scene.model
        preload_triton_library()
        self._gl_context = _get_gl_context_class()(width, height)
        self._gl_context.make_current()
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        self._mjr_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._mjr_context)
        self._mjv_scene = mujoco.MjvScene(model, model.ngeom + 1)
        self._mjv_scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._mjv_scene.flags[mujoco.mjtRndFlag.mjRND_FOG] = True
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._camera, self._options = mujoco.MjvCamera(), mujoco.MjvOption()

    def render_image(self, view: CameraView) -> np.ndarray:
        """Return the current state of `scene` from `view`, as `[height, width, 3]` bytes."""
        camera, model, data = self._camera, self.scene.model, self.scene.data
        camera.lookat, camera.distance = view.target, view.distance
        camera.azimuth, camera.elevation = view.azimuth, view.elevation
        # The camera is updated first, because mjv_updateScene centers the infinite plane on it.
        mujoco.mjv_updateCamera(model, data, camera, self._mjv_scene)
        mujoco.mjv_updateScene(
            model, data, self._options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, self._mjv_scene
        )
        self._gl_context.make_current()
        mujoco.mjr_render(self._viewport, self._mjv_scene, self._mjr_context)
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._mjr_context)
        return pixels[::-1]

    def close(self) -> None:
        """Free the MuJoCo and OpenGL contexts."""
        self._gl_context.make_current()
        self._mjr_context.free()
        self._gl_context.free()


def _get_gl_context_class() -> Any:
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        from mujoco.egl import GLContext  # MuJoCo's default, GLFW, requires a display

        return GLContext
    return mujoco.GLContext
