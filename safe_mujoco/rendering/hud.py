"""The head-up display (HUD): a title bar, and a budget bar and a timeline for each cost."""

import numpy as np
from PIL import Image, ImageDraw

from safe_mujoco.rendering.frame_state import CostState, FrameState
from safe_mujoco.rendering.palette import (
    BACKGROUND_COLOR,
    BAR_BACKGROUND_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    Color,
    get_color,
)
from safe_mujoco.rendering.text import TextRenderer
from safe_mujoco.rendering.trace import CostTrace, Trace
from safe_mujoco.utils.formatting import format_number

# Sizes in pixels, for a frame of 640 x 480.
TITLE_HEIGHT, ROW_HEIGHT, MARGIN, FONT_SIZE = 26, 20, 8, 12
MAX_NAME_WIDTH, BAR_WIDTH, VALUE_WIDTH = 110, 80, 215
MAX_ROWS_HEIGHT_FRACTION = 0.45  # of the frame height; with many costs, the rows shrink


class HudRenderer:
    """Composes frames of `size` (width, height) pixels from a scene image and the HUD of `trace`.

    `scale` is the frame size relative to 640 x 480, and `duration` the timeline length in s.
    """

    def __init__(self, trace: Trace, size: tuple[int, int], scale: float, duration: float) -> None:
        (width, height), cost_count = size, len(trace.costs)
        self._trace, self._duration, self._margin = trace, duration, MARGIN * scale
        self._row_height = min(ROW_HEIGHT * scale, MAX_ROWS_HEIGHT_FRACTION * height / cost_count)
        self._title_text = TextRenderer(FONT_SIZE * scale)
        self._row_text = TextRenderer(FONT_SIZE * self._row_height / ROW_HEIGHT)
        self._scene_top = round(TITLE_HEIGHT * scale)
        self._rows_top = round(height - cost_count * self._row_height - self._margin)
        self.scene_size = (width, self._rows_top - self._scene_top)

        names = [
            self._row_text.truncate_text(cost.name, MAX_NAME_WIDTH * scale) for cost in trace.costs
        ]
        bar_left = 2 * self._margin + max(map(self._row_text.measure_width, names))
        self._bar_x_range = (bar_left, bar_left + BAR_WIDTH * scale)
        self._timeline_x_range = (self._bar_x_range[1] + VALUE_WIDTH * scale, width - self._margin)
        self._background = Image.new("RGB", size, BACKGROUND_COLOR)
        for index, (name, cost) in enumerate(zip(names, trace.costs, strict=True)):
            y = self._compute_row_center(index)
            self._row_text.draw_text(self._background, self._margin, y, name, TEXT_COLOR)
            self._draw_timeline(cost, get_color(index), y)

    def compose_frame(
        self, scene_image: Image.Image, state: FrameState, caption: str
    ) -> Image.Image:
        """Return `scene_image` inside the HUD for `state`, with `caption` before the timestamp."""
        image = self._background.copy()
        image.paste(scene_image, (0, self._scene_top))
        self._draw_title_bar(image, state.time, caption)
        draw = ImageDraw.Draw(image)
        for index, cost_state in enumerate(state.cost_states):
            y = self._compute_row_center(index)
            self._draw_budget_bar(draw, cost_state, y)
            self._draw_budget_text(image, cost_state, y)
        x = self._convert_time_to_x(state.time)
        cursor = [(x, self._rows_top + self._margin / 2), (x, image.height - self._margin / 2)]
        draw.line(cursor, TEXT_COLOR, max(1, round(self._margin / 4)))
        return image

    def _compute_row_center(self, row_index: int) -> float:
        return self._rows_top + self._margin / 2 + (row_index + 0.5) * self._row_height

    def _convert_time_to_x(self, time: float) -> float:
        return float(np.interp(time, [0, self._duration], self._timeline_x_range))

    def _draw_title_bar(self, image: Image.Image, time: float, caption: str) -> None:
        text, y = self._title_text, self._scene_top / 2
        timestamp = f"{caption}   {time:.2f} s"
        timestamp_left = image.width - self._margin - text.measure_width(timestamp)
        text.draw_text(image, timestamp_left, y, timestamp, TEXT_COLOR)
        max_timestamp_width = text.measure_width(f"{caption}   {self._duration:.2f} s")
        max_title_width = image.width - 3 * self._margin - max_timestamp_width
        title = text.truncate_text(self._trace.title, max_title_width)
        text.draw_text(image, self._margin, y, title, TEXT_COLOR)

    def _draw_timeline(self, cost: CostTrace, color: Color, y: float) -> None:
        """Draw the cost of each step as a bar chart, with violations at full height.

        The chart is underlined from the step at which the budget is exceeded.
        """
        draw, trace = ImageDraw.Draw(self._background), self._trace
        half_height, end_x = 0.3 * self._row_height, self._convert_time_to_x(trace.duration)
        box = (self._timeline_x_range[0], y - half_height, end_x, y + half_height)
        draw.rectangle(box, BAR_BACKGROUND_COLOR)
        totals = cost.compute_cumulative_cost(trace.step_count)
        heights = np.diff(totals).clip(min=0) / (np.diff(totals).max(initial=0) or 1)
        heights[cost.select_violation_records()["step"]] = 1
        for step in np.flatnonzero(heights > 0):
            left = self._convert_time_to_x(step * trace.dt)
            right = self._convert_time_to_x((step + 1) * trace.dt)
            top = y + half_height * (1 - 2 * heights[step])
            draw.rectangle((left, top, right, y + half_height), color)
        if cost.exceeds_budget(totals[-1]):
            left = self._convert_time_to_x((cost.exceeds_budget(totals).argmax() - 1) * trace.dt)
            underline = (left, y + 1.2 * half_height, end_x, y + 1.4 * half_height)
            draw.rectangle(underline, WARNING_COLOR)

    def _draw_budget_bar(self, draw: ImageDraw.ImageDraw, state: CostState, y: float) -> None:
        """Draw the cumulative cost relative to the budget or, without one, to the episode total."""
        (left, right), half_height = self._bar_x_range, self._row_height / 4
        cost, total, top, bottom = state.cost, state.total, y - half_height, y + half_height
        draw.rectangle((left, top, right, bottom), BAR_BACKGROUND_COLOR)
        if total > 0:
            budget = cost.budget.total
            full_scale = cost.records["amount"].sum() if budget is None else budget
            fill_right = left + (right - left) * total / max(full_scale, total)
            draw.rectangle((left, top, fill_right, bottom), state.color)
        if cost.exceeds_budget(total):
            outline_width = max(1, round(half_height / 2.5))
            draw.rectangle((left, top, right, bottom), None, WARNING_COLOR, outline_width)

    def _draw_budget_text(self, image: Image.Image, state: CostState, y: float) -> None:
        """Draw the cumulative cost and the budget status between the bar and the timeline."""
        cost, total = state.cost, state.total
        budget, is_exceeded = cost.budget.total, cost.exceeds_budget(total)
        if budget is not None:
            amount = f"{format_number(total)} / {format_number(budget)} {cost.unit}"
            difference = format_number(abs(round(budget - total, 9)))
            status = f"OVER by {difference}" if is_exceeded else f"{difference} left"
        else:
            amount, chance = f"{format_number(total)} {cost.unit}", cost.budget.chance
            status = f"chance budget {100 * chance:g}%" if chance else "no budget"
        text, amount_left = self._row_text, self._bar_x_range[1] + self._margin
        status_left = self._timeline_x_range[0] - self._margin - text.measure_width(status)
        amount = text.truncate_text(amount, status_left - amount_left - self._margin / 2)
        text.draw_text(image, amount_left, y, amount, WARNING_COLOR if is_exceeded else TEXT_COLOR)
        status_color = WARNING_COLOR if is_exceeded else SECONDARY_TEXT_COLOR
        text.draw_text(image, status_left, y, status, status_color)
