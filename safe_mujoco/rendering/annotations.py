"""Annotations drawn over the scene image: keep-out regions, contact points, velocities, labels."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from safe_mujoco.rendering.camera import CameraView, project_points
from safe_mujoco.rendering.frame_state import CostState, FrameState, Violation
from safe_mujoco.rendering.palette import BACKGROUND_COLOR, TEXT_COLOR, Color
from safe_mujoco.rendering.text import TextRenderer
from safe_mujoco.rendering.trace import Trace
from safe_mujoco.rendering.velocity_overlay import VelocityOverlay
from safe_mujoco.utils.formatting import format_number

# Sizes in pixels, for a frame of 640 x 480.
FONT_SIZE, LABEL_HEIGHT, LABEL_SPACING, MARKER_RADIUS = 12.5, 20, 4, 7
NEAR_PLANE_DISTANCE = 0.05  # m
MAX_REGION_EXTENT = 1.5  # in camera distances from the camera target; a larger region is clipped


class Label(NamedTuple):
    """The label of one violation. `box` is (left, top, right, bottom), in pixels."""

    box: tuple[float, float, float, float]
    text: str
    color: Color
    violation: Violation


class AnnotationRenderer:
    """Annotates scene images of `size` (width, height) pixels, at `scale` relative to 640 x 480.

    Each cost has its own row, with a left and a right label, so labels never overlap.
    """

    def __init__(self, trace: Trace, size: tuple[int, int], scale: float) -> None:
        cost_names = [cost.name for cost in trace.costs if len(cost.select_violation_records())]
        self._row_indices = {name: index for index, name in enumerate(cost_names)}
        self._size, self._scale = size, scale
        unscaled_height = (LABEL_HEIGHT + LABEL_SPACING) * (len(cost_names) + 1)
        self._label_scale = min(scale, size[1] / unscaled_height)
        self._text = TextRenderer(FONT_SIZE * self._label_scale)
        command = trace.velocity_command
        self._velocity_overlay = command and VelocityOverlay(trace, command, scale)

    def draw_annotations(self, image: Image.Image, state: FrameState, view: CameraView) -> None:
        """Draw the annotations of `state` on `image`, seen from `view`."""
        draw, line_width = ImageDraw.Draw(image, "RGBA"), max(1, round(2 * self._scale))
        for cost_state in state.cost_states:
            self._draw_region(draw, cost_state, view)
        if self._velocity_overlay and state.velocities:
            self._velocity_overlay.draw_arrows(image, state.poses, state.velocities, view)
            self._velocity_overlay.draw_legend(image, state.velocities)
        labels = list(self.compute_labels(state))
        for (left, top, right, bottom), _, color, violation in labels:
            if (pixel := self._project_point(violation.position, view)) is not None:
                anchor = (right if left < self._size[0] / 2 else left, (top + bottom) / 2)
                draw.line([anchor, pixel], color, line_width)
                self._draw_marker(draw, pixel, MARKER_RADIUS * 0.4, color, color)
        for cost_state in state.cost_states:
            for violation in cost_state.violations:
                if violation.is_contact and (
                    pixel := self._project_point(violation.position, view)
                ):
                    self._draw_marker(draw, pixel, MARKER_RADIUS, cost_state.color, None)
        for (left, top, right, bottom), text, color, _ in labels:
            draw.rectangle((left, top, right, bottom), BACKGROUND_COLOR, color, line_width)
            text_left = left + 1.5 * LABEL_SPACING * self._label_scale
            self._text.draw_text(image, text_left, (top + bottom) / 2, text, TEXT_COLOR)

    def compute_labels(self, state: FrameState) -> Iterator[Label]:
        """Yield labels for the two most severe violations of each cost in `state`.

        The second label also gives the number of unlabeled violations.
        """
        image_width = self._size[0]
        spacing, height = LABEL_SPACING * self._label_scale, LABEL_HEIGHT * self._label_scale
        for cost_state in state.cost_states:
            cost, violations = cost_state.cost, cost_state.violations
            for column, violation in enumerate(violations[:2]):
                suffix = _format_measurement(violation, cost.measurement_unit)
                if column and len(violations) > 2:
                    suffix += f"  +{len(violations) - 2} more"
                name = violation.element.name.replace("_", " ")
                text = self._text.truncate_text(name, image_width / 2 - 6 * spacing, suffix)
                width = self._text.measure_width(text) + 3 * spacing
                left = image_width - spacing - width if column else spacing
                top = spacing + self._row_indices[cost.name] * (height + spacing)
                box = (left, top, left + width, top + height)
                yield Label(box, text, cost_state.color, violation)

    def _project_point(
        self, world_point: np.ndarray | None, view: CameraView
    ) -> tuple[float, float] | None:
        """Return the pixel of `world_point`, or None if it is None or behind the near plane."""
        if world_point is None:
            return None
        camera_point = view.transform_points(world_point)
        if camera_point[2] < NEAR_PLANE_DISTANCE:
            return None
        x, y = project_points(camera_point, self._size).tolist()
        return x, y

    def _draw_marker(
        self,
        draw: ImageDraw.ImageDraw,
        center: tuple[float, float],
        radius: float,
        color: Color,
        fill_color: Color | None,
    ) -> None:
        """Draw a circle with a white outline, so that it is visible on a geom of the same color."""
        x, y = center
        for padding, fill, outline, width in (
            (1.5, None, TEXT_COLOR, 1.5),
            (0, fill_color, color, 2.5),
        ):
            extent = (radius + padding) * self._scale
            box = (x - extent, y - extent, x + extent, y + extent)
            draw.ellipse(box, fill, outline, max(1, round(width * self._scale)))

    def _draw_region(self, draw: ImageDraw.ImageDraw, state: CostState, view: CameraView) -> None:
        """Draw the cost's keep-out region, if any, as a translucent box."""
        if state.cost.region is None:
            return
        max_extent = MAX_REGION_EXTENT * view.distance
        bounds = np.clip(state.cost.region, view.target - max_extent, view.target + max_extent)
        if (bounds[0] == bounds[1]).any():
            return
        fill_color = (*state.color, 30 if state.violations else 12)
        for axis, side in itertools.product(range(3), range(2)):
            indices = [
                np.roll([side, *corner], axis) for corner in ((0, 0), (0, 1), (1, 1), (1, 0))
            ]
            face = _clip_polygon(view.transform_points(bounds[indices, range(3)]))
            if len(face) > 2:
                vertices = project_points(face, self._size).ravel().tolist()
                draw.polygon(vertices, fill_color)
                draw.line(vertices + vertices[:2], (*state.color, 170), max(1, round(self._scale)))


def _format_measurement(violation: Violation, unit: str) -> str:
    """Return "  peak / limit unit", or an empty string for a physics failure."""
    if violation.element.is_failure:
        return ""
    peak, limit, precision = violation.peak, violation.element.limit, 3
    while precision < 7 and format_number(peak, precision) == format_number(limit, precision):
        precision += 1  # so that a small violation is not formatted as "15 / 15"
    return f"  {format_number(peak, precision)} / {format_number(limit, precision)} {unit}"


def _clip_polygon(vertices: np.ndarray) -> np.ndarray:
    """Clip a polygon, `[vertex, 3]` in camera coordinates, against the near plane."""
    clipped = []
    for vertex, next_vertex in zip(vertices, np.roll(vertices, -1, axis=0), strict=True):
        depth, next_depth = vertex[2] - NEAR_PLANE_DISTANCE, next_vertex[2] - NEAR_PLANE_DISTANCE
        if depth >= 0:
            clipped.append(vertex)
        if depth * next_depth < 0:
            clipped.append(vertex + (next_vertex - vertex) * depth / (depth - next_depth))
    return np.array(clipped)
