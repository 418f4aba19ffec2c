"""Tests of `ViolationRecorder`."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from rendering_helpers import check_recorder, read_events, read_video
from scenes import XmlEnv, build_rotor_xml

import safe_mujoco as sm
from safe_mujoco.rendering.events import extract_events

COSTS = {"torque": sm.JointTorque(limit=10), "energy": sm.Energy(budget=1000)}


def make_rotor_env(max_episode_steps=3):
    env = sm.CostWrapper(XmlEnv(build_rotor_xml(), 20), COSTS)
    return gym.wrappers.TimeLimit(env, max_episode_steps)


def make_trace_recorder(env):
    return sm.ViolationRecorder(env, "videos", format="trace")


def run_episode(env, *actions):
    env.reset()
    for action in actions:
        env.step(np.array([action]))


def test_recorder_writes_one_video_per_episode_without_leaking_file_descriptors():
    env, descriptor_counts = sm.ViolationRecorder(make_rotor_env(), "videos", size=(320, 240)), []
    for _ in range(3):
        run_episode(env, 0, 0, 0)
        descriptor_counts.append(len(os.listdir("/dev/fd")))  # noqa: PTH208
    env.close()
    expected_paths = [Path(f"videos/episode-{index}.mp4") for index in range(3)]
    assert sorted(Path("videos").iterdir())[::2] == expected_paths
    for path in env.paths:
        video = read_video(path)
        assert len(video) == 3 and (video.mean(axis=(1, 2, 3)) > 60).all()
        assert read_events(path) == []
    assert descriptor_counts[1] == descriptor_counts[2]


def test_only_violations_skips_safe_episodes_and_preserves_existing_files():
    for _ in range(2):
        env = sm.ViolationRecorder(make_rotor_env(), "videos", only_violations=True, format="trace")
        run_episode(env, 0.1, 0.1, 0.1)
        run_episode(env, 0, 1, 0)
        run_episode(env, 1)
        env.close()
    traces = [sm.Trace.load(f"videos/episode-{index}.trace") for index in range(4)]
    assert [trace.step_count for trace in traces] == [3, 1, 3, 1]
    assert traces[3].title == "XmlEnv: episode 3, cut short"
    assert len(list(Path("videos").iterdir())) == 4


def test_recorder_records_each_inner_step_of_frame_skip_wrapper():
    class DoubleStepWrapper(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(0 * action)

    env = make_trace_recorder(DoubleStepWrapper(make_rotor_env(4)))
    run_episode(env, 1, 0.8)
    events = extract_events(sm.Trace.load(env.paths[0]))
    violations = [event for event in events if event.kind == "crossing"]
    assert [(event.time, event.value) for event in violations] == [(0, 25), (0.08, 20)]


def test_recorder_splits_episodes_on_wrapper_and_vector_env_autoreset():
    run_episode(make_trace_recorder(gym.wrappers.Autoreset(make_rotor_env())), *[1] * 7)
    envs = gym.vector.SyncVectorEnv([lambda: make_trace_recorder(make_rotor_env())] * 2)
    envs.reset()
    for _ in range(7):
        envs.step(np.ones((2, 1)))
    assert [sm.Trace.load(path).step_count for path in Path("videos").iterdir()] == [3] * 6


def test_recorder_preserves_env_outputs():
    def collect_outputs(env):
        return [env.reset(seed=0)] + [env.step(np.full(3, 0.5)) for _ in range(9)]

    reference_env, env = (sm.CostWrapper(gym.make("Hopper-v5"), COSTS) for _ in range(2))
    env = make_trace_recorder(env)
    assert data_equivalence(collect_outputs(reference_env), collect_outputs(env), exact=True)
    check_env(env, skip_render_check=True)


def test_recorder_accepts_built_in_task_without_cost_wrapper():
    env = sm.ViolationRecorder(gym.make("SafeMujoco/arm-push"), "videos", format="png")
    env.reset(seed=0)
    totals = [env.step(np.ones(env.action_space.shape))[4] for _ in range(9)][-1]["episode_costs"]
    env.close()
    for name, total in totals.items():
        amounts = [event["amount"] for event in read_events(env.paths[0]) if event["cost"] == name]
        assert sum(amounts) == pytest.approx(total)


def test_recorder_events_sum_to_gymnasium_env_costs():
    check_recorder(lambda: gym.make("HalfCheetah-v5"), COSTS | {"hit": sm.Collision()})


def test_recorder_rejects_invalid_arguments_before_creating_output_directory():
    with pytest.raises(sm.InputError, match="wrap it in CostWrapper"):
        sm.ViolationRecorder(gym.make("Hopper-v5"), "videos")
    with pytest.raises(sm.InputError, match="closest: mp4"):
        sm.ViolationRecorder(make_rotor_env(), "videos", format="mp3")
    with pytest.raises(sm.InputError, match="reel with format='mp4'"):
        sm.ViolationRecorder(make_rotor_env(), "videos", reel=2, speed=2)
    with pytest.raises(sm.InputError, match="speed with format='trace'"):
        sm.ViolationRecorder(make_rotor_env(), "videos", format="trace", speed=2)
    assert not Path("videos").exists()
