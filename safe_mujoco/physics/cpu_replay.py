"""Replay of `mujoco.batch` substeps, to measure the forces that its records do not contain."""

import copy

import mujoco
import numpy as np
from mujoco import batch

from safe_mujoco.costs import CostSet
from safe_mujoco.costs.readings import uses_rk4
from safe_mujoco.measurement.contacts import write_forces
from safe_mujoco.measurement.proximity import ProximityFilter
from safe_mujoco.measurement.replay import FULL_STATE, SubstepReplay


class BatchReplay:
    """Fills `contact_forces` if `replays_contacts`, and `qfrc_actuator` if `replays_torque`."""

    def __init__(
        self,
        world_batch: batch.Batch,
        cost_set: CostSet,
        substep_count: int,
        replays_contacts: bool,
        replays_torque: bool,
    ) -> None:
        self._batch, self._replays_torque, model = world_batch, replays_torque, world_batch.model
        pairs = cost_set.pairs if replays_contacts else {}
        self._replay = SubstepReplay(model, pairs, replays_torque)
        self._world_model = copy.copy(model)
        uses_filter = uses_rk4(model) and not replays_torque
        self._proximity_filter = ProximityFilter(model, pairs) if uses_filter else None
        shape = (world_batch.nsim, substep_count)
        self.records: dict[str | mujoco.mjtState, np.ndarray] = {
            FULL_STATE: np.zeros((*shape, mujoco.mj_stateSize(model, FULL_STATE))),
            "geom_xpos": np.zeros((*shape, model.ngeom, 3)),
        }
        """The buffers that `Batch.rollout` must fill."""
        self.contact_forces = np.zeros((*shape, len(pairs)))
        self.contact_vectors = np.zeros((*shape, len(pairs) * cost_set.needs_contact_vector, 3))
        self.has_world_models = False
        """Whether any model field differs between worlds."""

    def save_initial_state(self) -> None:
        """Save the state from which the next rollout starts. Call this before each rollout."""
        self._initial_state = self._batch.state.copy()
        # After a reset these positions are stale, which only selects more substeps.
        self._initial_geom_xpos = self.records["geom_xpos"][:, -1:].copy()

    def replay_substeps(self, torque: np.ndarray, qvel: np.ndarray, is_valid: np.ndarray) -> None:
        """Replay the last rollout, and fill `contact_forces`, `contact_vectors` and `torque`.

        Args:
            torque: The recorded `qfrc_actuator`, `[world, substep, dof]`, which is overwritten if
                `replays_torque` is set.
            qvel: The recorded velocities, `[world, substep, dof]`.
            is_valid: A mask of the worlds whose physics did not fail. Others are skipped.
        """
        self.contact_forces.fill(0)
        self.contact_vectors.fill(0)
        replay_mask = np.broadcast_to(is_valid[:, None], torque.shape[:2])
        if self._proximity_filter is not None:
            geom_xpos = np.hstack([self._initial_geom_xpos, self.records["geom_xpos"]])
            replay_mask = replay_mask & self._proximity_filter.select_substeps(geom_xpos)
        model, replay, states = self._world_model, self._replay, self.records[FULL_STATE]
        is_rk4 = uses_rk4(model)
        for world_index in np.flatnonzero(replay_mask.any(axis=1)).tolist():
            for target_model in (model, replay.inverse_model) if self.has_world_models else ():
                if target_model is not None:
                    self._batch.get_model(world_index, target_model)
            initial_state = self._initial_state[world_index]
            for substep in np.flatnonzero(replay_mask[world_index]).tolist():
                state = states[world_index, substep - 1] if substep else initial_state
                motor_torque, forces = replay.measure_substep(model, state, is_rk4)
                write_forces(
                    forces,
                    self.contact_forces[world_index, substep],
                    self.contact_vectors[world_index, substep],
                )
                if self._replays_torque:
                    implicit_torque = replay.compute_implicit_torque(qvel[world_index, substep])
                    torque[world_index, substep] = motor_torque + implicit_torque
