import gymnasium as gym
import pytest
from reference import assert_costs_match_reference
from rendering_helpers import check_recorder

import safe_mujoco as sm


def make_env_factory(name):
    return lambda: gym.make("metaworld:Meta-World/MT1", env_name=name, seed=0)


@pytest.mark.parametrize("name", ["push-v3", "pick-place-v3"])
def test_gripper_and_contact_costs_match_reference(name):
    assert_costs_match_reference(
        make_env_factory(name),
        torque_limit=5,
        joint_names=["r_close", "l_close"],
        action_bias=[0, 0, -0.6, 0],
    )


def test_torque_cost_on_mocap_arm_raises_input_error():
    with pytest.raises(sm.InputError, match=r"moved by a mocap body.*r_close, l_close"):
        sm.CostWrapper(make_env_factory("push-v3")(), {"torque": sm.JointTorque(limit=5)})


def test_train_reports_success():
    costs = {"speed": sm.Speed(bodies="hand", limit=0.3, budget=5)}
    run = sm.train(make_env_factory("reach-v3"), costs=costs, worlds=2, updates=1, episodes=2)
    assert run.report.length == 500 and "success" in run.report.metrics


def test_recorder_writes_video_per_episode():
    check_recorder(make_env_factory("push-v3"), {"speed": sm.Speed(bodies="hand", limit=0.05)})
