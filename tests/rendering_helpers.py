"""Test helpers that record short episodes with known violations and read rendered files."""

import json
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from scenes import FLOOR, XmlEnv, build_free_body_xml, build_scene_xml

import safe_mujoco as sm

# The "falling" ball, on the right of the frame, hits the floor at 0.35 s and rebounds immediately.
TWO_BALLS_XML = build_scene_xml(
    FLOOR
    + build_free_body_xml("resting", 0.1, x=-0.4)
    + build_free_body_xml("falling", 0.7, 'size="0.1" solref="-900000 0" priority="1"', x=0.4),
    option='timestep="0.002"',
)
IMPACT_TIME = (2 * 0.6 / 9.81) ** 0.5  # s


def record_trace(env, costs, actions):
    """Apply `actions` to `env` with `costs`, and return the trace and the last `info`."""
    env = sm.ViolationRecorder(sm.CostWrapper(env, costs), "traces", format="trace")
    env.reset(seed=0)
    for action in actions:
        info = env.step(action)[4]
    env.close()
    return sm.Trace.load(env.paths[0]), info


def record_ball_drop(step_count=50, xml=TWO_BALLS_XML, geom_pattern="falling"):
    """Return a trace of `xml` with one collision cost on the geoms that match `geom_pattern`."""
    costs = {"hit": sm.Collision(geoms=geom_pattern, threshold=50, budget=0.5)}
    return record_trace(XmlEnv(xml, substeps=10), costs, [[]] * step_count)[0]


def record_random_actions(env_id, step_count, costs):
    """Return the trace and the last `info` of `step_count` random actions in `env_id`."""
    env = gym.make(env_id, terminate_when_unhealthy=False)
    env.action_space.seed(0)
    return record_trace(env, costs, [env.action_space.sample() for _ in range(step_count)])


def render_image(trace, backend="auto", **options):
    """Return one frame of `trace`. Skip the test if it requires OpenGL and that is unavailable."""
    try:
        return np.asarray(Image.open(sm.render(trace, "frame.png", backend=backend, **options)))
    except sm.InputError as error:
        if "OpenGL failed to initialize" in str(error):
            pytest.skip(str(error))
        raise


def read_video(path):
    """Return the frames of the video at `path`, `[frame, height, width, 3]`."""
    metadata, *buffers = imageio_ffmpeg.read_frames(str(path))
    width, height = metadata["size"]
    return np.array([np.frombuffer(data, np.uint8).reshape(height, width, 3) for data in buffers])


def read_events(video_path):
    """Return the contents of the events file of `video_path`."""
    return json.loads(Path(f"{video_path}.json").read_text())


def compute_highlight_mask(pixels):
    """Return the mask of `pixels`, `[..., 3]`, that have the first cost's highlight color."""
    red, green, blue = np.moveaxis(pixels.astype(int), -1, 0)
    return (red > 1.5 * green) & (green > blue + 25)


def check_recorder(make_env, costs, step_count=6):
    """Assert that each episode of `make_env()` gets a video whose events sum to its costs."""
    env = sm.ViolationRecorder(sm.CostWrapper(make_env(), costs), "videos", size=(320, 240))
    env.action_space.seed(0)
    final_infos = []
    for seed in range(2):
        env.reset(seed=seed)
        final_infos.append([env.step(env.action_space.sample())[4] for _ in range(step_count)][-1])
    env.close()
    for path, info in zip(env.paths, final_infos, strict=True):
        assert read_video(path)[:, 20:180].std() > 10
        for name, total in info["episode_costs"].items():
            amounts = [event["amount"] for event in read_events(path) if event["cost"] == name]
            assert sum(amounts) == pytest.approx(total)
