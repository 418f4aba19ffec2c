"""Rendering of traces to a video file and its JSON events file."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.rendering.encoding import FRAME_RATES, encode_frames
from safe_mujoco.rendering.events import extract_events
from safe_mujoco.rendering.frames import render_frames
from safe_mujoco.rendering.options import RenderOptions
from safe_mujoco.rendering.segments import (
    VideoSegment,
    compute_video_time,
    select_episode_segments,
    select_image_segments,
    select_violation_segments,
)
from safe_mujoco.rendering.trace import Trace
from safe_mujoco.utils.files import atomic_write

DEFAULT_REEL_SPEED = 0.25

Traces = Trace | str | Path | Sequence[Trace | str | Path]


def render(traces: Traces, path: str | Path, **options: Any) -> Path:
    """Render `traces` to `path`, write their events to `path` + ".json", and return `path`.

    Existing files are replaced atomically, after the new ones are complete.

    Args:
        traces: A `Trace` or the path of a `.trace` file; or several, rendered side by side.
        path: The output file, ending in `.mp4`, `.gif` or `.png`.
        **options: `speed`, `reel`, `time`, `size` and `backend`.
    """
    path = Path(path)
    render_options = parse_render_options(path, options)
    inputs = [traces] if isinstance(traces, Trace | str | Path) else traces
    loaded_traces = [trace if isinstance(trace, Trace) else Trace.load(trace) for trace in inputs]
    if not loaded_traces:
        raise InputError("traces is empty; pass at least one trace")
    fps, speed = FRAME_RATES[path.suffix.lower()], render_options.speed
    if path.suffix.lower() == ".png":
        segments = select_image_segments(loaded_traces, render_options.time, fps)
    elif max_count := render_options.reel:
        segments = select_violation_segments(loaded_traces, max_count, speed or DEFAULT_REEL_SPEED)
    else:
        segments = select_episode_segments(loaded_traces, speed or 1.0)

    events = [
        event.to_dict() | {"panel": index, "video_time": compute_video_time(event, segments, fps)}
        for index, trace in enumerate(loaded_traces)
        for event in extract_events(trace)
    ]
    with atomic_write(get_events_path(path)) as temp_events_path, atomic_write(path) as temp_path:
        temp_events_path.write_text(json.dumps(events, indent=1), encoding="utf-8")
        with contextlib.ExitStack() as stack:
            frames = _render_viewports(loaded_traces, segments, fps, render_options, stack)
            encode_frames(frames, temp_path)
    return path


def get_events_path(video_path: Path) -> Path:
    """Return the path of the JSON events file that `render` writes with `video_path`."""
    return video_path.with_name(f"{video_path.name}.json")


def parse_render_options(path: Path, options: dict[str, Any]) -> RenderOptions:
    """Return the parsed `options`. Raise `InputError` unless they and `path` are compatible."""
    render_options, suffix = RenderOptions(**options), path.suffix.lower()
    if suffix not in FRAME_RATES or path.is_dir():
        raise InputError(
            f"cannot write a video to {path}; pass a file path ending in {', '.join(FRAME_RATES)}"
        )
    for name in ("speed", "reel") if suffix == ".png" else ("time",):
        if (value := getattr(render_options, name)) is not None:
            raise InputError(f"{name} = {value} does not apply to a {suffix} file; omit {name}")
    return render_options


def _render_viewports(
    traces: Sequence[Trace],
    segments: Sequence[VideoSegment],
    fps: float,
    options: RenderOptions,
    stack: contextlib.ExitStack,
) -> Iterator[np.ndarray]:
    """Return frames with one viewport per trace, side by side. `stack` closes the renderers."""
    duration = max(trace.duration for trace in traces)
    generators = [
        render_frames(trace, segments, fps, options.size, options.backend, duration)
        for trace in traces
    ]
    for generator in generators:
        stack.callback(generator.close)
    return map(np.hstack, zip(*generators, strict=True))
