"""CPO's subproblem: the best step in the unit ball under linear constraints.

    maximize  objective . x   subject to   jacobian @ x + excess <= 0   and   |x| <= 1

The solution lies on the path of the projections of `t * objective` onto the constraints'
polyhedron. That path moves away from the origin as `t` grows, so a root search finds where it
leaves the ball. Each projection is a non-negative least-squares problem, the dual of the
least-distance problem, which is exact for parallel and zero gradients too.
"""

from typing import Any, Literal

import numpy as np
from scipy.optimize import brentq, nnls

StepKind = Literal["free", "constrained", "recovery"]

MAX_PATH_PARAMETER = 1e6  # by this `t`, a path that stays in the ball has stopped at a vertex
BISECTION_STEPS = 12


def solve_subproblem(
    objective: np.ndarray, jacobian: np.ndarray, excess: np.ndarray
) -> np.ndarray | None:
    """Return the solution of the subproblem, or None if it is infeasible.

    Args:
        objective: The gradient of the reward, `[n]`.
        jacobian: The gradient of each constraint, `[constraint, n]`.
        excess: The value of each constraint at the origin, `[constraint]`.
    """
    nearest = _project_point(np.zeros_like(objective), jacobian, excess)
    if nearest is None or np.linalg.norm(nearest) > 1:
        return None
    if not objective.any():
        return nearest
    direction = objective / np.linalg.norm(objective)

    def compute_path_point(log_t: Any) -> np.ndarray:
        projection = _project_point(np.expm1(log_t) * direction, jacobian, excess)
        return nearest if projection is None else projection

    log_t = np.log1p(MAX_PATH_PARAMETER)
    if np.linalg.norm(compute_path_point(log_t)) > 1:
        log_t = brentq(lambda value: np.linalg.norm(compute_path_point(value)) - 1, 0, log_t)
    return compute_path_point(log_t)


def plan_step(
    objective: np.ndarray, jacobian: np.ndarray, excess: np.ndarray, recovery_radius: float
) -> tuple[np.ndarray, StepKind]:
    """Return the subproblem's solution, or a recovery step, and its kind.

    If no point within `recovery_radius` is feasible, a recovery step lowers the costs as much as a
    step of that length could, and uses the rest of the ball for the reward. A step that only
    lowered the costs would teach the robot to stop moving.
    """

    def is_feasible(required: np.ndarray) -> bool:
        nearest = _project_point(np.zeros_like(objective), jacobian, required)
        return nearest is not None and bool(np.linalg.norm(nearest) <= recovery_radius)

    required, kind, gradient_norms = excess, None, np.linalg.norm(jacobian, axis=1)
    if not is_feasible(excess):
        capped, low, high = np.minimum(excess, recovery_radius * gradient_norms), 0.0, 1.0
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            if is_feasible(np.minimum(capped, middle * capped)):
                low = middle
            else:
                high = middle
        required, kind = np.minimum(capped, low * capped), "recovery"
    step = solve_subproblem(objective, jacobian, required)
    assert step is not None  # `required` is feasible
    is_active = (jacobian @ step + required > -1e-6 * gradient_norms).any()
    return step, kind or ("constrained" if is_active else "free")


def _project_point(
    point: np.ndarray, jacobian: np.ndarray, excess: np.ndarray
) -> np.ndarray | None:
    """Return the `x` nearest to `point` with `jacobian @ x + excess <= 0`, or None."""
    norms = np.linalg.norm(jacobian, axis=1)
    if (excess[norms == 0] > 0).any():
        return None
    normals = jacobian[norms > 0] / norms[norms > 0, None]
    distances = normals @ point + excess[norms > 0] / norms[norms > 0]
    if not (distances > 0).any():
        return point
    scale = distances.max()
    system = np.vstack([normals.T, distances / scale])
    weights, _ = nnls(system, np.append(np.zeros_like(point), 1.0))
    slack = 1 - system[-1] @ weights
    return point - scale * (normals.T @ weights) / slack if slack > 1e-10 else None
