"""The MuJoCo Warp back end: one graph launch per control step, on a GPU or Warp's CPU device."""

from collections.abc import Callable, Collection
from typing import override

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from mujoco import batch
from torch import Tensor

from safe_mujoco.costs import CostSet
from safe_mujoco.costs.readings import uses_rk4
from safe_mujoco.errors import InputError, SimulationError
from safe_mujoco.measurement.replay import RK4_WEIGHTS
from safe_mujoco.physics.base import (
    STATE_FIELDS,
    Physics,
    list_recorded_fields,
    select_torque_correction,
)
from safe_mujoco.physics.callbacks import disable_profiler
from safe_mujoco.physics.warp_forces import (
    WarpContactPointReader,
    WarpContactReader,
    WarpTorqueReader,
    allocate_contact_points,
    call_after_each_solve,
)
from safe_mujoco.utils.logging import log_once

_FLAGS = mjw.OverflowType
_CONTACT_OVERFLOW = int(_FLAGS.BROADPHASE | _FLAGS.NARROWPHASE | _FLAGS.CCD)
_CONSTRAINT_OVERFLOW = int(_FLAGS.NEFC | _FLAGS.NJMAX_NNZ)
# A geom overlaps more height field cells than Warp tests. No buffer size changes that limit.
_HFIELD_OVERFLOW = int(_FLAGS.HFIELD)
_NON_FAILURE_FLAGS = int(_FLAGS.ITERATIONS | _FLAGS.LS_ITERATIONS) | _HFIELD_OVERFLOW
_MASS_DEPENDENT_FIELDS = (
    "body_subtreemass",
    "body_invweight0",
    "dof_invweight0",
    "tendon_invweight0",
)
_MAX_RESIZE_COUNT = 8  # after this many doublings, buffer size is not the cause of an overflow


class WarpPhysics(Physics):
    """Float32 worlds whose state, records and failure flags remain on the device."""

    def __init__(
        self,
        model: mujoco.MjModel,
        cost_set: CostSet,
        world_count: int,
        substep_count: int,
        derived_fields: Collection[str],
        device: torch.device,
        to_tensor: Callable[[np.ndarray], Tensor],
    ) -> None:
        wp.config.log_level = wp.LOG_WARNING
        wp.init()
        self._device = wp.device_from_torch(device)
        # Graphs are launched on torch's stream, which orders the work of both libraries.
        self._stream = wp.stream_from_torch(device) if self._device.is_cuda else None
        self._nconmax, self._njmax = estimate_buffer_sizes(model)
        self._resize_count = 0
        with wp.ScopedDevice(self._device):
            try:
                self._model = mjw.put_model(model)
            except NotImplementedError as error:
                raise InputError(
                    f"MuJoCo Warp cannot run this model: {error}; use --device cpu"
                ) from None
            self._model.opt.warn_overflow = False
            applied_torque, self._reads_torque = select_torque_correction(
                model, cost_set, to_tensor
            )
            self._pairs, self._point_pairs = cost_set.pairs, cost_set.point_pairs
            self._set_data(model, self._make_data(model, world_count))
            # The substep axis is first, so that recording a substep is one contiguous copy.
            self._record_buffers = {
                name: _allocate_record(getattr(self._data, name), substep_count)
                for name in list_recorded_fields(cost_set, applied_torque)
            }
            self._contact_vectors = wp.zeros(
                (substep_count, world_count, len(cost_set.pairs)), dtype=wp.vec3
            )
            self._contact_points = allocate_contact_points(
                substep_count, world_count, len(self._point_pairs)
            )
        records = self._record_buffers | {"contact_vector": self._contact_vectors}
        records |= {"contact_points": self._contact_points} if self._point_pairs else {}
        self._overflow = wp.to_torch(self._data.overflow)
        self._accumulated_overflow = torch.zeros_like(self._overflow)
        super().__init__(
            model,
            cost_set,
            state={name: wp.to_torch(getattr(self._data, name)) for name in STATE_FIELDS},
            records={name: wp.to_torch(record).transpose(0, 1) for name, record in records.items()},
            outputs={name: wp.to_torch(getattr(self._data, name)) for name in derived_fields},
            applied_torque=applied_torque,
        )
        self._graphs: dict[Callable[[], None], wp.Graph] = {}

    @override
    def estimate_bytes(self) -> int:
        data_bytes = sum(
            value.capacity
            for struct in (self._data, self._data.contact, self._data.efc)
            for value in vars(struct).values()
            if isinstance(value, wp.array)
        )
        return super().estimate_bytes() + 2 * data_bytes  # doubled for Warp's temporary arrays

    @override
    def step_unrecorded(self) -> None:
        self._launch_graph(self._run_unrecorded_substeps)

    @override
    def handle_overflow(self) -> None:
        flags = int(
            np.bitwise_or.reduce((self._accumulated_overflow | self._overflow).cpu().numpy())
        )
        self._accumulated_overflow.zero_()
        recoverable_flags = (
            _CONTACT_OVERFLOW | _CONSTRAINT_OVERFLOW | _NON_FAILURE_FLAGS | int(_FLAGS.BADQACC)
        )
        if fatal_flags := flags & ~recoverable_flags:
            raise SimulationError(
                f"MuJoCo Warp overflowed a fixed-size buffer ({_FLAGS(fatal_flags).name});"
                " use --device cpu"
            )
        if not flags & (_CONTACT_OVERFLOW | _CONSTRAINT_OVERFLOW):
            return
        if self._resize_count == _MAX_RESIZE_COUNT:
            raise SimulationError(
                f"MuJoCo Warp still overflows with nconmax={self._nconmax} and njmax={self._njmax}"
                f" after {_MAX_RESIZE_COUNT} resizes; use --device cpu"
            )
        self._resize_count, previous_data = self._resize_count + 1, self._data
        self._nconmax *= 2 if flags & _CONTACT_OVERFLOW else 1
        self._njmax *= 2 if flags & _CONSTRAINT_OVERFLOW else 1
        with wp.ScopedDevice(self._device):
            self._set_data(self.model, self._make_data(self.model, self.world_count))
        # Reuse these arrays, so that the torch views of them remain valid.
        for name in (*STATE_FIELDS, *self.derived, "overflow"):
            setattr(self._data, name, getattr(previous_data, name))
        self._graphs.clear()

    def _make_data(self, model: mujoco.MjModel, world_count: int) -> mjw.Data:
        return mjw.make_data(model, world_count, nconmax=self._nconmax, njmax=self._njmax)

    def _set_data(self, model: mujoco.MjModel, data: mjw.Data) -> None:
        self._data = data
        self._contact_reader = WarpContactReader(model, self._pairs, data) if self._pairs else None
        self._point_reader = (
            WarpContactPointReader(model, self._point_pairs, data) if self._point_pairs else None
        )
        self._torque_reader = WarpTorqueReader(model, data) if self._reads_torque else None

    @override
    def find_truncated_contacts(self) -> Tensor | None:
        return (self._overflow & _HFIELD_OVERFLOW) != 0 if self.model.nhfield else None

    @override
    def _run_substeps(self) -> None:
        if self.model.nhfield:
            self._overflow &= ~_HFIELD_OVERFLOW
        self._launch_graph(self._run_recorded_substeps)

    @override
    def _compute_kinematics(self, world_mask: Tensor) -> None:
        self._launch_graph(self._run_kinematics_stages)

    def _launch_graph(self, function: Callable[[], None]) -> None:
        """Launch the graph of `function`, which is captured on the first call."""
        if function not in self._graphs:
            log_once("Compiling MuJoCo Warp's kernels, or loading them from its cache")
            wp.synchronize_device(self._device)
            with wp.ScopedDevice(self._device), wp.ScopedCapture() as capture:
                function()
            assert capture.graph is not None
            self._graphs[function] = capture.graph
        wp.capture_launch(self._graphs[function], self._stream)

    def _run_unrecorded_substeps(self) -> None:
        for _ in range(self.substep_count):
            mjw.step(self._model, self._data)

    def _run_recorded_substeps(self) -> None:
        outputs = {name: record for name, record in self._record_buffers.items() if record.size}
        if self._contact_reader is not None:
            self._contact_vectors.zero_()
        if self._torque_reader is not None:
            outputs.pop("qfrc_actuator").zero_()
        if self._point_reader is not None:
            self._contact_points.zero_()
        for substep in range(self.substep_count):
            self._run_substep(substep)
            if self._point_reader is not None:
                self._point_reader.write_points(self._model, self._contact_points[substep])
            for name, record in outputs.items():
                field = getattr(self._data, name)
                wp.copy(record, field, dest_offset=substep * field.size, count=field.size)
        if "cfrc_ext" in self.derived:  # `mjw.step` does not compute it
            mjw.rne_postconstraint(self._model, self._data)

    def _run_substep(self, substep: int) -> None:
        """Run one substep, and add the forces of each integrator stage to the records."""
        weights = list(RK4_WEIGHTS if uses_rk4(self.model) else [1.0])
        torque_reader = self._torque_reader

        def record_stage_forces() -> None:
            weight = weights.pop(0)
            if self._contact_reader is not None:
                self._contact_reader.add_forces(self._model, self._contact_vectors[substep], weight)
            if torque_reader is not None:
                torque_reader.add_stage_torque(
                    self._model, self._record_buffers["qfrc_actuator"][substep], weight
                )

        with call_after_each_solve(record_stage_forces):
            mjw.step(self._model, self._data)
        if weights:
            raise SimulationError(
                f"mujoco_warp.step skipped the solver hook in {len(weights)} stages, so contact"
                " forces cannot be measured; use --device cpu"
            )
        if torque_reader is not None:
            torque_reader.add_implicit_torque(
                self._model, self._record_buffers["qfrc_actuator"][substep]
            )

    def _run_kinematics_stages(self) -> None:
        for stage in (mjw.kinematics, mjw.com_pos, mjw.com_vel):
            stage(self._model, self._data)

    @override
    def _expand_model_field(self, name: str) -> Tensor:
        shared = getattr(self._model, name)
        if shared.shape[0] < self.world_count:
            expanded = np.repeat(shared.numpy(), self.world_count, axis=0)
            setattr(self._model, name, wp.array(expanded, dtype=shared.dtype, device=self._device))
            self._graphs.clear()
        return wp.to_torch(getattr(self._model, name))

    @override
    def set_constants(self, world_mask: Tensor) -> None:
        for name in _MASS_DEPENDENT_FIELDS:
            if getattr(self._model, name).size:
                self._expand_model_field(name)
        with wp.ScopedDevice(self._device), wp.ScopedStream(self._stream):
            mjw.set_const(self._model, self._data)

    @override
    def _get_failure_flags(self) -> Tensor:
        return (self._overflow & ~_NON_FAILURE_FLAGS) != 0

    @override
    def _clear_failure_flags(self, world_mask: Tensor) -> None:
        self._accumulated_overflow |= self._overflow
        self._overflow.masked_fill_(world_mask, 0)


def _allocate_record(field: wp.array, substep_count: int) -> wp.array:
    """Return a zeroed array that holds `field` for each substep."""
    return wp.zeros((substep_count, *field.shape), dtype=field.dtype)


@disable_profiler()
def estimate_buffer_sizes(model: mujoco.MjModel) -> tuple[int, int]:
    """Return `(nconmax, njmax)` per world, from 400 random-control steps in C MuJoCo.

    The sizes are about 2x the contacts and 1.5x the constraint rows that were observed.
    """
    probe, rng = batch.Batch(model, 16), np.random.default_rng(0)
    probe.reset(keyframe=0 if model.nkey else -1)
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    contact_count = row_count = 0
    for _ in range(10):
        probe.ctrl = rng.uniform(low, high, probe.ctrl.shape)
        counts = probe.rollout(40, record=("ncon", "nefc"))
        contact_count = max(contact_count, counts["ncon"].max())
        row_count = max(row_count, counts["nefc"].max())
    return int(2 * contact_count + 8), int(16 * np.ceil((1.5 * row_count + 16) / 16))
