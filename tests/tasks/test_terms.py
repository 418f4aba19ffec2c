"""Selecting, weighting, adding, disturbing and delaying the terms of observations and rewards."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU

USER_TERMS = """
def get_time(task):
    return task.physics.state["time"]

def get_scalar(task):
    return task.physics.qpos.sum()

def get_nan(task):
    return task.zeros() / 0
"""


@pytest.fixture(autouse=True)
def write_user_terms(use_temporary_working_directory, monkeypatch):
    Path("my_terms.py").write_text(USER_TERMS)
    monkeypatch.syspath_prepend(".")


def make_env(task="quadruped-walk", world_count=4, **options):
    return load_config(task, {"task": options}).env_factory.make_training_env(world_count, CPU, 0)


def take_step(env):
    return env.step(torch.full((env.world_count, env.spaces.action_size), 0.1))


@pytest.mark.parametrize("task", ["quadruped-walk", "quadruped-rough", "quadruped-navigate"])
def test_default_actor_observation_excludes_trunk_velocity_and_height(task):
    env = make_env(task)
    env.reset()
    before = env.observation_model.compute_observations()
    env.physics.qvel[:, :3] += 1
    env.physics.qpos[:, 2] += 0.1
    actor, critic = env.observation_model.compute_observations()
    assert torch.equal(actor, before[0])
    assert (critic != before[1]).sum(1).tolist() == [4] * 4


def test_observations_follow_selected_order_with_user_term():
    env = make_env(observations=["my_terms:get_time", "height"], critic_observations=["command"])
    env.reset()
    observations = take_step(env).observations
    expected = np.column_stack([[0.02] * 4, env.physics.qpos[:, 2], env.task.command])
    assert observations["actor"].numpy() == pytest.approx(expected[:, :2])
    assert observations["critic"].numpy() == pytest.approx(expected)


def test_noise_applies_by_term_to_actor_only():
    env = make_env(
        world_count=2000,
        observations=["command", "up", "trunk_spin"],
        observation_noise={"up": 0.1, "trunk_spin": 2},
    )
    observations = env.reset()
    noise = observations["actor"] - observations["critic"][:, :9]
    assert noise.std(0).tolist() == pytest.approx([0] * 3 + [0.1] * 3 + [2] * 3, rel=0.06)


def test_observation_delay_covers_range_and_skips_internal_terms():
    env = make_env(
        world_count=200,
        observations=["my_terms:get_time", "last_action"],
        observation_delay=(0.01, 0.05),
        episode_steps=6,
    )
    env.reset()
    episode_delays = []
    for _ in range(2):
        observations = [take_step(env).final_observations["actor"] for _ in range(6)]
        delays = 0.08 - observations[3][:, 0]
        assert 0.0099 < delays.min() < 0.012 and 0.048 < delays.max() < 0.0501
        assert (0.12 - observations[5][:, 0]).numpy() == pytest.approx(delays, abs=1e-6)
        assert observations[0][:, 0].numpy() == pytest.approx((0.02 - delays).clip(0), abs=1e-6)
        assert (observations[0][:, 1:] == 0.1).all()
        episode_delays.append(delays)
    assert (episode_delays[0] != episode_delays[1]).all()


def test_clock_products_use_noisy_and_delayed_measurements():
    names = ["gait_clock", "up", "up_clock"]
    env = make_env(
        observations=names, observation_delay=(0.06, 0.06), observation_noise={"up": 0.5}
    )
    env.reset()
    clock, up, products = (
        [take_step(env) for _ in range(9)][-1].observations["actor"].split([2, 3, 4], 1)
    )
    assert clock.abs().max() > 0.5
    assert products.numpy() == pytest.approx(
        np.einsum("wi,wj->wij", up[:, :2], clock).reshape(4, 4)
    )


@pytest.mark.parametrize("option", ["observations", "rewards"])
def test_nan_user_term_raises_input_error_with_its_name(option):
    env = make_env(
        **{option: {"my_terms:get_nan": 1} if option == "rewards" else ["my_terms:get_nan"]}
    )
    with pytest.raises(sm.InputError, match="'my_terms:get_nan' is NaN"):
        env.reset()


def test_reward_is_weighted_sum_of_terms():
    weights = {"velocity": 2, "turn": 0, "upright": 0, "gait": 0, "posture": 0}
    env = make_env(rewards=weights | {"my_terms:get_time": -10}, velocity_scale=0.5)
    env.reset()
    step = take_step(env)
    expected = 2 * np.exp(-step.metrics["velocity_error"].numpy() / 0.5) - 10 * 0.02
    assert step.reward.numpy() == pytest.approx(expected, abs=1e-6)


def test_single_reward_is_term_named_task():
    envs = [
        make_env("hopper-velocity", **options)
        for options in ({}, {"rewards": {"task": 3, "my_terms:get_time": 1}})
    ]
    plain, weighted = (env.reset() and take_step(env).reward.numpy() for env in envs)
    assert weighted == pytest.approx(3 * plain + 0.008)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": ["comand"]}, "observations: unknown term 'comand'; closest: command"),
        ({"critic_observations": ["heigth"]}, "unknown term 'heigth'; closest: height"),
        (
            {"observation_noise": {"height": 1}},
            "observation_noise: the actor measures no term 'height'",
        ),
        ({"rewards": {"giat": 1}}, "rewards: unknown term 'giat'; closest: gait"),
        ({"rewards": {"my_terms:get_scalar": 1}}, r"get_scalar' must be a tensor of shape \(4,\)"),
        ({"observations": ["my_terms:get_scalar"]}, r"tensor of shape \(4, \.\.\.\)"),
        ({"observations": ["my_terms:absent"]}, "cannot import 'my_terms:absent'"),
        ({"observations": []}, "at least 1 item"),
    ],
)
def test_invalid_term_raises_input_error_before_first_step(options, message):
    with pytest.raises(sm.InputError, match=message):
        make_env(**options)


def test_stored_run_with_user_term_needs_trust(short_task):
    text = short_task.read_text().replace("robot.xml", str(short_task.with_name("robot.xml")))
    Path("task.toml").write_text(text.replace("[task]", '[task]\nrewards."my_terms:get_time" = 1'))
    run = sm.train("task.toml", out="run")
    with pytest.raises(sm.InputError, match="names the Python code 'my_terms:get_time'"):
        sm.load("run").evaluate()
    assert sm.load("run", trust_code=True).evaluate().reward == run.report.reward
    stored = json.loads(Path("run/run.json").read_text())["config"]["task"]
    assert {"gait", "fall", "my_terms:get_time"} <= stored["rewards"].keys()
    assert stored["observations"][0] == "command"
