"""Tests on the minimum supported versions of Python, MuJoCo, Gymnasium and NumPy."""

import gymnasium as gym
import pytest
from reference import assert_costs_match_reference
from rendering_helpers import check_recorder

import safe_mujoco as sm


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Hopper-v5"])
def test_costs_match_reference(name):
    assert_costs_match_reference(lambda: gym.make(name), torque_limit=50)


def test_recorder_writes_videos():
    check_recorder(lambda: gym.make("HalfCheetah-v5"), {"torque": sm.JointTorque(limit=50)})


def test_train_supports_wrapped_env_and_rejects_native_task():
    costs = {"energy": sm.Energy(budget=99)}
    assert sm.train("Reacher-v5", costs=costs, worlds=2, updates=1, episodes=2).report.length == 50
    with pytest.raises(sm.InputError, match=r"MuJoCo 4\.2, not 3\.3\.0"):
        sm.train("quadruped-walk")
