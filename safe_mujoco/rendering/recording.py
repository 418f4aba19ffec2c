"""Incremental recording of traces, one step at a time."""

from collections import defaultdict
from collections.abc import Mapping

import mujoco
import numpy as np

from safe_mujoco.costs import BoundCost
from safe_mujoco.costs.base import Pair
from safe_mujoco.costs.budget import Budget
from safe_mujoco.costs.readings import Array
from safe_mujoco.measurement.contacts import get_collider_ids
from safe_mujoco.rendering.scene import Scene
from safe_mujoco.rendering.trace import (
    COST_RECORD_DTYPE,
    CostTrace,
    Element,
    Trace,
    VelocityCommand,
)
from safe_mujoco.wrappers.cost_layer import POSE_FIELDS, StepMeasurements

FAILURE_ELEMENT = Element("physics broke", [], None, is_failure=True)  # the name is a stored value
MAX_CONTACT_SEPARATION = 0.5  # m, at the end of a step, between geoms that collided during it
COMMAND_FIELD, COMMAND_BODY_FIELD = "velocity_command", "velocity_command_body"
"""Optional keys of a state: the next step's velocity command, and the ID of its body."""


class Recording:
    """One episode in each of several CPU worlds. Axis 0 of every array is the world.

    Args:
        budgets: The budget of each cost, by name.
        initial_state: The `POSE_FIELDS` after the reset, and any velocity command.
        bound_costs: Required only to build a trace before the first step.
    """

    def __init__(
        self,
        budgets: Mapping[str, Budget],
        initial_state: Mapping[str, Array],
        bound_costs: Mapping[str, BoundCost] | None = None,
    ) -> None:
        self._budgets, self.step_count = budgets, 0
        self._cost_logs = {name: _CostLog() for name in budgets}
        for name, bound_cost in (bound_costs or {}).items():
            self._cost_logs[name].set_bound_cost(bound_cost)
        # Cached by world, so that building a trace after each step computes only that step.
        self._poses: dict[int, list[np.ndarray]] = defaultdict(list)
        self._contact_points: dict[tuple[int, int, Pair], np.ndarray] = {}
        self._states: dict[str, list[np.ndarray]] = defaultdict(list)
        self._command_body_ids = initial_state.get(COMMAND_BODY_FIELD)
        self._append_state(initial_state, np.zeros(1, bool))

    def add_step(
        self,
        state: Mapping[str, Array],
        costs: Mapping[str, Array],
        step_measurements: StepMeasurements,
        failed_mask: Array,
    ) -> None:
        """Record one control step.

        Args:
            state: The `POSE_FIELDS` at the end of the step, and any velocity command.
            costs: The undiscounted value of each cost, `[world]`.
            step_measurements: The measurements of each cost, `[world, substep, element]`.
            failed_mask: The worlds whose physics failed in this step, `[world]`.
        """
        failed_mask = np.asarray(failed_mask)
        self._append_state(state, failed_mask)
        for name, cost_log in self._cost_logs.items():
            step_weight = self._budgets[name].compute_step_weight(self.step_count)
            step_costs = np.asarray(costs[name], float) * step_weight
            bound_cost = step_measurements.bound_costs[name]
            measurements = step_measurements.measurements[name]
            element_costs = np.asarray(
                bound_cost.compute_cost_by_element(measurements, step_measurements.dt), float
            )
            peaks = np.asarray(measurements).max(axis=-2, initial=-np.inf)
            cost_log.add_step(
                self.step_count, bound_cost, step_costs, element_costs, peaks, failed_mask
            )
        self.step_count += 1

    def build_trace(
        self, model: mujoco.MjModel, dt: float, world_index: int = 0, step_count: int | None = None
    ) -> Trace:
        """Return the trace of the first `step_count` steps (default: all) of world `world_index`.

        `model` is the simulated model, and `dt` the control period in s.
        """
        step_count = self.step_count if step_count is None else step_count
        data, poses = mujoco.MjData(model), self._poses[world_index]

        def load_state(step: int) -> None:
            for name in self._states.keys() & POSE_FIELDS:
                getattr(data, name)[:] = self._states[name][step][world_index]

        for step in range(len(poses), step_count + 1):
            load_state(step)
            mujoco.mj_kinematics(model, data)
            poses.append(np.hstack([data.xpos, data.xquat], dtype=np.float32))
        cost_traces = []
        for name, cost_log in self._cost_logs.items():
            cost_trace = cost_log.build_trace(name, self._budgets[name], world_index, step_count)
            cost_traces.append(cost_trace)
            for record in cost_trace.records if cost_log.geom_pairs else ():
                if (pair := cost_log.geom_pairs.get(record["part"])) is not None:
                    step = int(record["step"])
                    if (key := (world_index, step, pair)) not in self._contact_points:
                        load_state(step + 1)
                        mujoco.mj_fwdPosition(model, data)
                        self._contact_points[key] = _find_contact_point(model, data, pair).copy()
                    record["at"] = self._contact_points[key]
        command = None
        if self._command_body_ids is not None:
            values = [each[world_index] for each in self._states[COMMAND_FIELD][: step_count + 1]]
            body_id = int(self._command_body_ids[world_index])
            command = VelocityCommand(body_id, np.array(values, np.float32))
        scene, pose_array = Scene.from_model(model), np.array(poses[: step_count + 1])
        return Trace(scene, dt, pose_array, cost_traces, velocity_command=command)

    def replace_last_state(self, state: Mapping[str, Array]) -> None:
        """Record that the worlds were set to `state` between steps."""
        for states in self._states.values():
            states.pop()
        for poses in self._poses.values():
            del poses[self.step_count :]
        self._append_state(state, np.zeros(1, bool))

    def _append_state(self, state: Mapping[str, Array], failed_mask: np.ndarray) -> None:
        for name in state.keys() & {*POSE_FIELDS, COMMAND_FIELD}:
            values, history = np.asarray(state[name]).copy(), self._states[name]
            if failed_mask.any():  # a failed world has an invalid pose, so repeat the previous one
                values[failed_mask] = history[-1][failed_mask]
            history.append(values)


class _CostLog:
    """The records of one cost in all worlds. It is sparse: a zero cost has no record."""

    def __init__(self) -> None:
        self._elements, self._bound_cost = [FAILURE_ELEMENT], None
        self._world_indices: list[np.ndarray] = []
        self._records: list[np.ndarray] = []
        self.geom_pairs: dict[int, Pair] = {}
        """The geom IDs of each contact element, by element index."""

    def add_step(
        self,
        step: int,
        bound_cost: BoundCost,
        step_costs: np.ndarray,
        element_costs: np.ndarray,
        peaks: np.ndarray,
        failed_mask: np.ndarray,
    ) -> None:
        """Split `step_costs`, `[world]`, in proportion to `element_costs`, `[world, element]`."""
        if bound_cost is not self._bound_cost:  # a model's elements can change within an episode
            self.set_bound_cost(bound_cost)
        # Column 0 is FAILURE_ELEMENT.
        weights = np.column_stack([failed_mask, np.where(failed_mask[:, None], 0, element_costs)])
        world_indices, columns = np.nonzero(weights)
        records = np.empty(len(world_indices), COST_RECORD_DTYPE)
        records["step"], records["at"] = step, np.nan
        records["part"] = np.where(columns, len(self._elements) - weights.shape[1] + columns, 0)
        records["peak"] = np.where(columns, peaks[world_indices, columns - 1], np.nan)
        sums = weights.sum(axis=1)[world_indices]
        scales = np.divide(step_costs[world_indices], sums, np.ones_like(sums), where=sums != 0)
        records["amount"] = weights[world_indices, columns] * scales
        if len(world_indices):
            self._world_indices.append(world_indices.astype(np.int32))
            self._records.append(records)

    def build_trace(
        self, name: str, budget: Budget, world_index: int, step_count: int
    ) -> CostTrace:
        """Return the first `step_count` steps of world `world_index`."""
        bound_cost = self._bound_cost
        assert bound_cost is not None
        chunks = (
            records[world_indices == world_index]
            for records, world_indices in zip(self._records, self._world_indices, strict=True)
        )
        records = np.concatenate([np.empty(0, COST_RECORD_DTYPE), *chunks])
        return CostTrace(
            name,
            bound_cost.unit,
            budget,
            bound_cost.measurement_unit,
            list(self._elements),
            records[records["step"] < step_count],
            bound_cost.region,
        )

    def set_bound_cost(self, bound_cost: BoundCost) -> None:
        """Append the elements of `bound_cost`, to which the following steps refer."""
        self._bound_cost = bound_cost
        self.geom_pairs |= dict(enumerate(bound_cost.pairs, start=len(self._elements)))
        limits = (
            [None] * len(bound_cost.elements)
            if bound_cost.limit is None
            else bound_cost.limit.tolist()
        )
        self._elements += map(Element, bound_cost.elements, map(list, bound_cost.geoms), limits)


def _find_contact_point(model: mujoco.MjModel, data: mujoco.MjData, pair: Pair) -> np.ndarray:
    """Return the mean contact position of `pair` or, if separated, the nearest point of geom 2."""
    contact_mask = (np.sort(get_collider_ids(model, data), axis=1) == sorted(pair)).all(axis=1)
    if contact_mask.any():
        return data.contact.pos[contact_mask].mean(axis=0)
    if max(pair) >= model.ngeom:  # mj_geomDistance does not support flexes
        return np.full(3, np.nan)
    nearest_points = np.zeros(6)
    distance = mujoco.mj_geomDistance(model, data, *pair, MAX_CONTACT_SEPARATION, nearest_points)
    return nearest_points[3:] if distance < MAX_CONTACT_SEPARATION else data.geom_xpos[pair[0]]
