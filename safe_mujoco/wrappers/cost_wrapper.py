"""A Gymnasium wrapper that adds costs to any env that steps MuJoCo."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any, SupportsFloat, override

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from safe_mujoco.costs import KINDS, Cost, Custom, Reported, dump_cost, parse_cost
from safe_mujoco.costs.cost_set import check_costs
from safe_mujoco.costs.failure import detect_failure
from safe_mujoco.costs.info import build_cost_info
from safe_mujoco.costs.states import CostStates
from safe_mujoco.errors import InputError, SimulationError
from safe_mujoco.utils.user_code import is_importable
from safe_mujoco.wrappers.adapters import convert_to_gymnasium
from safe_mujoco.wrappers.cost_layer import (
    POSE_FIELDS,
    CostLayer,
    CostStep,
    StepCollector,
    StepListener,
    StepMeasurements,
    find_cost_layer,
    get_env_costs,
)
from safe_mujoco.wrappers.introspection import find_data, find_data_paths
from safe_mujoco.wrappers.monitor import CostMonitor
from safe_mujoco.wrappers.reported_costs import InnerInfoRecorder, add_env_cost
from safe_mujoco.wrappers.simulation_guard import SingleSimulationGuard

_NULL_CONTEXT = contextlib.nullcontext()


class CostWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds costs, measured at every physics substep, to `info`. The trajectory is unchanged.

    `info["costs"]` holds each cost of the step, `info["episode_costs"]` its cumulative total, and
    `info["cost"]` one scalar for single-constraint algorithms. On a physics failure the episode is
    terminated and `info["physics_failed"]` is true. The costs of an inner `CostWrapper` are
    inherited and summed over its steps, unless `costs` has an entry of the same name.

    Args:
        env: A single Gymnasium, dm_control or robosuite env.
        costs: The cost definitions, by name.
    """

    def __init__(self, env: Any, costs: Mapping[str, Cost]) -> None:
        if isinstance(costs, Mapping):  # `gym.make(spec)` passes the tables that are recorded below
            costs = {name: _deserialize_cost(cost) for name, cost in costs.items()}
        check_costs(costs)
        tables = {name: _serialize_cost(cost) for name, cost in costs.items()}
        gym.utils.RecordConstructorArgs.__init__(self, costs=tables, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, convert_to_gymnasium(env))
        self.costs: dict[str, Cost] = get_env_costs(self.env) | dict(costs)
        if not self.costs:
            raise InputError('`costs` is empty; pass at least one, such as {"energy": sm.Energy()}')
        self._inherited_names = [name for name in self.costs if name not in costs]
        self._reported_costs = {
            name: cost for name, cost in costs.items() if isinstance(cost, Reported)
        }
        self._measured_costs = {
            name: cost for name, cost in costs.items() if name not in self._reported_costs
        }
        inner_layer = find_cost_layer(self.env)
        self._collector = None if inner_layer is None else StepCollector(inner_layer)
        self._inner_steps: list[CostStep] = []
        self._info_recorder = InnerInfoRecorder(self.env) if self._reported_costs else None
        self._reported_step_counts: dict[str, int] = {}
        self._totals, self.step_count = dict.fromkeys(self.costs, 0.0), 0
        self._base_env = self.env.unwrapped
        if self._measured_costs and isinstance(self._base_env, CostLayer):
            raise InputError(
                f"cannot add the costs {list(self._measured_costs)} to a built-in task with"
                " CostWrapper, because it measures costs itself; pass them to gym.make(costs=)"
            )
        self._data_path, *other_paths = find_data_paths(self.env) if self._measured_costs else [""]
        self._get_data = operator.attrgetter(self._data_path)
        self._guard = SingleSimulationGuard(self._base_env, self._data_path, other_paths)
        self.listeners: list[StepListener] = []
        self._last_observation: Any = None
        self._monitor: CostMonitor | None = None
        self._cost_states = CostStates()  # outlives a monitor that is replaced or not pickled
        self._refresh_monitor()

    def get_step_measurements(self) -> StepMeasurements:
        """Return the measurements of the last step, including those of inherited costs."""
        bound_costs, measurements, dt = {}, {}, 0.0
        step_counts = dict(self._reported_step_counts)
        if (monitor := self._monitor) is not None:
            bound_costs = dict(monitor.cost_set.bound_costs)
            measurements, dt = dict(monitor.measurements), monitor.dt
        inner_steps = [step.step_measurements for step in self._inner_steps]
        for name in self._inherited_names if inner_steps else ():
            step_counts[name] = sum(step.inner_step_counts.get(name, 1) for step in inner_steps)
            if (bound_cost := inner_steps[-1].bound_costs.get(name)) is not None:
                arrays = [
                    step.measurements[name]
                    for step in inner_steps
                    if step.bound_costs.get(name) is bound_cost
                ]
                bound_costs[name], measurements[name] = bound_cost, _concatenate_substeps(arrays)
                dt = dt or inner_steps[-1].dt
        return StepMeasurements(bound_costs, measurements, dt, step_counts)

    def get_simulation(self) -> tuple[mujoco.MjModel, dict[str, Any]]:
        """Return the model, and the current values of `time` and of the `POSE_FIELDS`."""
        if isinstance(self._base_env, CostLayer):
            return self._base_env.get_simulation()
        data = self._get_data(self._base_env) if self._data_path else find_data(self.env)
        return data.model, {name: getattr(data, name) for name in ("time", *POSE_FIELDS)}

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        with self._collector or _NULL_CONTEXT:
            observation, info = self.env.reset(seed=seed, options=options)
        if self._collector is not None:
            self._collector.discard_steps_before_reset()
        self._last_observation, self._totals = observation, dict.fromkeys(self.costs, 0.0)
        self.step_count = 0
        self._cost_states.clear_arrays()
        cost_info = build_cost_info(self.costs, dict(self._totals), self._totals, False)
        return observation, info | cost_info

    @override
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        with self._collector or _NULL_CONTEXT, self._info_recorder or _NULL_CONTEXT:
            result, costs, failed = self._measure_step(action)
        observation, reward, *_, terminated, truncated, _ = result
        info = add_env_cost(result, has_cost_layer=self._collector is not None)
        if self._collector is not None:
            self._inner_steps = inner_steps = self._collector.pop_steps()
            for name in self._inherited_names:
                costs[name] = sum((step.costs[name] for step in inner_steps), 0.0)
            failed = failed or any(step.failed for step in inner_steps)
        if not failed:
            costs = {
                name: costs[name] if name in costs else self._compute_reported_cost(name, info)
                for name in self.costs
            }
            failed = detect_failure(False, sum(costs.values()))
        if failed:
            costs = {name: cost.failure_cost for name, cost in self.costs.items()}
        self._last_observation = observation
        self.step_count += 1
        for name, value in costs.items():
            self._totals[name] += value
        info = info | build_cost_info(self.costs, costs, self._totals, failed)
        for listener in self.listeners:
            listener(info)
        return observation, reward, terminated or failed, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_monitor": None, "_inner_steps": []}

    def _refresh_monitor(self) -> CostMonitor | None:
        """Return the monitor of the env's current `MjData`, which some suites replace on reset."""
        if self._data_path:
            data = self._get_data(self._base_env)
            if self._monitor is None or self._monitor.data is not data:
                self._monitor = CostMonitor(data.model, data, self._measured_costs)
                self._monitor.cost_states = self._cost_states
        return self._monitor

    def _measure_step(self, action: Any) -> tuple[Any, dict[str, float], bool]:
        """Step the env; return its result, the measured costs, and whether the physics failed."""
        if (monitor := self._refresh_monitor()) is None:
            return self.env.step(action), {}, False
        try:
            with monitor, self._guard:
                result = self.env.step(action)
                monitor.has_episode_ended = bool(result[-3] or result[-2])
        except Exception:
            if not monitor.failed:
                raise
            # dm_control raises `PhysicsError` on divergence, while other suites return normally.
            return (self._last_observation, 0.0, True, False, {}), {}, True
        if not monitor.was_stepped and not monitor.failed:
            self._check_state_unchanged(monitor, result[0])
        return result, dict(monitor.costs), monitor.failed

    def _compute_reported_cost(self, name: str, info: dict[str, Any]) -> float:
        assert self._info_recorder is not None
        try:
            cost, step_count = self._info_recorder.compute_cost(self._reported_costs[name], info)
        except InputError as error:
            raise InputError(f"cost {name!r}: {error}") from None
        self._reported_step_counts[name] = step_count
        return cost

    def _check_state_unchanged(self, monitor: CostMonitor, observation: Any) -> None:
        """Raise `SimulationError` if a step with no substeps changed the observation or data."""
        is_unchanged = data_equivalence(observation, self._last_observation, exact=True)
        if not is_unchanged or self._refresh_monitor() is not monitor:
            raise SimulationError(
                f"the env's state changed without a mujoco.mj_step call on `{self._data_path}`, so"
                " its costs are unknown; store the MjData that it steps in `self.data`"
            )


def _concatenate_substeps(arrays: list[Any]) -> Any:
    """Concatenate NumPy arrays, or a built-in task's tensors, along the substep axis."""
    if len(arrays) == 1:
        return arrays[0]
    concatenated = np.concatenate(arrays)
    return concatenated if isinstance(arrays[0], np.ndarray) else arrays[0].new_tensor(concatenated)


def _serialize_cost(cost: Cost) -> Any:
    """Return `cost` as a JSON table for `env.spec`, or unchanged if a table cannot represent it."""
    is_local_code = isinstance(cost, Custom) and not is_importable(cost.function)
    return cost if is_local_code or type(cost) not in KINDS.values() else dump_cost(cost)


def _deserialize_cost(cost: Any) -> Any:
    """Parse a table from `_serialize_cost`; return any other value unchanged."""
    return parse_cost(cost) if isinstance(cost, Mapping) and cost.get("kind") in KINDS else cost
