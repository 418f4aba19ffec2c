"""Recording the substeps of one control step of one `MjData`."""

import contextlib
import math
from typing import Any

import mujoco
import numpy as np

from safe_mujoco.costs import CostSet, Readings
from safe_mujoco.costs.readings import CONTACT_POINT_COUNT, uses_rk4
from safe_mujoco.measurement.applied_torque import AppliedTorque, is_sleep_enabled
from safe_mujoco.measurement.callback_outputs import (
    CallbackOutputs,
    has_callbacks,
    record_callback_outputs,
    replay_callback_outputs,
)
from safe_mujoco.measurement.contacts import ContactReader, PairForces, write_forces
from safe_mujoco.measurement.proximity import ProximityFilter
from safe_mujoco.measurement.replay import FULL_STATE, SubstepReplay
from safe_mujoco.wrappers.step_hooks import StepFunction

type _Substep = tuple[bytes, PairForces, np.ndarray | None, bool, CallbackOutputs | None]
"""`(record, forces, initial_state, is_rk4, callback_outputs)`; the last three are for a replay."""

type _StateKey = tuple[float, bytes]
"""`time`, and the bytes of `qpos` and `qvel`."""

_NULL_CONTEXT = contextlib.nullcontext()


class SubstepRecorder:
    """Copies the arrays that `cost_set` needs at each substep, and defers all computation.

    Arrays are stored as bytes: that is the fastest copy of a small array, and all records are then
    concatenated in a single call.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, cost_set: CostSet) -> None:
        self._model, self._data, self._cost_set = model, data, cost_set
        self._qpos, self._qvel, self._warning_counts = data.qpos, data.qvel, data.warning.number
        pairs, self._is_rk4 = cost_set.pairs, uses_rk4(model)
        self._applied_torque = torque = AppliedTorque(model) if cost_set.needs_torque else None
        has_control_callback = mujoco.get_mjcb_control() is not None
        self._replays_torque = torque is not None and (
            not torque.is_exact or (self._is_rk4 and has_control_callback)
        )
        replays_contacts = bool(pairs) and (self._is_rk4 or is_sleep_enabled(model))
        self._contact_reader = (
            ContactReader(pairs, data) if pairs and not replays_contacts else None
        )
        self.uses_replay = self._replays_torque or replays_contacts
        """Whether `build_readings` recomputes substeps with the model's current parameters."""
        self._replay = (
            SubstepReplay(model, pairs if replays_contacts else {}, self._replays_torque)
            if self.uses_replay
            else None
        )
        self.reads_actuator_parameters = self._replays_torque or bool(torque and torque.fields)
        """Whether `build_readings` depends on the model's actuator parameters."""
        uses_filter = replays_contacts and not self._replays_torque
        self._proximity_filter = ProximityFilter(model, pairs) if uses_filter else None
        self._state_size = mujoco.mj_stateSize(model, FULL_STATE) if self.uses_replay else 0
        field_names = ["qvel", "qfrc_actuator", "qfrc_applied", *cost_set.fields]
        field_names += ["geom_xpos"] if uses_filter else []
        field_names += torque.fields if torque else []
        arrays = {"initial_qvel": data.qvel} | {name: getattr(data, name) for name in field_names}
        self._get_initial_qvel, *self._byte_getters = (array.tobytes for array in arrays.values())
        shapes = {name: array.shape for name, array in arrays.items()}
        if cost_set.point_pairs:
            point_reader = ContactReader(cost_set.point_pairs, data)
            self._byte_getters.append(lambda: point_reader.read_points(model).tobytes())
            shapes["contact_points"] = (len(cost_set.point_pairs), CONTACT_POINT_COUNT, 3, 3)
        self._record_dtype = np.dtype([(name, float, shape) for name, shape in shapes.items()])
        self.dt = 0.0
        self.clear_records()

    @property
    def substep_count(self) -> int:
        """The number of recorded substeps."""
        return len(self._substeps)

    def clear_records(self) -> None:
        """Discard the recorded substeps, and start a control step at the current state."""
        self._substeps: list[_Substep] = []
        self._boundaries: list[tuple[_StateKey, int]] = []
        self.unrecorded_time = 0.0
        self._last_time, self._was_auto_reset = self._data.time, False
        self._initial_warning_counts = self._warning_counts.tobytes()
        self._initial_geom_xpos = self._data.geom_xpos.tobytes() if self._proximity_filter else b""

    def record_substeps(
        self, step_function: StepFunction, model: mujoco.MjModel, data: mujoco.MjData, nstep: int
    ) -> None:
        """Call `step_function(model, data)` `nstep` times, and record each substep."""
        self.update_unrecorded_time()
        self._append_boundary()
        self.dt = model.opt.timestep
        is_rk4 = self._is_rk4 and step_function.__name__ != "mj_step2"  # `mj_step2` uses Euler
        state, contact_reader, byte_getters = None, self._contact_reader, self._byte_getters
        records_callbacks, callback_outputs = self.uses_replay and has_callbacks(), None
        for _ in range(nstep):
            if self._state_size:
                mujoco.mj_getState(model, data, state := np.empty(self._state_size), FULL_STATE)
            initial_qvel, forces = self._get_initial_qvel(), {}
            if records_callbacks:
                with record_callback_outputs(data) as callback_outputs:
                    step_function(model, data)
            else:
                step_function(model, data)
            if contact_reader is not None:
                contact_reader.add_forces(model, forces)
            record = b"".join([initial_qvel, *[get_bytes() for get_bytes in byte_getters]])
            self._substeps.append((record, forces, state, is_rk4, callback_outputs))
        # On divergence MuJoCo resets `data`, including `time` and the warning counters.
        start_time, self._last_time = self._last_time, data.time
        self._was_auto_reset |= self._last_time < start_time + (nstep - 0.5) * self.dt

    def update_unrecorded_time(self) -> None:
        """Add to `unrecorded_time` the simulation time, in s, that elapsed outside any record."""
        current_time = self._data.time
        if current_time > self._last_time:
            self.unrecorded_time += current_time - self._last_time
        self._last_time = current_time

    def discard_rolled_back_substeps(self, may_have_reset: bool) -> None:
        """Discard the substeps after which an earlier `time`, `qpos` and `qvel` were restored.

        A return to time 0 is an episode reset, not a rollback, if no substep follows it or if
        `may_have_reset` is true.
        """
        self._append_boundary()
        if self._boundaries[-1][0][0] > self._boundaries[0][0][0] and len(self._boundaries) == 2:
            return  # fast path: a single `mj_step` call that advanced the time
        kept_substeps: list[_Substep] = []
        kept_counts: dict[_StateKey, int] = {}
        start = 0
        for boundary_count, (state, end) in enumerate(self._boundaries, 1):
            kept_substeps += self._substeps[start:end]
            is_reset = state[0] == 0 and (may_have_reset or boundary_count == len(self._boundaries))
            if state in kept_counts and not is_reset:
                del kept_substeps[kept_counts[state] :]
            kept_counts[state], start = len(kept_substeps), end
        self._substeps = kept_substeps

    def has_physics_failed(self) -> bool:
        """Return whether the simulation diverged, produced a NaN or overflowed its contacts."""
        counts = self._warning_counts
        has_new_warning = counts.tobytes() != self._initial_warning_counts and bool(counts.any())
        return (
            self._was_auto_reset or has_new_warning or not math.isfinite(sum(self._qvel.tolist()))
        )

    def build_readings(self) -> tuple[Readings, set[int]]:
        """Return the readings of the substeps, and the dofs that had a nonzero `qfrc_applied`."""
        substeps, substep_count, cost_set = self._substeps, len(self._substeps), self._cost_set
        table = np.frombuffer(b"".join([substep[0] for substep in substeps]), self._record_dtype)
        records: dict[str, Any] = {name: table[name] for name in self._record_dtype.names or ()}
        initial_qvel, final_qvel = records["initial_qvel"], records["qvel"]
        torque = records["qfrc_actuator"]
        applied_dofs = set(records["qfrc_applied"].nonzero()[1].tolist())
        if self._applied_torque is not None:
            torque = self._applied_torque.compute_torque(records, initial_qvel, final_qvel)
        if self._replay is not None and substep_count and not self.has_physics_failed():
            torque = self._replay_substeps(self._replay, records, torque.copy())
        if applied_dofs:
            torque = torque + records["qfrc_applied"]
        magnitudes = np.zeros((substep_count, len(cost_set.contacts)))
        vectors = np.zeros((substep_count, magnitudes.shape[1] * cost_set.needs_contact_vector, 3))
        for index, (_, forces, *_) in enumerate(substeps):
            if forces:
                write_forces(forces, magnitudes[index], vectors[index])
        mean_qvel = (initial_qvel + final_qvel) * 0.5
        readings = Readings(
            self._model, self.dt, torque, mean_qvel, final_qvel, magnitudes, vectors
        )
        for name in cost_set.fields:
            setattr(readings, name, records[name])
        readings.contact_points = records.get("contact_points")
        return readings, applied_dofs

    def _replay_substeps(
        self, replay: SubstepReplay, records: dict[str, np.ndarray], torque: np.ndarray
    ) -> np.ndarray:
        """Recompute the substeps' contact forces; return `torque`, overwritten if not exact."""
        indices = range(len(self._substeps))
        if self._proximity_filter is not None:
            initial_geom_xpos = np.frombuffer(self._initial_geom_xpos).reshape(1, -1, 3)
            geom_xpos = np.concatenate([initial_geom_xpos, records["geom_xpos"]])
            indices = self._proximity_filter.select_substeps(geom_xpos).nonzero()[0].tolist()
        for index in indices:
            _, forces, state, is_rk4, outputs = self._substeps[index]
            assert state is not None
            with replay_callback_outputs(replay.data, outputs) if outputs else _NULL_CONTEXT:
                motor_torque, replayed_forces = replay.measure_substep(self._model, state, is_rk4)
                forces.update(replayed_forces)
                if self._replays_torque:
                    implicit_torque = replay.compute_implicit_torque(records["qvel"][index])
                    torque[index] = motor_torque + implicit_torque
        return torque

    def _append_boundary(self) -> None:
        """Record the state and the substep count between two `mj_step` calls."""
        state = (self._last_time, self._qpos.tobytes() + self._qvel.tobytes())
        self._boundaries.append((state, len(self._substeps)))
