"""`Cost`, a model-independent definition, and `BoundCost`, that definition bound to one model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import mujoco
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from safe_mujoco.costs.budget import Budget
from safe_mujoco.costs.pools import ContactPool
from safe_mujoco.costs.readings import OPTIONAL_FIELDS, Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.utils.options import Options

Pair = tuple[int, int]
"""Two geom ids. The id of a flex is `ngeom` plus its flex id."""

_ACTUATION_FIELDS = (
    *(f"actuator_{name}" for name in ("gear", "gainprm", "biasprm", "gaintype", "biastype")),
    *(f"actuator_{name}" for name in ("ctrlrange", "ctrllimited", "forcerange", "forcelimited")),
    *("actuator_dynprm", "actuator_actrange", "actuator_group", "wrap_prm"),
    *("jnt_actfrcrange", "jnt_actfrclimited", "body_gravcomp"),
)
_DUMMY_BATCH_SHAPE = (2, 5)  # worlds and substeps


@dataclass
class Binding:
    """The context in which costs are bound to one model. It collects the readings they require."""

    model: mujoco.MjModel
    to_array: Callable[[np.ndarray], Array] = np.asarray
    """Converts a NumPy constant to the array type of the readings."""
    reported_keys: Collection[str] = ()
    """The keys of `Readings.reported`."""
    contacts: dict[Pair | ContactPool, int] = field(default_factory=dict)
    """The column in `Readings.contact_force` of each pool, or of each pair (lower id first)."""
    point_pairs: dict[Pair, int] = field(default_factory=dict)
    """The column in `Readings.contact_points` of each pair (lower id first)."""
    fields: set[str] = field(default_factory=set)
    """The names of the optional readings that are required."""
    needs_velocity: bool = False
    """Whether `Readings.velocity` is required."""
    needs_torque: bool = False
    needs_contact_vector: bool = False
    applied_joints: Collection[int] = ()
    """The ids of the joints that are driven through `qfrc_applied`."""
    model_fields: set[str] = field(default_factory=set)
    """The `MjModel` arrays that were read. A monitor binds again when one is modified."""

    def require_torque(self) -> None:
        """Mark `Readings.torque` as required."""
        self.needs_torque = True
        self.model_fields.update(_ACTUATION_FIELDS)

    def require_contacts(self, contacts: Sequence[Pair | ContactPool]) -> Any:
        """Register `contacts`, and return the index of their columns in `contact_force`."""
        columns = self.contacts
        return self.make_index([columns.setdefault(contact, len(columns)) for contact in contacts])

    def require_contact_points(self, pairs: Sequence[Pair]) -> Any:
        """Register `pairs`, and return the index of their columns in `contact_points`."""
        columns = self.point_pairs
        return self.make_index(
            [columns.setdefault((min(pair), max(pair)), len(columns)) for pair in pairs]
        )

    def make_index(self, columns: Sequence[int] | np.ndarray) -> Any:
        """Return an index that selects `columns` from an array of the readings."""
        return make_index(columns, self.to_array)


def make_index(columns: Sequence[int] | np.ndarray, to_array: Callable[[np.ndarray], Array]) -> Any:
    """Return an index that selects `columns`: a slice if they are contiguous, to avoid a copy.

    Otherwise the index is an integer array, converted by `to_array`.
    """
    start, column_count = int(columns[0]), len(columns)
    if np.array_equal(columns, np.arange(start, start + column_count)):
        return slice(start, start + column_count)
    return to_array(np.asarray(columns, int))


@dataclass(frozen=True)
class BoundCost:
    """Measures a quantity (such as force or power) per element, and converts it to a cost."""

    elements: Sequence[str]
    """The name of each measured joint, body, geom or contact."""
    geoms: Sequence[Sequence[int]]
    """For each element, the ids of the geoms that represent it in a video."""
    measurement_function: Callable[[Readings], Array]
    """Returns the measurements, shaped `[..., substep, element]`."""
    measurement_unit: str
    limit: Array | None
    """Per element, the measurement above which it is in violation; None if there is no limit."""
    unit: str = "steps"
    """The unit of the cost and of its budget."""
    rate_function: Callable[[Array], Array] | None = None
    """Maps measurements to cost per second. If None, a step with any violation costs 1."""
    pairs: Sequence[Pair] = ()
    """If the elements are contacts, the geom ids of each."""
    region: tuple[list[float], list[float]] | None = None
    """The lower and upper corner of a keep-out box."""
    state_size: int = 0
    """The number of values per element in `Readings.state`, which persist within an episode."""

    def compute_cost(self, measurements: Array, dt: float) -> Array:
        """Return the cost of one control step, `[...]`.

        `measurements` is shaped `[..., substep, element]`, and `dt` is the substep duration in s.
        """
        if self.rate_function is None:
            return ~(measurements <= self.limit).all((-2, -1))  # a NaN is a violation
        return self.rate_function(measurements).sum((-2, -1)) * dt

    def compute_cost_by_element(self, measurements: Array, dt: float) -> Array:
        """Return `compute_cost` for each element in isolation, shaped `[..., element]`."""
        if self.rate_function is None:
            return (measurements > self.limit).any(-2)
        return self.rate_function(measurements).sum(-2) * dt


class Cost(Options):
    """The base class of costs: a quantity per control step, with an optional episode budget.

    To define a cost, declare its options as pydantic fields and override `compute_values`.
    Three optional fields or class attributes control how the values are used:

    - `limit`: unless it is None, a step costs 1 if any value exceeds it. Otherwise the values are
      integrated over time.
    - `unit`: the unit of the values.
    - `contacts`: a `Collision` that selects the geom pairs in `Readings.contact_force`.

    Override `bind_to_model` instead to resolve names once, to name the elements, or to record only
    the readings that the cost requires.
    """

    budget: NonNegativeFloat | None = None
    """Maximum expected total over one episode. A cost without a budget is only monitored."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Discount factor of the total that `budget` limits: step `t` has weight `discount ** t`."""
    chance: Annotated[float, Field(ge=1e-3, lt=1)] | None = None
    """Chance constraint: the maximum probability that an episode has a nonzero cost."""
    max_per_step: PositiveFloat | None = None
    """Maximum cost of one control step. It makes the verdict's bound distribution-free."""

    # Pydantic accepts an unannotated `unit = "m"` in a subclass only for a declared class variable.
    # Type checkers would reject a field that overrides one, so they do not see the declaration.
    if not TYPE_CHECKING:
        unit: ClassVar[str]

    @property
    def budgets(self) -> Budget:
        """The options `budget`, `discount` and `chance`, as a `Budget`."""
        return Budget(self.budget, self.discount, self.chance)

    @property
    def failure_cost(self) -> float:
        """The cost of a step whose physics failed: the whole budget, and at least 1.

        Such a step cannot be measured, so a lower cost would reward failures.
        """
        return max(self.budget or 0.0, 1.0)

    def compute_values(self, readings: Readings) -> Array:
        """Return the values of one control step, `[..., substep]` or `[..., substep, element]`.

        `readings` holds NumPy arrays in a wrapper and torch tensors in a native task, so use only
        the operations that both support, and index with `...`. `bind_to_model` calls this method
        once on dummy readings to infer the element count.
        """
        raise InputError(
            f"{type(self).__name__} overrides neither `compute_values` nor `bind_to_model`; define"
            " `compute_values(self, readings)` in a subclass of sm.Cost"
        )

    def bind_to_model(self, binding: Binding) -> BoundCost:
        """Return this cost bound to `binding.model`, and register its readings in `binding`.

        The default implementation measures `compute_values`.

        Raises:
            InputError: If the cost cannot be measured on the model.
        """
        binding.fields.update(OPTIONAL_FIELDS)
        binding.needs_velocity = True
        binding.require_torque()
        contacts = getattr(self, "contacts", None)
        bound_contacts = contacts.bind_to_model(binding) if isinstance(contacts, Cost) else None

        def compute_values(readings: Readings) -> Array:
            if bound_contacts is None:
                forces = readings.contact_force[..., :0]
            else:
                forces = bound_contacts.measurement_function(readings)
            return self.compute_values(replace(readings, contact_force=forces))

        shape = _infer_element_shape(compute_values, binding)
        elements = [f"value {index}" for index in range(shape[0])] if shape else ["value"]
        measure = compute_values if shape else lambda readings: compute_values(readings)[..., None]
        geoms = [[] for _ in elements]
        limit, unit = getattr(self, "limit", None), getattr(self, "unit", None) or ""
        if limit is None:
            cost_unit = f"{unit} s".strip()
            return BoundCost(elements, geoms, measure, unit, None, cost_unit, lambda values: values)
        try:
            limits = np.full(len(elements), limit, float)
        except (TypeError, ValueError):
            raise InputError(
                f"`limit` must be a number, or one number for each of the {len(elements)} elements;"
                f" got limit={limit!r}"
            ) from None
        return BoundCost(elements, geoms, measure, unit, binding.to_array(limits))

    def bind_pooled(self, binding: Binding) -> BoundCost:
        """Return a `BoundCost` that may merge elements, if that is faster and the cost is equal."""
        return self.bind_to_model(binding)


def _infer_element_shape(
    compute_values: Callable[[Readings], Array], binding: Binding
) -> tuple[int, ...]:
    """Call `compute_values` on dummy readings, and return its shape after the substep axis."""
    model, contact_count = binding.model, len(binding.contacts)

    def make_ones(*shape: int) -> Array:
        return binding.to_array(np.ones((*_DUMMY_BATCH_SHAPE, *shape)))

    dof_values, body_positions = make_ones(model.nv), make_ones(model.nbody, 3)
    readings = Readings(
        model,
        model.opt.timestep,
        torque=dof_values,
        velocity=dof_values,
        qvel=dof_values,
        contact_force=make_ones(contact_count),
        contact_vector=make_ones(contact_count, 3) if binding.needs_contact_vector else None,
        qpos=make_ones(model.nq),
        xpos=body_positions,
        xquat=make_ones(model.nbody, 4),
        cvel=make_ones(model.nbody, 6),
        subtree_com=body_positions,
    )
    try:
        values = compute_values(readings)
    except KeyError as error:  # MuJoCo's error for an unknown name lists the valid ones
        raise InputError(f"computing its values raised KeyError: {error.args[0]}") from None
    shape = tuple(getattr(values, "shape", ()))
    if shape[:2] != _DUMMY_BATCH_SHAPE or len(shape) > 3:
        raise InputError(
            "the values must have shape [..., substep] or [..., substep, element]; got shape"
            f" {shape} for {_DUMMY_BATCH_SHAPE} worlds and substeps; keep the leading axes by"
            " indexing with `...`, as in `readings.qpos[..., 2]`"
        )
    if type(values) is not type(dof_values):
        raise InputError(
            f"it returned {type(values).__name__} for {type(dof_values).__name__} readings; use"
            " only the operators and methods that NumPy arrays and torch tensors share"
        )
    return shape[2:]
