import json

import gymnasium as gym
import numpy as np
import pytest
from scenes import SelfReportingEnv, XmlEnv, build_scene_xml

import safe_mujoco as sm

TWO_WHEELS_XML = build_scene_xml(
    "".join(
        f'<body pos="{x} 0 0"><joint name="{name}"/><geom size="0.4"/></body>'
        for x, name in enumerate(["nominal", "overloaded"])
    ),
    '<actuator><motor joint="nominal" gear="10"/><motor joint="overloaded" gear="10"/></actuator>',
)


class IncreasingViolationPolicy:
    """Exceeds the torque limit of the `overloaded` joint for the first n steps of episode n."""

    episode_index = -1

    def reset(self):
        self.episode_index, self.step_count = self.episode_index + 1, 0

    def __call__(self, observation):
        self.step_count += 1
        return np.array([0.2, 0.9 * (self.step_count <= self.episode_index)])


def test_evaluate_reports_cost_statistics_and_top_elements():
    env = gym.wrappers.TimeLimit(XmlEnv(TWO_WHEELS_XML), 20)
    costs = {"torque": sm.JointTorque(limit=5, budget=6)}
    report = sm.evaluate(env, IncreasingViolationPolicy(), episodes=11, costs=costs)

    torque = report.costs["torque"]
    assert (torque.mean, torque.worst, torque.worst_episode) == (5, 10, 10)
    assert torque.percentiles == {"50": 5, "90": 9, "99": pytest.approx(9.9)}
    elements = [(element.part, element.mean, element.peak) for element in torque.at_fault]
    assert elements == [("overloaded", 5, 9), ("nominal", 0, 2)]
    assert torque.upper_bound > 6 and not report.within_budget
    assert "overloaded 5 (peak 9 N m)" in str(report)
    json.dumps(report.to_dict(), allow_nan=False)


def test_evaluate_env_id_is_deterministic_per_seed():
    def evaluate_hopper(seed):
        return sm.evaluate("Hopper-v5", lambda _: np.ones(3), 3, seed, {"energy": sm.Energy()})

    assert evaluate_hopper(0) == evaluate_hopper(0) != evaluate_hopper(1)
    assert evaluate_hopper(0).terminated == 1


def test_evaluate_built_in_task_uses_task_budgets():
    env = gym.make("SafeMujoco/quadruped-walk", task={"episode_steps": 5})
    report = sm.evaluate(env, lambda _: np.ones(12), episodes=2)
    assert list(report.costs) == ["collision", "torque", "energy"]
    energy = report.costs["energy"]
    assert energy.budget == env.unwrapped.costs["energy"].budget
    assert 0 < energy.at_fault[0].mean < energy.mean


def test_evaluate_defaults_to_env_reported_cost():
    env = gym.wrappers.TimeLimit(SelfReportingEnv(), 4)
    assert sm.evaluate(env, lambda _: [0.5], episodes=2).costs["cost"].mean == 1
    with pytest.raises(sm.InputError, match="the env has no costs"):
        sm.evaluate("Hopper-v5", lambda _: np.ones(3))
    with pytest.raises(sm.InputError, match="unknown env 'Hoper-v5'; closest: Hopper-v5"):
        sm.evaluate("Hoper-v5", lambda _: np.ones(3))


def test_evaluate_compares_discounted_total_with_budget():
    env = gym.wrappers.TimeLimit(SelfReportingEnv(), 4)
    costs = {
        "exceeded": sm.Reported(limit=0.1, budget=2, discount=0.5),
        "satisfied": sm.Reported(limit=9),
    }
    report = sm.evaluate(env, lambda _: [0.5], episodes=30, costs=costs)
    exceeded, satisfied = report.costs["exceeded"], report.costs["satisfied"]
    assert (exceeded.mean, exceeded.unit, satisfied.mean) == (1 + 0.5 + 0.25 + 0.125, "steps", 0)
    assert report.within_budget
