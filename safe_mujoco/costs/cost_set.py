"""A set of named costs that are bound to one model."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import mujoco
import numpy as np

from safe_mujoco.costs.base import Binding, BoundCost, Cost, Pair
from safe_mujoco.costs.pools import ContactPool
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.costs.states import CostStates
from safe_mujoco.errors import InputError


class CostSet:
    """The `BoundCost` of each named cost, and the contacts and fields that they require.

    Args:
        costs: The cost definitions, by name.
        model: The model to bind them to.
        to_array: Converts a NumPy constant to the array type of the readings.
        reported: The keys of `Readings.reported`.
        pooled: Whether to use `Cost.bind_pooled`, which may merge elements.
        applied_joints: The ids of the joints that are driven through `qfrc_applied`.
    """

    def __init__(
        self,
        costs: Mapping[str, Cost],
        model: mujoco.MjModel,
        to_array: Callable[[np.ndarray], Array] = np.asarray,
        reported: Collection[str] = (),
        pooled: bool = False,
        applied_joints: Collection[int] = (),
    ) -> None:
        check_costs(costs)
        binding = Binding(model, to_array, reported, applied_joints=applied_joints)
        self.bound_costs: dict[str, BoundCost] = {}
        for name, cost in costs.items():
            try:
                self.bound_costs[name] = (
                    cost.bind_pooled(binding) if pooled else cost.bind_to_model(binding)
                )
            except InputError as error:
                raise InputError(f"cost {name!r}: {error}") from None
        self.contacts, self.fields = binding.contacts, sorted(binding.fields)
        self.point_pairs = binding.point_pairs
        self.needs_velocity, self.needs_torque = binding.needs_velocity, binding.needs_torque
        self.needs_contact_vector = binding.needs_contact_vector
        self.model_fields = sorted(binding.model_fields)
        self.budgets = {name: cost.budgets for name, cost in costs.items()}
        self.failure_costs = {name: cost.failure_cost for name, cost in costs.items()}

    @property
    def pairs(self) -> dict[Pair, int]:
        """The entries of `contacts` that are geom pairs: all of them, unless `pooled` is set."""
        return {
            contact: column
            for contact, column in self.contacts.items()
            if not isinstance(contact, ContactPool)
        }

    def measure_costs(
        self, readings: Readings, states: CostStates | None = None
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the costs, `[...]`, and measurements, `[..., substep, element]`, by cost name.

        `states` is required if a cost has a `state_size`. It advances by one control step.
        """
        costs, measurements = {}, {}
        for name, bound_cost in self.bound_costs.items():
            cost_readings = readings
            if bound_cost.state_size:
                assert states is not None
                cost_readings = replace(readings, state=states.ensure_array(name, bound_cost))
            measurements[name] = bound_cost.measurement_function(cost_readings)
            costs[name] = bound_cost.compute_cost(measurements[name], readings.dt)
        return costs, measurements


def check_costs(costs: Mapping[str, Cost]) -> None:
    """Raise `InputError` unless `costs` maps names to usable `Cost` instances."""
    if not isinstance(costs, Mapping):
        raise InputError(
            '`costs` must be a dict with names as keys, such as {"energy": sm.Energy()};'
            f" got {type(costs).__name__}"
        )
    for name, cost in costs.items():
        if not isinstance(cost, Cost):
            raise InputError(
                f"cost {name!r} must be an instance of sm.Cost, such as sm.Energy(); got {cost!r}"
            )
        if _has_unused_compute_values(type(cost)):
            raise InputError(
                f"cost {name!r}: {type(cost).__name__} overrides `compute_values`, which its"
                " built-in base class never calls; subclass sm.Cost instead"
            )


def _has_unused_compute_values(cost_class: type[Cost]) -> bool:
    """Return whether `cost_class` overrides `compute_values`, which its base class never calls."""
    return (
        cost_class.compute_values is not Cost.compute_values
        and cost_class.bind_to_model is not Cost.bind_to_model
        and cost_class.bind_to_model.__module__.startswith(f"{__package__}.")
    )
