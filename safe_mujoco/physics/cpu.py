"""The CPU back end: C MuJoCo on a thread pool, through `mujoco.batch`."""

from collections.abc import Collection
from typing import Any, override

import mujoco
import numpy as np
import torch
from mujoco import batch
from torch import Tensor

from safe_mujoco.costs import CostSet
from safe_mujoco.errors import SimulationError
from safe_mujoco.physics.base import (
    STATE_FIELDS,
    Physics,
    list_recorded_fields,
    select_torque_correction,
)
from safe_mujoco.physics.callbacks import disable_profiler
from safe_mujoco.physics.cpu_replay import BatchReplay
from safe_mujoco.physics.sensors import can_use_sensors, get_contact_points

_OVERFLOW_WARNINGS = [
    int(mujoco.mjtWarning.mjWARN_CONTACTFULL),
    int(mujoco.mjtWarning.mjWARN_CNSTRFULL),
]
_OVERFLOW_REMEDY = 'raise <size memory="..."/> in the model'


class CpuPhysics(Physics):
    """Float64 worlds that match `mj_step` bit for bit."""

    def __init__(
        self,
        model: mujoco.MjModel,
        cost_set: CostSet,
        world_count: int,
        substep_count: int,
        derived_fields: Collection[str],
        thread_count: int,
    ) -> None:
        needs_wrenches = "cfrc_ext" in derived_fields
        self._wrenches = np.zeros((world_count, model.nbody, 6)) if needs_wrenches else None
        # Wrenches require each world's contact list, and IPC keeps state outside `state`.
        is_persistent = needs_wrenches or model.nflex > 0
        self._batch = batch.Batch(model, world_count, min(thread_count, world_count), is_persistent)
        self._scratch_data = template = mujoco.MjData(model)
        applied_torque, replays_torque = select_torque_correction(model, cost_set, torch.tensor)
        has_sensors = can_use_sensors(model, cost_set.contacts)
        self._record_buffers: dict[Any, np.ndarray] = {
            name: np.zeros((world_count, substep_count, *getattr(template, name).shape))
            for name in (*list_recorded_fields(cost_set, applied_torque), "sensordata")
        }
        records = {name: torch.from_numpy(values) for name, values in self._record_buffers.items()}
        sensor_count = len(cost_set.contacts) * has_sensors
        contact_data = records["sensordata"][..., model.nsensordata - 3 * sensor_count :]
        records["contact_vector"] = contact_data.unflatten(-1, (sensor_count, 3))
        if pair_count := len(cost_set.point_pairs):
            records["contact_points"] = get_contact_points(model, records["sensordata"], pair_count)
        self._replay, replays_contacts = None, bool(cost_set.contacts) and not has_sensors
        if replays_contacts or replays_torque:
            self._replay = BatchReplay(
                self._batch, cost_set, substep_count, replays_contacts, replays_torque
            )
            self._record_buffers |= self._replay.records
            if replays_contacts:
                records["contact_vector"] = torch.from_numpy(self._replay.contact_vectors)
                records["contact_force"] = torch.from_numpy(self._replay.contact_forces)
        self._warning_counts = self._batch.warning[..., 1]  # shaped [world, warning type]
        self._warning_mask = torch.zeros(world_count, dtype=torch.bool)
        self._has_overflowed = False
        fields = [name for name in STATE_FIELDS if name in batch.DATA_FIELDS]
        super().__init__(
            model,
            cost_set,
            state={name: torch.from_numpy(self._batch.bind(name)) for name in fields},
            records=records,
            outputs={name: self._get_output(name) for name in derived_fields},
            applied_torque=applied_torque,
        )

    @override
    def step_unrecorded(self) -> None:
        self._batch.step(nstep=self.substep_count)

    @override
    def handle_overflow(self) -> None:
        if self._has_overflowed:
            raise SimulationError(
                f"MuJoCo's contact or constraint buffer overflowed; {_OVERFLOW_REMEDY}"
            )

    @override
    def _run_substeps(self) -> None:
        if self._replay is not None:
            self._replay.save_initial_state()
        try:
            with disable_profiler():
                self._batch.rollout(
                    self.substep_count, record=list(self._record_buffers), out=self._record_buffers
                )
        except batch.SimulationError as error:
            reason = " ".join(str(error).split())
            raise SimulationError(
                f"{reason}; if it ran out of memory, {_OVERFLOW_REMEDY}"
            ) from None
        if np.count_nonzero(self._warning_counts):
            self._warning_mask |= torch.from_numpy(self._warning_counts.any(axis=1))
            self._has_overflowed |= bool(self._warning_counts[:, _OVERFLOW_WARNINGS].any())
            self._warning_counts.fill(0)
        if self._replay is not None:
            is_valid = ~self.find_failed_worlds().numpy()
            self._replay.replay_substeps(
                self._record_buffers["qfrc_actuator"], self._record_buffers["qvel"], is_valid
            )
        if self._wrenches is not None:  # `mj_step` does not compute `cfrc_ext`
            for world_index, wrenches in enumerate(self._wrenches):
                data = self._batch.get_data(world_index, self._scratch_data)
                mujoco.mj_rnePostConstraint(self.model, data)
                wrenches[:] = self._scratch_data.cfrc_ext

    @override
    @disable_profiler()
    def _compute_kinematics(self, world_mask: Tensor) -> None:
        if len(world_indices := np.flatnonzero(world_mask.numpy())):
            self._batch.forward(world_indices, int(mujoco.mjtStage.mjSTAGE_VEL))

    @override
    def _expand_model_field(self, name: str) -> Tensor:
        if self._replay is not None:
            self._replay.has_world_models = True
        return torch.from_numpy(self._batch.expand(name))

    @override
    @disable_profiler()
    def set_constants(self, world_mask: Tensor) -> None:
        self._batch.set_const(world_mask.numpy())

    @override
    def _get_failure_flags(self) -> Tensor:
        return self._warning_mask

    @override
    def _clear_failure_flags(self, world_mask: Tensor) -> None:
        self._warning_counts[world_mask.numpy()] = 0
        self._warning_mask.masked_fill_(world_mask, False)

    def _get_output(self, name: str) -> Tensor:
        """Return a view of the engine's buffer for the derived field `name`."""
        if name == "cfrc_ext":
            return torch.from_numpy(self._wrenches)
        values = self._batch.bind(name).view()
        values.flags.writeable = True  # torch warns about read-only arrays
        return torch.from_numpy(values)
