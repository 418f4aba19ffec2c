import gymnasium as gym
import pytest
from reference import assert_costs_match_reference

import safe_mujoco as sm


def make_env_factory(name):
    return lambda: gym.make(f"gymnasium_robotics:{name}")


@pytest.mark.parametrize(
    "name", ["HandManipulateBlock-v1", "AdroitHandDoor-v1", "FrankaKitchen-v1", "AntMaze_UMaze-v5"]
)
def test_actuated_env_costs_match_reference(name):
    assert_costs_match_reference(make_env_factory(name), torque_limit=0.2, step_count=20)


def test_fetch_torque_cost_supports_only_finger_joints():
    finger_joints = ["robot0:l_gripper_finger_joint", "robot0:r_gripper_finger_joint"]
    assert_costs_match_reference(
        make_env_factory("FetchPickAndPlace-v4"),
        torque_limit=5,
        joint_names=finger_joints,
        step_count=20,
    )
    with pytest.raises(sm.InputError, match="moved by a mocap body"):
        sm.CostWrapper(make_env_factory("FetchPush-v4")(), {"torque": sm.JointTorque(limit=5)})


def test_train_supports_goal_observations():
    costs = {"speed": sm.Speed(bodies="robot0:gripper_link", limit=0.5, budget=5)}
    run = sm.train(
        "gymnasium_robotics:FetchReachDense-v4", costs=costs, worlds=2, updates=1, episodes=2
    )
    assert run.report.length == 50 and "success" in run.report.metrics
