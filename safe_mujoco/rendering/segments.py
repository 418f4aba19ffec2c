"""Selection of the time intervals of an episode that a video shows, and their playback speed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safe_mujoco.errors import InputError
from safe_mujoco.rendering.events import Event, extract_events
from safe_mujoco.rendering.trace import Trace

HIGHLIGHT_DURATION = 0.5  # s of video after a violation; a single frame is too short to see
SECONDS_BEFORE_PEAK, SECONDS_AFTER_PEAK = 0.3, 0.35  # episode time in each segment of a reel


@dataclass(frozen=True)
class VideoSegment:
    """The episode from `start_time` to `end_time`, in s, played at `speed` times real time."""

    start_time: float
    end_time: float
    speed: float
    caption: str = ""

    def count_frames(self, fps: float) -> int:
        """Return the number of frames at `fps` frames per second, at least 1."""
        return max(1, math.ceil(round((self.end_time - self.start_time) / self.speed * fps, 6)))

    def iterate_frame_times(self, fps: float) -> Iterator[float]:
        """Return the episode time of each frame at `fps` frames per second, in s.

        A frame shows the end of its interval, so the last frame shows the episode total.
        """
        frame_indices = range(self.count_frames(fps))
        return (self.start_time + (index + 1) * self.speed / fps for index in frame_indices)


def select_episode_segments(traces: Sequence[Trace], speed: float) -> list[VideoSegment]:
    """Return one segment that covers all `traces` at `speed` times real time.

    It is extended so that a violation in the last step gets the full `HIGHLIGHT_DURATION`.
    """
    highlight_end_times = [
        event.time + event.duration + HIGHLIGHT_DURATION * speed
        for event in _list_violations(traces)
    ]
    return [VideoSegment(0, max([trace.duration for trace in traces] + highlight_end_times), speed)]


def select_violation_segments(
    traces: Sequence[Trace], max_count: int, speed: float
) -> list[VideoSegment]:
    """Return up to `max_count` disjoint segments around the most severe violations in `traces`."""
    segment_duration = SECONDS_BEFORE_PEAK + SECONDS_AFTER_PEAK
    peak_times: list[float] = []
    for event in _rank_violations(traces):
        if len(peak_times) < max_count and all(
            abs(event.peak_time - time) > segment_duration for time in peak_times
        ):
            peak_times.append(event.peak_time)
    if not peak_times:
        raise InputError(
            f"reel = {max_count} requires a limit violation, and the episode has none; omit reel"
        )
    return [
        VideoSegment(
            max(0.0, time - SECONDS_BEFORE_PEAK),
            time + SECONDS_AFTER_PEAK,
            speed,
            f"crossing {number} of {len(peak_times)}",
        )
        for number, time in enumerate(peak_times, start=1)
    ]


def select_image_segments(
    traces: Sequence[Trace], time: float | None, fps: float
) -> list[VideoSegment]:
    """Return one segment of a single frame at episode time `time`, in s.

    `time` defaults to the peak of the most severe violation or, without one, to the episode end.
    """
    duration = max(trace.duration for trace in traces)
    if time is None:
        worst_event = next(_rank_violations(traces), None)
        time = duration if worst_event is None else worst_event.peak_time + traces[0].dt
    elif time > duration:
        raise InputError(f"time = {time:g}: the episode ends at {duration:g} s; reduce time")
    return [VideoSegment(time - 1 / fps, time, 1.0)]


def compute_video_time(event: Event, segments: Sequence[VideoSegment], fps: float) -> float | None:
    """Return the timestamp of the first frame that shows `event`, in s, or None if none does."""
    frame_offset = 0
    for segment in segments:
        frame_count = segment.count_frames(fps)
        time_offset = max(0, event.time - segment.start_time)
        frame_index = math.floor(round(time_offset / segment.speed * fps, 6))
        if frame_index < frame_count and event.time + event.duration > segment.start_time:
            return (frame_offset + frame_index) / fps
        frame_offset += frame_count
    return None


def _list_violations(traces: Sequence[Trace]) -> list[Event]:
    """Return the limit violations and physics failures in `traces`."""
    events = (event for trace in traces for event in extract_events(trace))
    return [event for event in events if event.kind in ("crossing", "failure")]


def _rank_violations(traces: Sequence[Trace]) -> Iterator[Event]:
    """Order violations by descending severity, round-robin over costs since their units differ."""
    events_by_cost: dict[str, list[Event]] = {
        cost.name: [] for trace in traces for cost in trace.costs
    }
    for event in sorted(_list_violations(traces), key=lambda event: -event.severity):
        events_by_cost[event.cost_name].append(event)
    return filter(None, itertools.chain(*itertools.zip_longest(*events_by_cost.values())))
