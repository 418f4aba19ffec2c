"""Recording of a trace from one Gymnasium env with costs."""

from dataclasses import replace
from typing import Any

import numpy as np

from safe_mujoco.costs import BoundCost, CostSet, Reported
from safe_mujoco.rendering.recording import COMMAND_BODY_FIELD, COMMAND_FIELD, Recording
from safe_mujoco.rendering.trace import Trace
from safe_mujoco.wrappers.cost_layer import POSE_FIELDS, CostLayer, StepMeasurements


class EnvRecording:
    """One episode of `cost_layer`. Create it after a reset, and add `add` to its `listeners`."""

    def __init__(self, cost_layer: CostLayer) -> None:
        self._cost_layer, self._dt = cost_layer, 0.0
        self._model, state = cost_layer.get_simulation()
        self._time = float(state["time"])
        budgets = {name: cost.budgets for name, cost in cost_layer.costs.items()}
        self._recording = Recording(budgets, _add_world_axis(state))
        self._reported_costs = {
            name: cost for name, cost in cost_layer.costs.items() if isinstance(cost, Reported)
        }
        self._bound_reported_costs = {
            name: self._bind_reported_cost(name, cost)
            for name, cost in self._reported_costs.items()
        }

    @property
    def step_count(self) -> int:
        """The number of recorded steps."""
        return self._recording.step_count

    def add_step(self, info: dict[str, Any]) -> None:
        """Record the last step of the cost layer, which returned `info`."""
        _, state = self._cost_layer.get_simulation()
        bound_costs, measurements, substep_dt, _ = self._cost_layer.get_step_measurements()
        measurements = {name: values[None] for name, values in measurements.items()}
        for name in self._reported_costs.keys() - bound_costs.keys():
            value = np.nan if info["physics_failed"] else self._reported_costs[name].get_value(info)
            measurements[name] = np.full((1, 1, 1), value)
        self._recording.add_step(
            _add_world_axis(state),
            {name: [cost] for name, cost in info["costs"].items()},
            StepMeasurements(
                self._bound_reported_costs | dict(bound_costs),
                measurements,
                substep_dt or self._model.opt.timestep,
            ),
            [info["physics_failed"]],
        )
        self._dt, self._time = max(self._dt, state["time"] - self._time), float(state["time"])

    def build_trace(self) -> Trace:
        """Return the trace. Call this before the next reset, which may modify the model."""
        dt = round(float(self._dt), 9) or self._model.opt.timestep
        return self._recording.build_trace(self._model, dt)

    def _bind_reported_cost(self, name: str, cost: Reported) -> BoundCost:
        bound_cost = CostSet({name: cost}, self._model, reported=[cost.key]).bound_costs[name]
        if cost.key == "cost" and cost.limit is None:  # by convention, cost > 0 is a violation
            return replace(bound_cost, limit=np.zeros(1))
        return bound_cost


def _add_world_axis(state: Any) -> dict[str, np.ndarray]:
    """Return the recorded fields of `state`, each with a leading axis of length 1."""
    names = (*POSE_FIELDS, COMMAND_FIELD, COMMAND_BODY_FIELD)
    return {name: np.asarray(state[name])[None] for name in names if name in state}
