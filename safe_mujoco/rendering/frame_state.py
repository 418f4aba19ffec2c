"""The state that one frame shows: body poses, cumulative costs and active violations."""

import math
from dataclasses import dataclass

import numpy as np

from safe_mujoco.rendering.camera import compute_shape_position, interpolate_rows
from safe_mujoco.rendering.events import compute_overshoot
from safe_mujoco.rendering.palette import Color, get_color
from safe_mujoco.rendering.trace import CostTrace, Element, Trace
from safe_mujoco.rendering.velocity import VelocityState, sample_velocities


@dataclass(frozen=True)
class Violation:
    """An element that is highlighted in a frame, with its peak measurement."""

    element: Element
    peak: float
    position: np.ndarray | None
    """The contact point or else the element's center, in m; None if it has no visible shape."""
    is_contact: bool


@dataclass(frozen=True)
class CostState:
    """The state of one cost in one frame."""

    cost: CostTrace
    color: Color
    total: float
    """The cumulative cost up to this frame."""
    violations: list[Violation]
    """Sorted by descending overshoot."""


@dataclass(frozen=True)
class FrameState:
    """The state at episode time `time`, in s. `poses` has the shape `[body, 7]`."""

    time: float
    poses: np.ndarray
    cost_states: list[CostState]
    velocities: VelocityState | None
    """None if the trace has no velocity command."""

    def get_highlight_colors(self) -> dict[int, Color]:
        """Return the color of each violating geom by ID. The first cost takes precedence."""
        return {
            geom_id: cost_state.color
            for cost_state in reversed(self.cost_states)
            for violation in cost_state.violations
            for geom_id in violation.element.geom_ids
        }


class FrameStateSampler:
    """Computes the `FrameState` of `trace` at any time.

    A violation is active from the start of its step until `highlight_duration` s of episode time
    after the end of that step.
    """

    def __init__(self, trace: Trace, highlight_duration: float) -> None:
        self._trace, self._highlight_duration = trace, highlight_duration
        self._cumulative_costs = [
            cost.compute_cumulative_cost(trace.step_count) for cost in trace.costs
        ]
        self._violation_records = [cost.select_violation_records() for cost in trace.costs]
        self._violation_steps = [records["step"].copy() for records in self._violation_records]
        self._shapes_by_geom_id = {shape.geom_id: shape for shape in trace.scene.shapes}

    def sample_state(self, time: float) -> FrameState:
        """Return the state at episode time `time`, in s."""
        trace = self._trace
        start_step = math.floor(round((time - self._highlight_duration) / trace.dt, 6))
        stop_step = min(math.ceil(round(time / trace.dt, 6)), trace.step_count)
        poses = self._interpolate_poses(min(time / trace.dt, trace.step_count))
        cost_states = []
        for cost_index, cost in enumerate(trace.costs):
            start, stop = self._violation_steps[cost_index].searchsorted([start_step, stop_step])
            records = self._violation_records[cost_index][start:stop]
            violations = [
                self._build_violation(
                    cost.elements[index], records[records["part"] == index], poses
                )
                for index in np.unique(records["part"])
            ]
            violations.sort(
                key=lambda violation: -compute_overshoot(violation.peak, violation.element.limit)
            )
            total = self._cumulative_costs[cost_index][stop_step]
            cost_states.append(CostState(cost, get_color(cost_index), total, violations))
        return FrameState(
            min(time, trace.duration), poses, cost_states, sample_velocities(trace, time)
        )

    def _interpolate_poses(self, step: float) -> np.ndarray:
        """Interpolate at a fractional `step`: lerp for positions, shortest-arc nlerp for quats."""
        keyframes = self._trace.poses[int(step) : int(step) + 2].astype(float)
        keyframes[-1, (keyframes[0, :, 3:] * keyframes[-1, :, 3:]).sum(axis=1) < 0, 3:] *= -1
        poses = interpolate_rows(keyframes, step % 1)
        poses[:, 3:] /= np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
        return poses

    def _build_violation(
        self, element: Element, records: np.ndarray, poses: np.ndarray
    ) -> Violation:
        peak, contact_point = float(records["peak"].max()), records[-1]["at"]
        if not np.isnan(contact_point).any():
            return Violation(element, peak, contact_point, is_contact=True)
        shapes = filter(None, map(self._shapes_by_geom_id.get, element.geom_ids))
        largest_shape = max(shapes, key=lambda shape: shape.radius, default=None)
        position = largest_shape and compute_shape_position(largest_shape, poses)
        return Violation(element, peak, position, is_contact=False)
