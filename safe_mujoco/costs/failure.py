"""Detection of failed steps, which cannot be measured and therefore never count as safe."""

import math
from typing import Any


def detect_failure(is_flagged: Any, *values: Any) -> Any:
    """Return whether a step failed: the engine set `is_flagged`, or any of `values` is not finite.

    A failed step ends its episode, has zero reward, and costs each `Cost.failure_cost`. Callers
    pass the sums of measurements as well as costs, because a cost counted in steps is finite even
    for a NaN measurement. The arguments are all scalars, or all arrays shaped `[world]`.
    """
    is_finite = abs(sum(values[1:], values[0])) < math.inf
    return is_flagged | (is_finite ^ True)
