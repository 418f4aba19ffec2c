"""Cost measurement for a plain MuJoCo simulation loop."""

import operator
from collections.abc import Mapping
from typing import Any, Self

import mujoco
import numpy as np

from safe_mujoco.costs import Cost, CostSet
from safe_mujoco.costs.failure import detect_failure
from safe_mujoco.costs.joints import FREE
from safe_mujoco.costs.states import CostStates
from safe_mujoco.errors import SimulationError
from safe_mujoco.wrappers.final_pose import FinalPoseChecker
from safe_mujoco.wrappers.step_hooks import StepFunction, register_hook, restore_hook
from safe_mujoco.wrappers.substeps import SubstepRecorder

_OPTION_FIELDS = ("disableflags", "enableflags", "disableactuator", "integrator", "timestep")
_get_options = operator.attrgetter(*_OPTION_FIELDS)

# These reference arrays of `model` and `data`, and a copy would not alias the copied arrays.
_TRANSIENT_ATTRIBUTES = ("cost_set", "_recorder", "_model_arrays", "_outer_hook", "_pose_checker")


class CostMonitor:
    """Context manager that measures the `mujoco.mj_step` calls of a block as one control step.

    Args:
        model: The model that `data` belongs to.
        data: The simulation to measure.
        costs: The cost definitions, by name.
    """

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, costs: Mapping[str, Cost]
    ) -> None:
        self.model, self.data, self._cost_definitions = model, data, costs
        # A model without actuators or mocap bodies can only be driven through `qfrc_applied`.
        is_actuated = len(model.actuator_trntype) or model.nmocap
        self._applied_dofs = set(
            np.flatnonzero(data.qfrc_applied).tolist() if is_actuated else range(model.nv)
        )
        self._bind_model()
        self.costs = dict.fromkeys(costs, 0.0)
        """The value of each cost in the last control step."""
        self.totals = dict.fromkeys(costs, 0.0)
        """The cumulative value of each cost since the last `reset`."""
        self.measurements: dict[str, np.ndarray] = {}
        """The measurements of each cost in the last control step, `[substep, element]`."""
        self.cost_states = CostStates()
        """The values that costs such as `RmsTorque` have kept since the last `reset`."""
        self.failed = False
        """Whether the physics failed in the last step; each cost is then its `failure_cost`."""
        self.has_episode_ended = False
        """Set this inside the `with` block if the simulation may have been reset in it."""
        self.was_stepped = False
        """Whether the last control step ran any substep, including one that was rolled back."""

    @property
    def dt(self) -> float:
        """The duration of one substep of the last control step, in s."""
        return self._recorder.dt

    def step(self, nstep: int = 1) -> dict[str, float]:
        """Run one control step of `nstep` substeps, and return its costs by name."""
        with self:
            mujoco.mj_step(self.model, self.data, nstep)
        return self.costs

    def reset(self) -> None:
        """Start an episode: clear `totals` and `cost_states`. The simulation is not modified."""
        self.cost_states.clear_arrays()
        self.totals = dict.fromkeys(self.totals, 0.0)

    def __enter__(self) -> Self:
        self._recorder.clear_records()
        self.failed = self.has_episode_ended = self.was_stepped = False
        self._outer_hook = register_hook(self.data, self._run_substeps)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        restore_hook(self.data, self._outer_hook)
        recorder = self._recorder
        physics_failed = recorder.has_physics_failed()
        if error_type is not None and not physics_failed:
            return
        recorder.update_unrecorded_time()
        if recorder.unrecorded_time and not physics_failed:
            raise SimulationError(
                f"`data.time` advanced by {recorder.unrecorded_time:.3g} s outside the recorded"
                " substeps, so the costs are unknown; call `mujoco.mj_step(...)` instead of using"
                " `from mujoco import mj_step`"
            )
        recorder.discard_rolled_back_substeps(self.has_episode_ended)
        if recorder.uses_replay and (edited := self._read_parameters()) != self._bound_parameters:
            self._write_parameters(self._bound_parameters)
            try:
                readings, applied_dofs = recorder.build_readings()
            finally:
                self._write_parameters(edited)
        else:
            readings, applied_dofs = recorder.build_readings()
        if not applied_dofs <= self._applied_dofs:
            self._applied_dofs |= applied_dofs
            self._bind_costs()  # only the set of measured joints changes, so `readings` stay valid
            self._fingerprint = None  # the next step creates a recorder for the new `cost_set`
        costs, self.measurements = self.cost_set.measure_costs(readings, self.cost_states)
        has_final_pose = self.has_episode_ended and recorder.substep_count and self.data.time > 0
        if has_final_pose and not physics_failed:
            self._pose_checker.add_violations(self.data, readings, costs, self.measurements)
        costs = {name: float(value) for name, value in costs.items()}
        # A NaN or infinite measurement yields either a cost of 1 step or a non-finite cost.
        measurement_sums = [
            float(self.measurements[name].sum()) for name in costs if costs[name] == 1
        ]
        self.failed = detect_failure(physics_failed, sum(costs.values()), *measurement_sums)
        if self.failed:
            self.cost_states.clear_arrays()  # they may contain NaN
        self.costs = dict(self.cost_set.failure_costs) if self.failed else costs
        for name, value in self.costs.items():
            self.totals[name] += value

    def __getstate__(self) -> dict[str, Any]:
        attributes = vars(self).items()
        return {name: value for name, value in attributes if name not in _TRANSIENT_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_model()

    def _run_substeps(
        self, step_function: StepFunction, model: mujoco.MjModel, data: mujoco.MjData, nstep: int
    ) -> None:
        if self.was_stepped:
            self._check_model_unchanged(model)
        elif self._compute_fingerprint(model) != self._fingerprint:
            self._recorder.update_unrecorded_time()
            self.model, unrecorded_time = model, self._recorder.unrecorded_time
            self._bind_model()
            self._recorder.unrecorded_time = unrecorded_time
        self.was_stepped = True
        self._recorder.record_substeps(step_function, model, data, nstep)

    def _check_model_unchanged(self, model: mujoco.MjModel) -> None:
        """Raise `SimulationError` if an edit of `model` between substeps invalidates a cost."""
        if (values := self._read_parameters()) == self._bound_parameters and model is self.model:
            return
        names = (*_OPTION_FIELDS, *self.cost_set.model_fields)
        parameters = zip(names, values, self._bound_parameters, strict=True)
        changed_names = [name for name, value, bound_value in parameters if value != bound_value]
        if not self._recorder.reads_actuator_parameters:
            changed_names = [name for name in changed_names if not name.startswith("actuator_")]
        if changed_names or model is not self.model:
            raise SimulationError(
                f"{', '.join(changed_names) or 'the model'} changed between the substeps of one"
                " control step, so its costs are unknown; edit the model before the first"
                " `mj_step` call"
            )

    def _compute_fingerprint(self, model: mujoco.MjModel) -> tuple[int, bool, list[Any]]:
        """Return the inputs of `_bind_model`, which must run again when any of them changes."""
        return id(model), mujoco.get_mjcb_control() is None, self._read_parameters()

    def _bind_model(self) -> None:
        """Create the cost set and the recorder for the current `self.model`."""
        self._bind_costs()
        self._recorder = SubstepRecorder(self.model, self.data, self.cost_set)
        self._fingerprint = self._compute_fingerprint(self.model)

    def _bind_costs(self) -> None:
        model = self.model
        joints = model.dof_jntid[sorted(self._applied_dofs)]
        # `qfrc_applied` on a free joint is an external disturbance, not a motor torque.
        applied_joints = joints[model.jnt_type[joints] != FREE].tolist()
        self.cost_set = CostSet(self._cost_definitions, model, applied_joints=applied_joints)
        self._pose_checker = FinalPoseChecker(model, self._cost_definitions, self.cost_set)
        self._model_arrays = [getattr(model, name) for name in self.cost_set.model_fields]
        self._bound_parameters = self._read_parameters()

    def _read_parameters(self) -> list[Any]:
        """Return the current values of the model options and arrays that the costs depend on."""
        return [*_get_options(self.model.opt), *map(np.ndarray.tobytes, self._model_arrays)]

    def _write_parameters(self, values: list[Any]) -> None:
        """Write `values`, a result of `_read_parameters`, to the model."""
        for name, value in zip(_OPTION_FIELDS, values, strict=False):
            setattr(self.model.opt, name, value)
        for array, buffer in zip(self._model_arrays, values[len(_OPTION_FIELDS) :], strict=True):
            array.flat = np.frombuffer(buffer, array.dtype)
