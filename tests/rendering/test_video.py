"""Tests of rendered frames, video segments and trace files."""

import itertools
import json
import math
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rendering_helpers import (
    IMPACT_TIME,
    TWO_BALLS_XML,
    compute_highlight_mask,
    read_events,
    read_video,
    record_ball_drop,
    record_random_actions,
    record_trace,
    render_image,
)
from scenes import FLOOR, XmlEnv, build_free_body_xml, build_scene_xml
from waiting import PROCESS_TIMEOUT

import safe_mujoco as sm
from safe_mujoco.rendering.annotations import AnnotationRenderer
from safe_mujoco.rendering.camera import Camera, compute_shape_position, project_points
from safe_mujoco.rendering.events import extract_events
from safe_mujoco.rendering.frame_state import FrameStateSampler
from safe_mujoco.rendering.frames import render_frames
from safe_mujoco.rendering.segments import (
    HIGHLIGHT_DURATION,
    VideoSegment,
    compute_video_time,
    select_episode_segments,
)

# The layout of a 640 x 480 frame with one cost, in pixels.
SCENE_SIZE, SCENE_TOP = (640, 426), 26
SCENE_ROWS = slice(55, 450)  # between the labels and the budget bar
SMALL_SIZE = (320, 240)
FORMAT_1_TRACE_PATH = Path(__file__).parents[1] / "formats/1/fall.trace"


def project_geom_center(trace, geom_id, time):
    """Return the frame row and column of the center of `geom_id`, computed without rendering."""
    shape = next(shape for shape in trace.scene.shapes if shape.geom_id == geom_id)
    position = compute_shape_position(shape, trace.poses[round(time / trace.dt)])
    view = Camera(trace, SCENE_SIZE).compute_view(time)
    x, y = project_points(view.transform_points(position), SCENE_SIZE).round().astype(int)
    return y + SCENE_TOP, x


@pytest.mark.parametrize("backend", ["raytracer", "opengl"])
def test_highlight_applies_only_to_violating_geom_during_violation(backend):
    trace = record_ball_drop()
    before, during, after = (render_image(trace, backend, time=time) for time in (0.3, 0.5, 0.96))
    assert (
        not compute_highlight_mask(before[:450]).any()
        and not compute_highlight_mask(after[:450]).any()
    )
    (y, x), resting_pixel = project_geom_center(trace, 2, 0.5), project_geom_center(trace, 1, 0.5)
    assert compute_highlight_mask(during[y + 5 : y + 15, x - 5 : x + 5]).sum() == 100
    assert np.ptp(during[resting_pixel]) < 10 < during[resting_pixel].min()  # gray
    bar_areas = [
        compute_highlight_mask(frame[455:, :150]).sum() for frame in (before, during, after)
    ]
    assert bar_areas[0] == 0 and bar_areas[1] == bar_areas[2] > 300


@pytest.mark.parametrize("backend", ["raytracer", "opengl"])
def test_render_draws_meshes_textures_and_height_fields(backend):
    assets = """<asset><mesh name="m" vertex="0 0 0 .4 0 0 0 .4 0 0 0 .4"/>
        <hfield name="h" nrow="2" ncol="2" size="2 2 .01 .1" elevation="0 1 1 0"/>
        <texture name="t" type="2d" builtin="flat" rgb1="0 1 0" rgb2="0 1 0" width="4" height="4"/>
        <material name="t" texture="t"/></asset>"""
    ground = '<geom type="hfield" hfield="h" material="t"/>'
    xml = build_scene_xml(
        ground + build_free_body_xml("falling", 0.3, 'type="mesh" mesh="m" rgba="0 0 1 1"'), assets
    )
    costs = {"velocity": sm.Custom(function=lambda readings: readings.qvel[..., 0])}
    trace = record_trace(XmlEnv(xml), costs, [[]] * 2)[0]
    red, green, blue = np.moveaxis(render_image(trace, backend)[SCENE_ROWS].astype(int), -1, 0)
    assert (green > red + blue + 60).sum() > 30_000 and (blue > 1.5 * green).sum() > 3000


@pytest.mark.parametrize("backend", ["raytracer", "opengl"])
def test_render_draws_floor_far_from_origin(backend):
    trace = record_ball_drop(step_count=1)
    expected_image = render_image(trace, backend).astype(int)
    trace.poses[:, 1:, 0] += 256
    assert abs(render_image(trace, backend) - expected_image)[250:450].mean() < 2


def test_render_draws_keep_out_region_at_projected_position():
    def render_region(min_x):
        costs = {"zone": sm.KeepOut(low=(min_x, -0.1, 0), high=(min_x + 0.2, 0.1, 0.2))}
        trace = record_trace(XmlEnv(TWO_BALLS_XML), costs, [[]])[0]
        return trace, render_image(trace)[SCENE_ROWS].astype(int)

    (trace, image), (_, background) = render_region(-0.15), render_region(500)
    rows, columns = np.nonzero((image != background).any(axis=-1))
    view = Camera(trace, SCENE_SIZE).compute_view(trace.dt)
    x, y = project_points(view.transform_points(np.array([-0.05, 0, 0.1])), SCENE_SIZE)
    centroid = (columns.mean(), rows.mean() + SCENE_ROWS.start - SCENE_TOP)
    assert centroid == pytest.approx((x, y), abs=6)


@pytest.mark.parametrize("fps, speed", [(25, 1), (12.5, 1), (25, 0.1), (25, 20)])
def test_last_step_violation_is_highlighted_for_full_duration(fps, speed):
    trace = record_ball_drop(step_count=18)
    (violation,) = (event for event in extract_events(trace) if event.kind == "crossing")
    assert violation.time + violation.duration == pytest.approx(trace.duration)
    (segment,) = select_episode_segments([trace], speed)
    sampler = FrameStateSampler(trace, HIGHLIGHT_DURATION * speed)
    states = map(sampler.sample_state, segment.iterate_frame_times(fps))
    is_highlighted = [bool(state.get_highlight_colors()) for state in states]
    assert sum(is_highlighted) >= math.floor(0.5 * fps)
    assert is_highlighted.index(True) / fps == compute_video_time(violation, [segment], fps)


def test_labels_do_not_overlap_and_camera_keeps_robot_in_view():
    costs = {
        f"torque {index} " * 9: sm.JointTorque(limit=20 * index + 10, budget=5)
        for index in range(7)
    }
    trace = record_random_actions("Ant-v5", 40, costs | {"hit": sm.Collision()})[0]
    trace.poses[:, 1:, 0] += np.linspace(0, 20, 41)[:, None]  # 10 m/s
    size = (640, 280)
    annotations, sampler = AnnotationRenderer(trace, size, 1), FrameStateSampler(trace, 0.5)
    camera = Camera(trace, size)
    robot_shapes = [shape for shape in trace.scene.shapes if shape.role == "robot"]
    for step in range(1, 41):
        time = step * trace.dt
        boxes = [label.box for label in annotations.compute_labels(sampler.sample_state(time))]
        assert len(boxes) > 8 and (np.reshape(boxes, (-1, 2)) <= size).all() and np.min(boxes) >= 0
        for box, other in itertools.combinations(boxes, 2):
            assert box[2] < other[0] or other[2] < box[0] or box[3] < other[1] or other[3] < box[1]
        points = np.array(
            [compute_shape_position(shape, trace.poses[step]) for shape in robot_shapes]
        )
        pixels = project_points(camera.compute_view(time).transform_points(points), size)
        assert (pixels > 0).all() and (pixels < size).all()


def test_label_contains_element_name_value_and_limit():
    xml = TWO_BALLS_XML.replace("falling", "bille_à_jouer")
    trace = record_ball_drop(xml=xml, geom_pattern="bille*")
    state = FrameStateSampler(trace, 0.5).sample_state(0.5)
    (label,) = AnnotationRenderer(trace, SCENE_SIZE, 1).compute_labels(state)
    assert label.text == f"bille à jouer on floor  {extract_events(trace)[0].value:.0f} / 50 N"


def test_reel_renders_most_severe_violations_in_slow_motion():
    xml = build_scene_xml(
        FLOOR
        + build_free_body_xml("low", 0.3)
        + build_free_body_xml("middle", 5, x=1)
        + build_free_body_xml("high", 20, x=2)
    )
    trace = record_trace(XmlEnv(xml, 10), {"hit": sm.Collision(threshold=50)}, [[]] * 120)[0]
    sm.render(trace, "reel.gif", reel=2, size=SMALL_SIZE)
    assert Image.open("reel.gif").info["duration"] == 80
    assert len(read_video("reel.gif")) == 2 * math.ceil(0.65 / 0.25 * 12.5)
    first_times = {event["part"]: event["video_time"] for event in read_events("reel.gif")[::-1]}
    assert first_times["high on floor"] < 2.6 < first_times["middle on floor"]
    assert first_times["low on floor"] is None


def test_two_traces_render_side_by_side_in_real_time():
    traces = [record_ball_drop(10), record_ball_drop(50)]
    video = read_video(sm.render(traces, "both.mp4", size=SMALL_SIZE))
    assert video.shape == (25, 240, 640, 3)
    highlight_mask = compute_highlight_mask(video[:, 30:220])
    assert not highlight_mask[..., :320].any()
    assert highlight_mask[..., 320:].any(axis=(1, 2)).argmax() == int(IMPACT_TIME * 25)
    assert {event["panel"] for event in read_events("both.mp4")} == {1}


def test_raytracer_frames_are_independent_of_thread_count(monkeypatch):
    trace = record_ball_drop()

    def render_video(thread_count):
        monkeypatch.setattr(
            "safe_mujoco.rendering.raytracer.get_thread_count", lambda: thread_count
        )
        return list(render_frames(trace, [VideoSegment(0, 0.8, 1)], 25, SMALL_SIZE, "raytracer", 1))

    assert np.array_equal(render_video(1), render_video(3))


def test_render_frames_uses_constant_memory():
    trace = record_ball_drop()
    tracemalloc.start()
    frames = render_frames(trace, [VideoSegment(0, 1, 0.5)], 25, SMALL_SIZE, "auto", 1)
    allocated_bytes = [tracemalloc.get_traced_memory()[0] for _ in frames]
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[5] < 2 * 320 * 240 * 3


def test_trace_renders_without_torch_display_or_opengl():
    replace(record_ball_drop(), title="ball drop").save("drop.trace")
    code = "import sys; sys.modules['torch'] = None; import safe_mujoco.cli as cli; cli.main()"
    environment = os.environ | {"MUJOCO_GL": "off"}
    environment.pop("DISPLAY", None)
    command = [sys.executable, "-c", code, "render", "drop.trace", "--size", "[320, 240]"]
    assert subprocess.run(command, env=environment, timeout=PROCESS_TIMEOUT).returncode == 0
    video = read_video("drop.mp4")
    assert len(video) == 25 and (video.mean(axis=(1, 2, 3)) > 60).all()


@pytest.mark.parametrize(
    "file_name, options, expected_message",
    [
        ("a.avi", {}, ".mp4, .gif, .png"),
        ("a.mp4", {"time": 1}, "time = 1.0 does not apply"),
        ("a.png", {"time": 9}, "ends at 0.2 s"),
        ("a.mp4", {"size": (321, 240)}, "multiple of 2"),
        ("a.mp4", {"sped": 2}, "closest: speed"),
        ("a.mp4", {"reel": 3}, "reel = 3 requires a limit violation"),
    ],
)
def test_render_rejects_invalid_arguments_and_preserves_file(file_name, options, expected_message):
    Path(file_name).write_text("original")
    with pytest.raises(sm.InputError, match=expected_message):
        sm.render(record_ball_drop(10), file_name, **options)
    assert Path(file_name).read_text() == "original"


def test_corrupt_trace_error_names_file():
    data = record_ball_drop().save("a.trace").read_bytes()
    for corrupt_data in (b"", b"text", data[: len(data) // 2], data[:99] + b"????" + data[103:]):
        Path("a.trace").write_bytes(corrupt_data)
        with pytest.raises(sm.InputError, match=r"a\.trace is corrupt"):
            sm.render("a.trace", "a.mp4")


def test_save_trace_reproduces_format_1_header():
    def read_header(path):
        with np.load(path) as arrays:
            return json.loads(arrays["header"].tobytes())

    path = sm.Trace.load(FORMAT_1_TRACE_PATH).save("copy.trace")
    assert read_header(path) == read_header(FORMAT_1_TRACE_PATH)
