import numpy as np
import pytest
from scipy.optimize import minimize

from safe_mujoco.algorithms.trust_region import plan_step, solve_subproblem


def sample_problem(random):
    constraint_count, size = random.integers(1, 6), random.integers(2, 7)
    objective, jacobian = random.normal(size=size), random.normal(size=(constraint_count, size))
    degeneracy = random.integers(6)
    if degeneracy == 0:
        jacobian[0] = 0
    elif degeneracy == 1:
        jacobian[0] = random.normal() * jacobian[-1]
    elif degeneracy == 2:
        jacobian[0] = random.normal() * objective
    return objective, jacobian, random.normal(size=constraint_count)


def solve_with_scipy(objective, jacobian, excess):
    constraints = [
        {"type": "ineq", "fun": lambda x: -jacobian @ x - excess, "jac": lambda x: -jacobian},
        {"type": "ineq", "fun": lambda x: 1 - x @ x, "jac": lambda x: -2 * x},
    ]
    x = minimize(
        lambda x: -objective @ x,
        np.zeros_like(objective),
        jac=lambda x: -objective,
        constraints=constraints,
        method="SLSQP",
        tol=1e-12,
    ).x
    return x if max(*(jacobian @ x + excess), x @ x - 1) < 1e-6 else None


def test_subproblem_solution_matches_scipy():
    random, infeasible_count = np.random.default_rng(0), 0
    for _ in range(1000):
        objective, jacobian, excess = sample_problem(random)
        actual, expected = (
            solve_subproblem(objective, jacobian, excess),
            solve_with_scipy(objective, jacobian, excess),
        )
        assert (actual is None) == (expected is None)
        if actual is None:
            infeasible_count += 1
            continue
        assert max(*(jacobian @ actual + excess), actual @ actual - 1) < 1e-6
        assert objective @ actual == pytest.approx(objective @ expected, abs=1e-5)
    assert 100 < infeasible_count < 900


@pytest.mark.parametrize(
    ("excess", "step", "kind"),
    [
        (-2.0, [1, 0], "free"),
        (0.3, [0.91**0.5, -0.3], "constrained"),
        (5.0, [0.75**0.5, -0.5], "recovery"),
    ],
)
def test_step_kind_matches_hand_calculation(excess, step, kind):
    planned = plan_step(np.array([1.0, 0]), np.array([[0, 1.0]]), np.array([excess]), 0.5)
    assert planned == (pytest.approx(step, abs=1e-3), kind)


def test_recovery_step_increases_no_violated_constraint():
    random = np.random.default_rng(1)
    for _ in range(200):
        objective, jacobian, excess = sample_problem(random)
        step, _ = plan_step(objective, jacobian, 5 * excess, 0.5)
        assert (jacobian @ step <= np.maximum(-5 * excess, 0) + 1e-6).all()
        assert step @ step <= 1 + 1e-6
