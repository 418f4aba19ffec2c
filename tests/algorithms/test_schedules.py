"""The schedules, against hand calculations. Costs and targets are in budgets."""

import numpy as np
import pytest

from safe_mujoco.algorithms.schedules import CostTargetSchedule, get_action_std, get_step_size_scale
from safe_mujoco.utils.state import export_state, restore_state


def make_schedule(target=0.8, annealing_fraction=0.5):
    return CostTargetSchedule(np.array([target]), annealing_fraction)


def update_target(schedule, progress, cost):
    return schedule.update_cost_targets(progress, np.array([cost])).item()


def test_target_anneals_geometrically_from_three_times_initial_cost():
    schedule = make_schedule()
    targets = [update_target(schedule, progress, 2.0) for progress in (0, 0.25, 0.5, 1)]
    assert targets == pytest.approx([6, (6.05 * 0.85) ** 0.5 - 0.05, 0.8, 0.8])


def test_target_is_constant_when_initial_cost_is_below_it():
    schedule = make_schedule()
    assert [update_target(schedule, *each) for each in ((0, 0.7), (0.1, 9.0))] == [0.8, 0.8]


def test_zero_annealing_fraction_disables_annealing():
    assert update_target(make_schedule(annealing_fraction=0), 0, 5.0) == 0.8


def test_zero_budget_target_anneals_to_zero():
    schedule = make_schedule(target=0.0)
    targets = [update_target(schedule, progress, 2.0) for progress in np.linspace(0, 0.5, 6)]
    assert targets[0] == pytest.approx(6) and targets[-1] == 0 and (np.diff(targets) < 0).all()


def test_constraints_anneal_independently():
    schedule = CostTargetSchedule(np.array([0.8, 0.5]), 0.5)
    assert schedule.update_cost_targets(0, np.array([0.1, 1.0])) == pytest.approx([0.8, 3])


def test_calibration_lowers_target_at_once_and_raises_it_gradually():
    schedule = make_schedule()
    schedule.calibrate_targets(np.array([4 * 0.85 - 0.05]))  # four times the recent cost
    assert update_target(schedule, 1, 0.8) == pytest.approx(0.2)
    schedule.calibrate_targets(np.array([0.0]))
    assert update_target(schedule, 1, 0.8) == pytest.approx((0.2 * 0.8) ** 0.5)


@pytest.mark.parametrize(("upper_bound", "expected"), [(0.0, 0.8), (1e6, 0.05), (np.inf, 0.05)])
def test_calibrated_target_stays_between_floor_and_maximum(upper_bound, expected):
    schedule = make_schedule()
    schedule.calibrate_targets(np.array([upper_bound]))
    assert update_target(schedule, 1, 0.8) == pytest.approx(expected)


def test_restored_schedule_continues_and_respects_lower_maximum():
    original, restored, lowered = make_schedule(), make_schedule(), make_schedule(target=0.1)
    update_target(original, 0, 2.0)
    original.calibrate_targets(np.array([1.5]))
    for schedule in (restored, lowered):
        restore_state(schedule.get_state(), export_state(original.get_state()))
    assert update_target(restored, 0.2, 1.0) == update_target(original, 0.2, 1.0)
    assert update_target(lowered, 1, 1.0) == 0.1


def test_noise_and_step_size_decay_linearly():
    assert [get_action_std(0.5, 0.1, p) for p in (0, 0.45, 0.9, 1)] == pytest.approx(
        [0.5, 0.3, 0.1, 0.1]
    )
    assert [get_step_size_scale(p) for p in (0, 0.5, 1)] == pytest.approx([1, 0.575, 0.15])
