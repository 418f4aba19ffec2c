import numpy as np
import pytest

from safe_mujoco.algorithms.constraints import Constraint, ConstraintSet
from safe_mujoco.algorithms.lagrange import LagrangeMultipliers
from safe_mujoco.algorithms.settings import RCPOSettings
from safe_mujoco.errors import InputError

TWO_COSTS = ("speed", "energy")


def compute_multipliers(costs, names=("speed",), **options):
    """Return the first multiplier per unit of cost, after each of `costs`. Budgets are 25."""
    constraints, ones = ConstraintSet(Constraint(name, 25.0) for name in names), np.ones(len(names))
    multipliers = LagrangeMultipliers(RCPOSettings(**options), constraints)
    return [multipliers.update_values(cost / 25 * ones, ones, ones)[0] / 25 for cost in costs]


def test_plain_rule_is_projected_dual_ascent():
    values = compute_multipliers([60, 32, 22, 0, 0, 26], price_rule="plain", price_rate=0.01)
    assert values == pytest.approx([0.35, 0.42, 0.39, 0.14, 0, 0.01])


@pytest.mark.parametrize("rule", ["plain", "scaled"])
def test_multiplier_grows_with_excess(rule):
    (zero,), (small,), (large,) = (
        compute_multipliers([c], price_rule=rule) for c in (10, 26, 1000)
    )
    assert large > 50 * small > zero == 0


def test_fixed_price_applies_only_to_named_costs():
    assert compute_multipliers([0, 99], TWO_COSTS, fixed_price={"speed": 0.5}) == [0.5, 0.5]
    expected = compute_multipliers([0, 99])
    assert compute_multipliers([0, 99], TWO_COSTS, fixed_price={"energy": 0.5}) == expected


@pytest.mark.parametrize(
    ("fixed_price", "message"),
    [(1, "different units"), ({"enrgy": 1}, "closest: energy"), (-1, "fixed_price = -1")],
)
def test_invalid_fixed_price_is_refused(fixed_price, message):
    with pytest.raises(InputError, match=message):
        compute_multipliers([], TWO_COSTS, fixed_price=fixed_price)
