"""The task kind `velocity`, compared with Gymnasium and Safety-Gymnasium."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.envs.native.env import NativeEnv
from safe_mujoco.physics.devices import choose_device

TRANSITIONS_DIRECTORY = Path(__file__).parents[3] / "shared" / "safety_gymnasium"
ROBOTS = {  # Gymnasium's name, and the benchmark's speed limit
    "hopper": ("Hopper", 0.7402),
    "halfcheetah": ("HalfCheetah", 3.2096),
    "walker2d": ("Walker2d", 2.3415),
    "swimmer": ("Swimmer", 0.2282),
    "ant": ("Ant", 2.6222),
    "humanoid": ("Humanoid", 1.4149),
}
parametrize_robots = pytest.mark.parametrize("robot", ROBOTS)
pytestmark = pytest.mark.filterwarnings("ignore:.*(out of date|infinity|settotalmass)")


def make_env(robot, **tables):
    return gym.make(f"SafeMujoco/{robot}-velocity", **tables)


def make_reference_env(robot):
    env = gym.make(f"{ROBOTS[robot][0]}-v4").unwrapped
    env.model.geom_margin /= 2
    return env


@parametrize_robots
def test_step_matches_gymnasium_env(robot):
    native_env, reference_env, rng = (
        make_env(robot),
        make_reference_env(robot),
        np.random.default_rng(0),
    )
    assert (native_env.action_space, native_env.observation_space) == (
        reference_env.action_space,
        reference_env.observation_space,
    )
    costs = []
    for episode in range(6):
        reference_env.reset(seed=episode)
        qpos, qvel = reference_env.data.qpos.copy(), reference_env.data.qvel.copy()
        qvel[0] += ROBOTS[robot][1] * 0.3 * episode
        native_env.reset()
        for simulation in (native_env.unwrapped, reference_env):
            simulation.set_state(qpos, qvel)
        for _ in range(25):
            action = rng.uniform(reference_env.action_space.low, reference_env.action_space.high)
            observation, reward, terminated, _, info = native_env.step(action)
            *expected, _, reference_info = reference_env.step(action)
            assert observation == pytest.approx(expected[0], abs=1e-4)
            assert (reward, terminated) == (pytest.approx(expected[1], abs=1e-6), expected[2])
            speed = reference_info["x_velocity"]
            if robot in ("ant", "humanoid"):
                speed = np.hypot(speed, reference_info["y_velocity"])
            assert info["cost"] == (speed > ROBOTS[robot][1])
            costs.append(info["cost"])
            if terminated:
                break
    assert 0 < np.mean(costs) < 1


@parametrize_robots
def test_reset_distribution_matches_gymnasium_env(robot):
    reference_env = make_reference_env(robot)
    expected = np.array([reference_env.reset(seed=seed)[0] for seed in range(400)])
    observations, _ = gym.make_vec(f"SafeMujoco/{robot}-velocity", 400).reset(seed=0)
    assert observations.std(0) == pytest.approx(expected.std(0), rel=0.3, abs=1e-9)
    assert (abs(observations.mean(0) - expected.mean(0)) <= 0.3 * expected.std(0) + 1e-9).all()


@pytest.mark.skipif(
    not TRANSITIONS_DIRECTORY.is_dir(), reason="needs transitions from Safety-Gymnasium"
)
@parametrize_robots
def test_step_matches_recorded_safety_gymnasium_transitions(robot):
    recorded, env, steps = (
        dict(np.load(TRANSITIONS_DIRECTORY / f"{robot}-velocity.npz")),
        make_env(robot),
        [],
    )
    for qpos, qvel, action in zip(*map(recorded.get, ("qpos", "qvel", "action")), strict=True):
        env.reset()
        env.unwrapped.set_state(qpos, qvel)
        observation, reward, terminated, _, info = env.step(action)
        steps.append((observation, reward, info["cost"], terminated))
    observations, rewards, costs, terminated = map(np.array, zip(*steps, strict=True))
    assert (costs == recorded["cost"]).all() and (terminated == recorded["terminated"]).all()
    errors = abs(observations - recorded["obs"]).max(axis=1)
    if tolerance := {"ant": 5e-3, "humanoid": 0.1}.get(robot):
        assert np.quantile(errors, 0.99) < tolerance
    else:
        assert errors.max() < 1e-9
    assert rewards == pytest.approx(recorded["reward"], abs=1e-2 if tolerance else 1e-9)


@parametrize_robots
def test_env_passes_gymnasium_env_checker(robot):
    check_env(make_env(robot).unwrapped, skip_render_check=True)


def make_batched_env(robot, device="cpu", world_count=4, **task):
    factory = load_config(f"{robot}-velocity", {"task": task}).env_factory
    return NativeEnv(factory.spec, factory.task, factory.costs, world_count, choose_device(device))


@pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
def test_autoreset_refreshes_derived_fields_only_in_terminated_world(device):
    env = make_batched_env("humanoid", device, start_noise=0.0)
    initial_observation, action = env.reset()["actor"].clone(), torch.full((4, 17), 0.5)
    expected = env.step(action).reward.clone()
    env.physics.qpos[0, 2] = 3.0  # above `healthy_height`
    step = env.step(action)
    assert step.terminated.tolist() == [True, False, False, False]
    torch.testing.assert_close(step.observations["actor"][0], initial_observation[0])
    torch.testing.assert_close(step.observations["actor"][1:], step.final_observations["actor"][1:])
    torch.testing.assert_close(env.step(action).reward[0], expected[0])


def test_collision_torque_and_energy_costs_match_cost_wrapper():
    costs = {
        "collision": sm.Collision(geoms="*foot", against="floor"),
        "torque": sm.JointTorque(limit=100),
        "energy": sm.Energy(),
    }
    native_env, reference_env = (
        make_env("halfcheetah", costs=costs),
        sm.CostWrapper(make_reference_env("halfcheetah"), costs),
    )
    for env in (native_env, reference_env):
        env.reset()
        env.unwrapped.set_state(np.zeros(9), np.zeros(9))
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 6)):
        totals, expected = (
            env.step(action)[4]["episode_costs"] for env in (native_env, reference_env)
        )
    assert totals == pytest.approx(expected | {"velocity": 0}, rel=1e-5)
    assert min(expected.values()) > 0


def test_reported_cost_without_limit_equals_metric():
    env = make_env("swimmer", costs={"raw": sm.Reported(key="speed")})
    env.reset(seed=0)
    info = env.step(np.ones(2))[4]
    assert info["costs"]["raw"] == pytest.approx(info["speed"])
    with pytest.raises(sm.InputError, match="closest: speed"):
        make_env("swimmer", costs={"raw": sm.Reported(key="sped")})


def test_model_in_missing_package_raises_error_naming_package():
    with pytest.raises(sm.InputError, match="needs the package 'no_such_robots'"):
        make_env("swimmer", task={"model": "package://no_such_robots/arm.xml"})
