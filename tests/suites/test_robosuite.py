import pytest
import robosuite
from reference import assert_costs_match_reference

import safe_mujoco as sm


def make_env_factory(name, robot, **options):
    return lambda: robosuite.make(
        name, robot, has_offscreen_renderer=False, use_camera_obs=False, seed=0, **options
    )


@pytest.mark.parametrize(("name", "robot"), [("Lift", "Panda"), ("Stack", "Sawyer")])
def test_costs_match_reference_after_model_rebuild(name, robot):
    assert_costs_match_reference(make_env_factory(name, robot), torque_limit=20, step_count=10)


def test_train_treats_horizon_as_truncation():
    costs = {"torque": sm.JointTorque(fraction=0.9, joints="robot0_joint*", budget=1)}
    run = sm.train(
        make_env_factory("Lift", "Panda", horizon=5),
        costs=costs,
        worlds=2,
        horizon=4,
        updates=1,
        episodes=2,
    )
    assert (run.report.length, run.report.terminated) == (5, 0)
