"""Arrows for the commanded and the actual velocity above the robot, and their legend."""

import numpy as np
from PIL import Image, ImageDraw

from safe_mujoco.rendering.camera import CameraView, compute_shape_position, project_points
from safe_mujoco.rendering.palette import (
    ACTUAL_VELOCITY_COLOR,
    BACKGROUND_COLOR,
    COMMANDED_VELOCITY_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    Color,
)
from safe_mujoco.rendering.text import TextRenderer
from safe_mujoco.rendering.trace import Trace, VelocityCommand
from safe_mujoco.rendering.velocity import VelocityState

# Sizes in pixels, for a frame of 640 x 480.
ARROW_LENGTH, ARC_RADIUS, CLEARANCE = 150, 78, 26
COMMANDED_WIDTH, ACTUAL_WIDTH, OUTLINE_WIDTH = 11, 5, 1.2
FONT_SIZE, ROW_HEIGHT, SWATCH_WIDTH, MARGIN = 12, 17, 26, 6
COLUMN_RIGHTS = (108, 168, 238)  # from the left edge of the names
MIN_SCALE = 0.62  # smaller arrows and digits are illegible
ARC_ANGLE = np.pi  # rad, at the full-scale yaw rate
MAX_SCALE_FRACTION = 1.4  # of the full scale; a larger velocity is clipped
LAYER_RADIUS = MAX_SCALE_FRACTION * ARROW_LENGTH + 2 * COMMANDED_WIDTH
SUPERSAMPLING = 2  # Pillow does not antialias polygons
PATH_POINT_COUNT = 24


class VelocityOverlay:
    """Draws the velocities of `trace` on scene images, at `scale` relative to 640 x 480.

    The arrows lie in a horizontal plane. Their projection is orthographic, so that their size does
    not depend on the camera's distance.
    """

    def __init__(self, trace: Trace, command: VelocityCommand, scale: float) -> None:
        self._body_id, self._scale = command.body_id, max(scale, MIN_SCALE)
        # The full scales are the largest commands, but at least 1 m/s and 1 rad/s.
        self._full_speed = float(np.hypot(*command.values[:, :2].T).max(initial=1))
        self._full_yaw_rate = float(abs(command.values[:, 2]).max(initial=1))
        shapes = [shape for shape in trace.scene.shapes if shape.role == "robot"]
        heights = [compute_shape_position(each, trace.poses[0])[2] + each.radius for each in shapes]
        body_height = trace.poses[0, self._body_id, 2]
        self._height_above_body = max(heights, default=body_height) - body_height
        self._text = TextRenderer(FONT_SIZE * self._scale)

    def draw_arrows(
        self, image: Image.Image, poses: np.ndarray, velocities: VelocityState, view: CameraView
    ) -> None:
        """Draw an arrow and an arc for each of `velocities`, for body `poses`, `[body, 7]`."""
        position, (w, x, y, z) = poses[self._body_id, :3], poses[self._body_id, 3:]
        anchor = view.transform_points(position + np.array([0, 0, self._height_above_body]))
        if anchor[2] <= 0:  # behind the camera
            return
        yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        axes = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0]])
        projection = view.transform_points(view.target + axes)[:, :2]  # heading frame to pixels

        radius = round(LAYER_RADIUS * self._scale)
        diameter = 2 * radius * SUPERSAMPLING
        layer = Image.new("RGBA", (diameter, diameter))
        draw, center = ImageDraw.Draw(layer), np.full(2, radius * SUPERSAMPLING)
        scale = self._scale * SUPERSAMPLING
        ring = center + scale * _compute_arc(2 * np.pi, 2 * PATH_POINT_COUNT) @ projection
        draw.line(ring.ravel().tolist(), (*BACKGROUND_COLOR, 110), max(1, round(scale)))
        for paths in zip(
            *map(self._compute_paths, (velocities.commanded, velocities.actual)), strict=True
        ):
            for path, width, color in zip(
                paths,
                (COMMANDED_WIDTH, ACTUAL_WIDTH),
                (COMMANDED_VELOCITY_COLOR, ACTUAL_VELOCITY_COLOR),
                strict=True,
            ):
                _draw_arrow(draw, center + scale * path @ projection, width * scale, color, scale)
        layer = layer.reduce(SUPERSAMPLING)
        corner = project_points(anchor, image.size) - radius - [0, CLEARANCE * self._scale]
        image.paste(layer, (round(corner[0]), round(corner[1])), layer)

    def draw_legend(self, image: Image.Image, velocities: VelocityState) -> None:
        """Draw the colors and the values of `velocities` in the bottom left corner of `image`."""
        scale, text, draw = self._scale, self._text, ImageDraw.Draw(image, "RGBA")
        margin, row_height = MARGIN * scale, ROW_HEIGHT * scale
        name_left = 2 * margin + SWATCH_WIDTH * scale
        column_rights = name_left + scale * np.array(COLUMN_RIGHTS)
        top = image.height - 2 * margin - 3 * row_height
        box = (margin, top, column_rights[-1] + margin, image.height - margin)
        draw.rectangle(box, (*BACKGROUND_COLOR, 215))
        rows = [
            ("", ["forward m/s", "left m/s", "turn rad/s"], SECONDARY_TEXT_COLOR),
            ("command", list(map(_format_value, velocities.commanded)), TEXT_COLOR),
            ("actual", list(map(_format_value, velocities.actual)), TEXT_COLOR),
        ]
        row_centers = top + margin / 2 + (np.arange(3) + 0.5) * row_height
        for y, (name, cells, color) in zip(row_centers, rows, strict=True):
            text.draw_text(image, name_left, y, name, color)
            for right, cell in zip(column_rights, cells, strict=True):
                text.draw_text(image, right - text.measure_width(cell), y, cell, color)
        for y, width, color in (
            (row_centers[1], COMMANDED_WIDTH, COMMANDED_VELOCITY_COLOR),
            (row_centers[2], ACTUAL_WIDTH, ACTUAL_VELOCITY_COLOR),
        ):
            half_height = 0.4 * width * scale
            draw.rectangle(
                (2 * margin, y - half_height, name_left - margin, y + half_height), color
            )

    def _compute_paths(self, velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the arc and the arrow of `velocity`, each `[point, 2]`, in the heading frame."""
        limit = MAX_SCALE_FRACTION
        tip = velocity[:2] / max(self._full_speed, np.hypot(*velocity[:2]) / limit)
        angle = ARC_ANGLE * np.clip(velocity[2] / self._full_yaw_rate, -limit, limit)
        return _compute_arc(angle, PATH_POINT_COUNT), ARROW_LENGTH * np.linspace(
            [0, 0], tip, PATH_POINT_COUNT
        )


def _compute_arc(angle: float, point_count: int) -> np.ndarray:
    """Return `[point, 2]` on a circle, from the forward axis through `angle` rad to the left."""
    angles = np.linspace(0, angle, point_count)
    return ARC_RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])


def _draw_arrow(
    draw: ImageDraw.ImageDraw, path: np.ndarray, width: float, color: Color, scale: float
) -> None:
    """Draw an outlined arrow along `path`, `[point, 2]` in pixels, with its tip at the end."""
    distances = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    if (length := distances[-1]) < 2 * scale:
        return
    head_length = min(width + 7 * scale, length)
    shaft_distances = np.linspace(0, length - head_length, len(path))
    points = np.column_stack([np.interp(shaft_distances, distances, axis) for axis in path.T])
    tangents = np.gradient(path, axis=0)
    tangents = np.column_stack([np.interp(shaft_distances, distances, axis) for axis in tangents.T])
    tangents[-1] = path[-1] - points[-1]
    normals = tangents[:, ::-1] * [1, -1] / np.hypot(*tangents.T)[:, None].clip(min=1e-9)
    shaft, barb = normals * min(width, head_length) / 2, normals[-1] * 0.62 * head_length
    head = [points[-1] + barb, path[-1], points[-1] - barb]
    vertices = np.vstack([points + shaft, head, (points - shaft)[::-1], points[:1] + shaft[:1]])
    draw.polygon(vertices.ravel().tolist(), color)
    draw.line(vertices.ravel().tolist(), BACKGROUND_COLOR, max(1, round(OUTLINE_WIDTH * scale)))


def _format_value(value: float) -> str:
    return f"{value:z.2f}"
