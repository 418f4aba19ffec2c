"""Tests of the events that are extracted from a trace."""

import numpy as np
import pytest
from rendering_helpers import IMPACT_TIME, record_ball_drop, record_random_actions, record_trace
from scenes import BOX, FunctionPolicy, SelfReportingEnv, XmlEnv, build_rotor_xml

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.evaluation.recording import record_episode
from safe_mujoco.evaluation.runners import collect_episodes
from safe_mujoco.rendering.events import extract_events, has_violation


def sum_event_amounts(trace, cost_name):
    return sum(event.amount for event in extract_events(trace) if event.cost_name == cost_name)


def test_collision_event_has_time_element_and_contact_point():
    violation, budget_event = extract_events(record_ball_drop())
    assert violation.kind == "crossing"
    assert (violation.element_name, violation.limit) == ("falling on floor", 50)
    assert violation.time <= IMPACT_TIME < violation.time + violation.duration
    assert violation.contact_point == pytest.approx([0.4, 0, 0], abs=0.01)
    assert budget_event.kind == "exhausted"
    assert (budget_event.time, budget_event.limit) == (violation.time, 0.5)


def test_resting_box_record_has_weight_and_centered_contact_point():
    trace = record_trace(XmlEnv(BOX, 50), {"hit": sm.Collision()}, [[]] * 9)[0]
    last_record = trace.costs[0].records[-1]
    assert last_record["peak"] == pytest.approx(9.81, rel=1e-3)
    assert last_record["at"] == pytest.approx([0, 0, 0], abs=1e-3)


def test_violation_event_spans_consecutive_steps_over_limit():
    costs = {"torque": sm.JointTorque(limit=10, budget=4)}
    actions = [[0], [0.5], [1], [0.5], [0], [-0.8]]
    trace = record_trace(XmlEnv(build_rotor_xml(), 5), costs, actions)[0]
    assert [
        (event.time, event.duration, event.peak_time, event.value, event.amount)
        for event in extract_events(trace)
    ] == [(0.01, 0.03, 0.02, 25, 3), (0.05, 0.01, 0.05, 20, 1)]


def test_event_amounts_sum_to_wrapped_env_costs():
    costs = {
        "collision": sm.Collision(),
        "impulse": sm.Collision(measure="impulse", threshold=5),
        "torque": sm.JointTorque(limit=120, discount=0.9),
        "energy": sm.Energy(braking=-0.5, budget=10),
        "speed": sm.Reported(key="x_velocity", limit=0.1),
    }
    trace, info = record_random_actions("Ant-v5", 30, costs)
    for name in costs.keys() - {"torque"}:
        assert sum_event_amounts(trace, name) == pytest.approx(info["episode_costs"][name]) != 0
    violation_steps = np.unique(trace.costs[2].records["step"])
    assert len(violation_steps) == info["episode_costs"]["torque"]
    assert sum_event_amounts(trace, "torque") == pytest.approx((0.9**violation_steps).sum())


@pytest.mark.parametrize("rank, sorted_index", [("worst", 4), ("typical", 2), ("best", 0)])
def test_event_amounts_sum_to_native_episode_costs(rank, sorted_index):
    env_factory = load_config("quadruped-walk", {"task": {"episode_steps": 50}}).env_factory
    policy = FunctionPolicy(
        env_factory.make_episode_env(1), lambda observation: np.sin(1000 * observation[:, :12])
    )
    episodes = collect_episodes(env_factory, policy, 5, seed=0)
    episode_index = episodes.find_ranked_episode(rank)
    trace, _ = record_episode(env_factory, policy, episode_index, 5, seed=0)
    assert episodes.compute_severity().argsort(kind="stable")[sorted_index] == episode_index
    for name, expected_total in episodes.results[episode_index].costs.items():
        assert sum_event_amounts(trace, name) == pytest.approx(expected_total)


@pytest.mark.parametrize("returns_six_values", [False, True])
def test_positive_env_reported_cost_is_violation(returns_six_values):
    def record_action(action):
        env = SelfReportingEnv(returns_six_values)
        return record_trace(env, {"cost": sm.Reported()}, [[0], [action]])[0]

    assert not has_violation(record_action(0))
    assert has_violation(record_action(0.5))
    assert sum_event_amounts(record_action(0.5), "cost") == 0.25


def test_physics_failure_produces_event_and_renders():
    costs = {"energy": sm.Energy(budget=7)}
    trace, info = record_trace(XmlEnv(build_rotor_xml()), costs, [[0], [np.nan]])
    assert [(event.kind, event.amount) for event in extract_events(trace)] == [("failure", 7)]
    assert info["physics_failed"] and has_violation(trace)
    assert sm.render(trace, "failure.png").stat().st_size
