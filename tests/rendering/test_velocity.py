"""Tests of recorded velocity commands, their arrows, and terrain."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from rendering_helpers import record_trace, render_image
from scenes import XmlEnv, build_free_body_xml, build_scene_xml
from scipy.spatial.transform import Rotation

import safe_mujoco as sm
from safe_mujoco.rendering.camera import Camera, project_points
from safe_mujoco.rendering.palette import ACTUAL_VELOCITY_COLOR, COMMANDED_VELOCITY_COLOR
from safe_mujoco.rendering.trace import VelocityCommand
from safe_mujoco.rendering.velocity import sample_velocities

SCENE_SIZE, SCENE_TOP = (640, 426), 26  # of a 640 x 480 frame with one cost
ARROW_ROWS = slice(SCENE_TOP, 240)  # above the legend
STEP_COMMANDS = {"command_acceleration": 1000, "zero_probability": 0}
DT, STEP_COUNT = 0.02, 100
TIMES = DT * np.arange(STEP_COUNT + 1)


def build_trace(positions, yaws, command, ground="", assets=""):
    """Return the trace of a ball that has `positions` and `yaws` at `TIMES`, under `command`."""
    xml = build_scene_xml(ground + build_free_body_xml("ball", 1), assets)
    costs = {"velocity": sm.Custom(function=lambda readings: 0 * readings.qvel[..., 0])}
    trace = record_trace(XmlEnv(xml), costs, [[]])[0]
    poses = trace.poses[:1].repeat(len(TIMES), axis=0)
    poses[:, 1, :3] = positions
    poses[:, 1, 3:] = Rotation.from_rotvec(np.outer(yaws, [0, 0, 1])).as_quat(scalar_first=True)
    command = command and VelocityCommand(1, np.tile(np.float32(command), (len(TIMES), 1)))
    return replace(trace, dt=DT, poses=poses, velocity_command=command)


def find_pixels(image, color):
    """Return the `[pixel, 2]` x and y coordinates in `ARROW_ROWS` that have exactly `color`."""
    return np.argwhere((image[ARROW_ROWS] == color).all(axis=-1))[:, ::-1]


def test_actual_velocity_on_circle_is_in_body_frame_and_omits_gait_oscillation():
    yaws = 2.5 + 0.8 * TIMES  # at 0.8 rad/s and (0.6, -0.2) m/s; it passes a yaw of pi
    path = (0.6 - 0.2j) * np.exp(1j * yaws) / 0.8j + 0.02 * np.sin(2 * np.pi * 4 * TIMES)
    trace = build_trace(np.column_stack([path.real, path.imag, 0 * TIMES]), yaws, [1, 0, 0])
    for time in (0.5, 0.81, 1.5):
        assert sample_velocities(trace, time).actual == pytest.approx([0.6, -0.2, 0.8], abs=0.01)


def test_trace_stores_command_that_policy_observed_before_each_step():
    env = gym.make("SafeMujoco/quadruped-walk", task={"command_steps": 2, **STEP_COMMANDS})
    env = sm.ViolationRecorder(env, "traces", format="trace")
    observations = [env.reset(seed=0)[0]]
    observations += [env.step(np.zeros(12, np.float32))[0] for _ in range(5)]
    env.close()
    trace, expected = sm.Trace.load(env.paths[0]), np.array(observations)[:5, :3]
    assert len(np.unique(expected, axis=0)) == 3
    for fraction in (0.5, 1):  # of each step
        times = trace.dt * (np.arange(5) + fraction)
        actual = [sample_velocities(trace, time).commanded for time in times]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_run_trace_has_command_of_its_own_world(short_run):
    traces = [short_run.trace(index, episodes=2) for index in range(2)]
    first, second = (trace.velocity_command.values for trace in traces)
    assert first.shape == (traces[0].step_count + 1, 3) and (first[0] != second[0]).all()


@pytest.mark.parametrize("backend", ["raytracer", "opengl"])
def test_arrows_point_along_commanded_and_actual_velocity(backend):
    # The ball faces -x, which is to the left in the image, and moves backward.
    trace = build_trace(np.outer(TIMES, [0.8, 0, 0]), np.pi + 0 * TIMES, [0.8, 0, 0])
    image = render_image(trace, backend, time=1)
    commanded, actual = (
        find_pixels(image, color) for color in (COMMANDED_VELOCITY_COLOR, ACTUAL_VELOCITY_COLOR)
    )
    assert np.median(commanded[:, 0]) < 320 - 40 and np.median(actual[:, 0]) > 320 + 40
    plain_image = render_image(replace(trace, velocity_command=None), backend, time=1)
    assert not len(find_pixels(plain_image, ACTUAL_VELOCITY_COLOR))


def test_arc_of_left_turn_is_on_far_side_of_robot_that_faces_right():
    def find_arc_row(yaw_rate):
        trace = build_trace([0, 0, 0], yaw_rate * (TIMES - 1), [0, 0, 0])
        return find_pixels(render_image(trace, time=1), ACTUAL_VELOCITY_COLOR)[:, 1].mean()

    assert find_arc_row(0.7) < find_arc_row(-0.7) - 30


def test_gymnasium_render_draws_command_from_reset():
    env = gym.make(
        "SafeMujoco/quadruped-walk",
        render_mode="rgb_array",
        task={"forward": [1, 1], **STEP_COMMANDS},
    )
    env.reset(seed=0)
    first_frame = env.render()
    for _ in range(5):
        env.step(np.ones(12, np.float32))
    assert len(find_pixels(first_frame, COMMANDED_VELOCITY_COLOR)) > 300
    assert len(find_pixels(env.render(), ACTUAL_VELOCITY_COLOR)) > 10
    env.close()


@pytest.mark.parametrize(
    "command",
    [
        VelocityCommand(2, np.zeros((len(TIMES), 3))),
        VelocityCommand(1, np.zeros((STEP_COUNT, 3))),
        VelocityCommand(1, np.full((len(TIMES), 3), np.nan)),
    ],
)
def test_load_refuses_inconsistent_command(command):
    trace = build_trace([0, 0, 0], 0 * TIMES, None)
    with pytest.raises(sm.InputError, match="is corrupt"):
        sm.Trace.load(replace(trace, velocity_command=command).save("a.trace"))


@pytest.mark.parametrize("backend", ["raytracer", "opengl"])
def test_relief_shading_is_aligned_with_height_field(backend):
    # A step of 5 cm rises between x = 0.1 and x = 0.2, but only where y >= 0.1.
    heights = np.zeros((21, 21))
    heights[11:, 12:] = 1
    elevation = " ".join(map(str, heights[::-1].ravel()))
    assets = f"""<asset><hfield name="h" nrow="21" ncol="21" size="1 1 .05 1"
        elevation="{elevation}"/></asset>"""
    trace = build_trace([0, 0, 0.1], 0 * TIMES, None, '<geom type="hfield" hfield="h"/>', assets)
    trace.poses[:, 1, :2] = [0.1, 0.0]
    trace.poses[0, 1, 2] = 0.5  # which widens the view
    image, view = render_image(trace, backend, time=1), Camera(trace, SCENE_SIZE).compute_view(1)

    def read_brightness(*point):
        x, y = project_points(view.transform_points(np.array(point)), SCENE_SIZE).astype(int)
        return image[y + SCENE_TOP, x].mean()

    level_brightness = read_brightness(0.15, -0.25, 0)
    assert read_brightness(0.15, 0.4, 0.025) < 0.6 * level_brightness
    assert read_brightness(0.35, 0.4, 0.05) > level_brightness


def test_cameras_follow_height_over_height_field():
    assets = '<asset><hfield name="h" nrow="2" ncol="2" size="9 9 1 1"/></asset>'
    positions = np.outer(TIMES.clip(max=1), [1, 0, 2])
    trace = build_trace(positions, 0 * TIMES, [1, 0, 0], '<geom type="hfield" hfield="h"/>', assets)
    views = Camera(trace, SCENE_SIZE).compute_view(2), Camera.compute_live_view(trace, SCENE_SIZE)
    for view in views:
        assert view.target == pytest.approx([1, 0, 2], abs=0.05)
