"""The rendering backend that uses MuJoCo Warp's ray tracer: no display or system package needed."""

import mujoco_warp as mjw
import numpy as np
import warp as wp

from safe_mujoco.rendering.camera import CameraView
from safe_mujoco.rendering.render_scene import SKY_COLOR, RenderScene
from safe_mujoco.utils.logging import log_once
from safe_mujoco.utils.workers import get_core_count

MAX_THREAD_COUNT = 4  # each thread holds a copy of the meshes


def get_thread_count() -> int:
    """Return the number of rendering threads: 1 on CUDA, else one per core up to the maximum."""
    wp.config.log_level = wp.LOG_WARNING
    return 1 if wp.get_device().is_cuda else min(get_core_count(), MAX_THREAD_COUNT)


class RayTracingRenderer:
    """Renders `scene` at `width` x `height` pixels on Warp's default device."""

    def __init__(self, scene: RenderScene, width: int, height: int) -> None:
        self.scene, self._image_shape, model = scene, (height, width), scene.model
        log_once("Compiling the ray tracer, or loading it from Warp's cache")
        self._warp_model, self._warp_data = mjw.put_model(model), mjw.make_data(model)
        self._context = mjw.create_render_context(
            model,
            cam_res=(width, height),
            cam_active=[0],
            render_rgb=True,
            use_shadows=True,
            background_color=SKY_COLOR,
        )

    def render_image(self, view: CameraView) -> np.ndarray:
        """Return the current state of `scene` from `view`, as `[height, width, 3]` bytes."""
        (position, rotation), data = view.compute_pose(), self.scene.data
        data.cam_xpos[0], data.cam_xmat[0] = position, rotation.ravel()
        _upload_array(self._warp_model.geom_matid, self.scene.model.geom_matid)
        for name in ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir"):
            _upload_array(getattr(self._warp_data, name), getattr(data, name))
        mjw.refit_bvh(self._warp_model, self._warp_data, self._context)
        mjw.render(self._warp_model, self._warp_data, self._context)
        bgra = self._context.rgb_data.numpy().view(np.uint8).reshape(*self._image_shape, 4)
        return bgra[..., 2::-1].copy()

    def close(self) -> None:
        """Release the render context."""
        del self._context


def _upload_array(target: wp.array, values: np.ndarray) -> None:
    target.assign(values.reshape(target.numpy().shape))
