"""Schedules of the noise, the step size and the cost targets, as `progress` goes from 0 to 1."""

import numpy as np

FINAL_STEP_SIZE_SCALE = 0.15
NOISE_DECAY_FRACTION = 0.9  # of training; after it the noise is constant
COST_FLOOR = 0.05  # in budgets; it keeps ratios finite, and is the lowest calibrated target
INITIAL_COST_FACTOR = 3.0  # learning to move costs more than the random initial policy does
INITIAL_FRACTION = 0.02  # of training, in which the costs count as those of the initial policy
COST_WINDOW = 8  # updates


def get_action_std(initial: float, final: float, progress: float) -> float:
    """Return the standard deviation of the exploration noise, interpolated linearly."""
    return float(np.interp(progress, [0, NOISE_DECAY_FRACTION], [initial, final]))


def get_step_size_scale(progress: float) -> float:
    """Return the factor on the actor's and the critic's step sizes, which lets them converge."""
    return 1 - (1 - FINAL_STEP_SIZE_SCALE) * progress


class CostTargetSchedule:
    """The episode costs that training aims at. Arrays are `[constraint]`, in budgets.

    Args:
        max_targets: The final targets, unless `calibrate_targets` lowers them.
        annealing_fraction: The fraction of training over which a target is annealed; 0 for none.
        is_pretrained: Whether the initial policy is trained. A target then starts at its cost.
    """

    def __init__(
        self, max_targets: np.ndarray, annealing_fraction: float, is_pretrained: bool = False
    ) -> None:
        self._is_pretrained = is_pretrained
        self._max_targets, self._annealing_fraction = max_targets, annealing_fraction
        self._final_targets, self._initial_targets = max_targets.copy(), max_targets.copy()
        self._recent_costs = max_targets.copy()

    def update_cost_targets(self, progress: float, costs: np.ndarray) -> np.ndarray:
        """Return the targets at `progress`, given the `costs` of the current policy.

        Where the initial policy exceeds a final target, the quickest way to meet it is to stop
        moving. That target therefore starts above the initial cost, and decays geometrically.
        """
        # A resumed run may have a lower `aim` than its checkpoint.
        self._final_targets = final = np.minimum(self._final_targets, self._max_targets)
        self._recent_costs = self._recent_costs + (costs - self._recent_costs) / COST_WINDOW
        if self._is_pretrained and progress == 0:
            self._initial_targets = np.maximum(costs, final)
        elif not self._is_pretrained and progress < INITIAL_FRACTION:
            self._initial_targets = np.where(costs > final, INITIAL_COST_FACTOR * costs, final)
        fraction = self._annealing_fraction
        exponent = max(0.0, 1 - progress / fraction) if fraction else 0.0
        ratios = (self._initial_targets + COST_FLOOR) / (final + COST_FLOOR)
        return final + (final + COST_FLOOR) * (ratios**exponent - 1)

    def calibrate_targets(self, upper_bounds: np.ndarray) -> None:
        """Lower the final targets by the ratio of a check's `upper_bounds` to the recent costs.

        The ratio is large when the deterministic policy differs from the stochastic one, and when
        a cost is rare and large. A target falls at once, and rises by half of the log distance.
        """
        maximum = self._max_targets
        ratios = (upper_bounds + COST_FLOOR) / (self._recent_costs + COST_FLOOR)
        calibrated = np.clip(maximum / ratios, np.minimum(COST_FLOOR, maximum), maximum)
        self._final_targets = np.minimum(calibrated, np.sqrt(calibrated * self._final_targets))

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays that a checkpoint stores, by their keys."""
        return {
            "final_targets": self._final_targets,
            "initial_targets": self._initial_targets,
            "recent_costs": self._recent_costs,
        }
