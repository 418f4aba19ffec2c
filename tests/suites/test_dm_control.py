import copy
import subprocess
import sys

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from dm_control import manipulation, suite
from reference import assert_costs_match_reference
from rendering_helpers import check_recorder
from waiting import PROCESS_TIMEOUT

import safe_mujoco as sm

COSTS = {
    "impulse": sm.Collision(measure="impulse"),
    "torque": sm.JointTorque(fraction=0.9),
    "energy": sm.Energy(),
}


@pytest.mark.parametrize("name", ["walker-walk", "cheetah-run", "quadruped-walk"])
def test_control_suite_costs_match_reference(name):
    assert_costs_match_reference(
        lambda: suite.load(*name.split("-")), torque_limit=10, step_count=60
    )


def test_shimmy_id_costs_match_reference():
    assert_costs_match_reference(
        lambda: gym.make("shimmy:dm_control/hopper-hop-v0"), torque_limit=10
    )


@pytest.mark.parametrize("name", ["lift_brick_features", "stack_2_bricks_features"])
def test_composer_costs_match_reference_after_model_rebuild(name):
    assert_costs_match_reference(lambda: manipulation.load(name), torque_limit=5, step_count=15)


def test_wrapper_costs_match_monitor_on_same_actions():
    suite_env = suite.load("walker", "walk")
    env = sm.CostWrapper(suite_env, COSTS)
    env.reset(seed=0)
    model, data = suite_env.physics.model.ptr, copy.copy(suite_env.physics.data.ptr)
    monitor = sm.CostMonitor(model, data, COSTS)
    for action in np.random.default_rng(0).uniform(-1, 1, (50, model.nu)):
        data.ctrl = action
        with monitor:
            for _ in range(10):
                mujoco.mj_step(model, data)
        assert env.step(action)[4]["costs"] == pytest.approx(monitor.costs, rel=1e-9)
    assert min(monitor.totals.values()) > 0


def test_eval_imports_suite_of_unqualified_env_id():
    gym.make("shimmy:dm_control/cartpole-swingup-v0")
    costs = {"energy": sm.Energy(budget=50)}
    run = sm.train("dm_control/cartpole-swingup-v0", costs=costs, worlds=2, updates=1, episodes=2)
    command = [sys.executable, "-m", "safe_mujoco", "eval", run.path, "--episodes", "2"]
    assert subprocess.run(command, timeout=PROCESS_TIMEOUT).returncode == 2
    # Exit status 3: the run was evaluated, and 2 episodes are too few for the status `met`.
    assert subprocess.run([*command, "--trust-code"], timeout=PROCESS_TIMEOUT).returncode == 0


def test_train_supports_dict_observations():
    def make_env():
        return suite.load("cartpole", "swingup", {"time_limit": 0.5})

    run = sm.train(
        make_env, costs={"energy": sm.Energy(budget=50)}, worlds=4, updates=2, episodes=30
    )
    assert run.report.length == 50 and run.report.within_budget
    assert run.policy(make_env().reset().observation).shape == (1,)


def test_recorder_writes_video_per_episode():
    check_recorder(lambda: suite.load("walker", "walk"), COSTS)
    check_recorder(lambda: manipulation.load("lift_brick_features"), COSTS)


def test_physics_error_is_reported_as_physics_failure():
    suite_env = suite.load("cheetah", "run")
    env = sm.CostWrapper(suite_env, {"energy": sm.Energy(budget=9)})
    for _ in range(2):
        env.reset(seed=0)
        assert not env.step(np.zeros(6))[4]["physics_failed"]
        suite_env.physics.data.qvel[3] = 1e12
        _, _, terminated, _, info = env.step(np.zeros(6))
        assert terminated and info["physics_failed"] and info["costs"] == {"energy": 9}
