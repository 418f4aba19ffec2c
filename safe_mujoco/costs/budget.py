"""The constraints on a cost's episode total."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MIN_STEP_WEIGHT = 1e-200  # prevents a discounted cost from underflowing to 0


@dataclass(frozen=True)
class Budget:
    """The constraints on one cost. If `total` and `chance` are None, it is only monitored."""

    total: float | None = None
    """The maximum expected episode total."""
    discount: float = 1.0
    """The discount factor of that total: step `t` has weight `discount ** t`."""
    chance: float | None = None
    """The maximum probability that an episode has a nonzero cost."""

    @property
    def is_constraint(self) -> bool:
        """Whether `total` or `chance` is set."""
        return self.total is not None or self.chance is not None

    def compute_step_weight(self, step_index: Any) -> Any:
        """Return `discount ** step_index` for a zero-based index or an array of them."""
        return np.maximum(self.discount ** np.asarray(step_index), _MIN_STEP_WEIGHT)


def compute_budget_fraction(total: Any, budget: float) -> Any:
    """Return `total / budget`. If `budget` is 0, a positive `total` gives `1 + total`."""
    return total / budget if budget else (total > 0) * (1 + total)
