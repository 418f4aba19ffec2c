import copy
import pickle

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from rendering_helpers import compute_highlight_mask

import safe_mujoco as sm


def test_env_costs_match_cost_monitor_from_same_state():
    env = gym.make("SafeMujoco/quadruped-walk")
    env.reset(seed=0)
    model = env.unwrapped.model
    data, home = mujoco.MjData(model), model.key("home")
    monitor = sm.CostMonitor(model, data, env.unwrapped.costs)
    data.qpos, data.qvel[2] = home.qpos, -6
    env.unwrapped.set_state(data.qpos, data.qvel)
    data.ctrl = home.ctrl
    for _ in range(20):
        info = env.step(np.zeros(12))[4]
        assert info["costs"] == pytest.approx(monitor.step(4), rel=1e-6)
    assert info["episode_costs"] == pytest.approx(monitor.totals, rel=1e-6)
    assert min(monitor.totals.values()) > 0


def test_vector_env_autoresets_on_next_step():
    envs = gym.make_vec("SafeMujoco/quadruped-walk", 3, task={"episode_steps": 3})
    envs = gym.wrappers.vector.DictInfoToList(envs)
    envs.reset(seed=0)
    steps = [envs.step(np.full((3, 12), 0.5)) for _ in range(8)]
    assert [bool(step[3].all()) for step in steps] == [False, False, True, False] * 2
    observation, reward, _, _, infos = steps[3]
    assert not observation[:, -12:].any() and not reward.any() and infos[0]["cost"] == 0
    energy = sum(step[4][1]["costs"]["energy"] for step in steps[4:7])
    assert steps[6][4][1]["episode_costs"]["energy"] == pytest.approx(energy) != 0


RANDOMIZATION_SETTINGS = {"mass_scale": [0.5, 2], "observation_noise": 0.01, "command_steps": 2}


def make_walk_env(**kwargs):
    return gym.make("SafeMujoco/quadruped-walk", task=RANDOMIZATION_SETTINGS, **kwargs)


def make_walk_vector_env(world_count, **kwargs):
    return gym.make_vec(
        "SafeMujoco/quadruped-walk", world_count, task=RANDOMIZATION_SETTINGS, **kwargs
    )


def test_seed_list_matches_single_envs():
    seeds, actions = [7, 3, 7], np.full((3, 12), 0.2)
    envs = make_walk_vector_env(3)
    actual = [envs.reset(seed=seeds)[0], *(envs.step(actions)[0] for _ in range(4))]
    for world_index, seed in enumerate(seeds):
        env = make_walk_env()
        expected = [env.reset(seed=seed)[0], *(env.step(actions[0])[0] for _ in range(4))]
        assert np.array(actual)[:, world_index] == pytest.approx(np.array(expected), abs=1e-6)
    with pytest.raises(sm.InputError, match="seed has 2 elements"):
        envs.reset(seed=[1, 2])


def test_reset_mask_leaves_other_episodes_running():
    actions, results = np.full((2, 7), 0.5), []
    for options in ({"reset_mask": np.array([True, False])}, None):
        envs = gym.make_vec("SafeMujoco/arm-reach", 2)
        envs.reset(seed=0)
        observation_before = envs.step(actions)[0]
        if options:
            observation_after, info = envs.reset(options=options)
            assert (observation_before == observation_after).all(axis=1).tolist() == [False, True]
            assert info["_cost"].tolist() == [True, False]
        observation, *_, info = envs.step(actions)
        results.append((observation[1].tolist(), info["episode_costs"]["energy"][1]))
    assert results[0] == results[1]


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(
    "make_env", [make_walk_env, lambda **kwargs: make_walk_vector_env(2, **kwargs)]
)
def test_copy_continues_same_episode(copy_env, make_env):
    env = make_env(render_mode="rgb_array")
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    env_copy = copy_env(env)
    for _ in range(3):
        assert data_equivalence(env_copy.step(action), env.step(action), exact=True)
    assert data_equivalence(env_copy.reset(), env.reset(), exact=True)


@pytest.mark.parametrize("step_limit", [3, 80])
@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_max_episode_steps_replaces_task_time_limit(step_limit, mode):
    envs = gym.make_vec("SafeMujoco/arm-reach", 1, mode, max_episode_steps=step_limit)
    envs.reset(seed=0)
    truncated = [envs.step(np.zeros((1, 7)))[3].item() for _ in range(step_limit)]
    assert truncated == [False] * (step_limit - 1) + [True]


def test_rgb_array_highlights_collision():
    task = {"stiffness": 10, "fall_height": 0}  # it sinks onto its knees
    env = gym.make("SafeMujoco/quadruped-walk", render_mode="rgb_array", task=task)
    assert env.metadata["render_fps"] == pytest.approx(50)
    env.reset(seed=0)
    standing_frame = env.render()
    collisions = [env.step(np.zeros(12))[4]["costs"]["collision"] for _ in range(50)]
    collision_frame = env.render()
    env.close()
    assert (collision_frame.shape, collision_frame.dtype) == ((480, 640, 3), np.uint8)
    assert collisions[-1]
    scene_rows = slice(120, 400)  # below the labels and above the gauges
    assert compute_highlight_mask(standing_frame[scene_rows]).sum() == 0
    assert compute_highlight_mask(collision_frame[scene_rows]).sum() > 200


def test_vector_env_renders_each_world_across_autoreset():
    envs = gym.make_vec("SafeMujoco/arm-reach", 2, render_mode="rgb_array", max_episode_steps=2)
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.ones((2, 7)))
        first_frame, second_frame = envs.render()
        assert first_frame.shape == second_frame.shape and (first_frame != second_frame).any()
    envs.close()


@pytest.mark.parametrize("make_env", [gym.make, gym.make_vec])
def test_spec_with_cost_objects_round_trips_through_json(make_env):
    costs = {"extra": sm.Energy(budget=9), "torque": {"budget": 3}}
    env = make_env("SafeMujoco/arm-reach", costs=costs)
    restored = make_env(EnvSpec.from_json(env.spec.to_json()))
    assert restored.unwrapped.costs == env.unwrapped.costs
    assert env.spec.kwargs["costs"] == costs
