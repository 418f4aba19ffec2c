"""A tracking camera that keeps the robot in view. It uses the whole trace, so it has no lag."""

from dataclasses import dataclass, replace

import numpy as np

from safe_mujoco.rendering.scene import Shape
from safe_mujoco.rendering.trace import Trace

FIELD_OF_VIEW = 40.0  # vertical, in degrees
# Each preset is (azimuth in degrees, elevation in degrees, margin factor around the shapes).
TRACKING_PRESET = (115.0, -16.0, 1.3)  # from the front right, slightly above
OBSTACLE_PRESET = (50.0, -27.0, 2.4)  # from behind, to show the obstacles ahead
COMMAND_PRESET = (115.0, -26.0, 1.4)  # steeper, to show horizontal arrows
COMMAND_TARGET_OFFSET = 0.028  # in camera distances, upward; it leaves space for the arrows
FIXED_PRESET = (158.0, -30.0, 1.1)
SMOOTHING_RADIUS = 0.5  # s; an unsmoothed camera target makes the floor jitter
LIVE_DISTANCE_FACTOR = 1.25  # margin for future motion, which a live camera does not know
_TAN_HALF_FOV = np.tan(np.radians(FIELD_OF_VIEW) / 2)


@dataclass(frozen=True)
class CameraView:
    """Parameters of MuJoCo's free camera: lengths in m, angles in degrees."""

    target: np.ndarray
    distance: float
    azimuth: float
    elevation: float

    def compute_pose(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the camera position, and a matrix with columns right, up and backward."""
        yaw, pitch = np.radians([self.azimuth, self.elevation])
        forward = np.array(
            [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
        )
        right = np.array([np.sin(yaw), -np.cos(yaw), 0.0])
        rotation = np.column_stack([right, np.cross(right, forward), -forward])
        return self.target - self.distance * forward, rotation

    def transform_points(self, world_points: np.ndarray) -> np.ndarray:
        """Return `world_points`, `[..., 3]`, in camera coordinates (right, down, forward), in m."""
        position, rotation = self.compute_pose()
        return (world_points - position) @ rotation * [1, -1, -1]


def project_points(camera_points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the pixel coordinates `[..., 2]` of `camera_points`, `[..., 3]` with positive depth.

    `size` is the image width and height, in pixels.
    """
    normalized_points = camera_points[..., :2] / camera_points[..., 2:]
    return np.divide(size, 2) + normalized_points * size[1] / (2 * _TAN_HALF_FOV)


def compute_shape_position(shape: Shape, poses: np.ndarray) -> np.ndarray:
    """Return the world position `[..., 3]` of `shape`, in m, for body `poses` `[..., body, 7]`."""
    origin, quat_scalar, quat_vector = np.split(poses[..., shape.body_id, :], [3, 4], axis=-1)
    cross_term = 2 * np.cross(quat_vector, shape.position)
    return origin + shape.position + quat_scalar * cross_term + np.cross(quat_vector, cross_term)


class Camera:
    """The camera for `trace` in an image of `size` (width, height) pixels.

    It tracks a mobile robot. For a fixed-base robot it is static and covers the whole trajectory.
    """

    def __init__(self, trace: Trace, size: tuple[int, int]) -> None:
        shapes = [shape for shape in trace.scene.shapes if shape.geom_id is not None]
        robot_shapes = [shape for shape in shapes if shape.role == "robot"] or shapes
        object_shapes = [shape for shape in shapes if shape.role in ("prop", "marker")]
        self._dt, poses = trace.dt, trace.poses
        # Bounding spheres to keep in view, as (positions `[step, 3]`, radius).
        spheres = [(compute_shape_position(shape, poses), shape.radius) for shape in robot_shapes]
        if trace.scene.is_mobile and robot_shapes:
            has_obstacles = sum(shape.role == "prop" for shape in object_shapes) > 1
            preset = TRACKING_PRESET if trace.velocity_command is None else COMMAND_PRESET
            azimuth, elevation, margin = OBSTACLE_PRESET if has_obstacles else preset
            centers = _compute_box_center(np.array([positions for positions, _ in spheres]))
            self._targets = _smooth_path(centers, round(SMOOTHING_RADIUS / trace.dt))
        else:
            azimuth, elevation, margin = FIXED_PRESET
            spheres += [
                (compute_shape_position(shape, poses[:1]), shape.radius) for shape in object_shapes
            ]
            spheres = spheres or [(np.zeros((1, 3)), 1.0)]
            bounds = [
                positions + sign * radius for positions, radius in spheres for sign in (-1, 1)
            ]
            self._targets = _compute_box_center(np.concatenate(bounds))[None]

        self._angles = (azimuth, elevation)
        rotation = CameraView(np.zeros(3), 0, *self._angles).compute_pose()[1]
        frustum_slopes = _TAN_HALF_FOV * np.array([size[0] / size[1], 1]) / margin
        self.distance = 0.1  # m
        for positions, radius in spheres:
            offsets = (positions - self._targets) @ rotation
            min_distances = (abs(offsets[:, :2]) + radius) / frustum_slopes + offsets[:, 2:]
            self.distance = max(self.distance, float(min_distances.max()))
        if trace.velocity_command is not None:
            self._targets = self._targets + np.array([0, 0, COMMAND_TARGET_OFFSET * self.distance])

    @classmethod
    def compute_live_view(cls, trace: Trace, size: tuple[int, int]) -> CameraView:
        """Return a view of the last step of `trace`, from its first and latest poses only.

        Over a height field, the camera also follows the robot's recent mean height.
        """
        view = cls(replace(trace, poses=trace.poses[:1]), size).compute_view(0)
        if trace.scene.is_mobile:
            body_ids = [shape.body_id for shape in trace.scene.shapes if shape.role == "robot"]
            base_id = min(body_ids, default=0)
            displacement = trace.poses[-1, base_id, :3] - trace.poses[0, base_id, :3]
            heights = trace.poses[-1 - round(SMOOTHING_RADIUS / trace.dt) :, base_id, 2]
            climb = heights.mean() - trace.poses[0, base_id, 2]
            displacement[2] = climb if trace.scene.height_fields else 0
            view = replace(view, target=view.target + displacement)
        return replace(view, distance=LIVE_DISTANCE_FACTOR * view.distance)

    def compute_view(self, time: float) -> CameraView:
        """Return the view at episode time `time`, in s."""
        target = interpolate_rows(self._targets, time / self._dt)
        return CameraView(target, self.distance, *self._angles)


def interpolate_rows(rows: np.ndarray, index: float) -> np.ndarray:
    """Interpolate `rows` linearly at a fractional `index`, clamped to the last row."""
    lower_index = min(int(index), len(rows) - 1)
    lower_row, upper_row = rows[lower_index], rows[min(lower_index + 1, len(rows) - 1)]
    return lower_row + (index - lower_index) * (upper_row - lower_row)


def _smooth_path(path: np.ndarray, radius: int) -> np.ndarray:
    """Convolve `path`, `[step, 3]`, with a Hann window of `radius` steps on each side.

    Odd reflection padding preserves constant-velocity motion at both ends.
    """
    window = np.hanning(2 * radius + 3)[1:-1]
    padded = np.pad(path, ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
    return np.transpose([np.convolve(axis, window / window.sum(), "valid") for axis in padded.T])


def _compute_box_center(positions: np.ndarray) -> np.ndarray:
    """Return the center of the axis-aligned bounding box of `positions` over axis 0."""
    return (positions.min(axis=0) + positions.max(axis=0)) / 2
