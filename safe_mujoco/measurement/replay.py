"""Recomputing a substep on a private `MjData`, to obtain forces that `mj_step` discards."""

import copy
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from packaging.version import Version

from safe_mujoco.costs.base import Pair
from safe_mujoco.costs.joints import BALL, FREE
from safe_mujoco.measurement.applied_torque import (
    ENABLE_SLEEP,
    find_implicit_actuators,
    get_gravcomp_mask,
    is_sleep_enabled,
)
from safe_mujoco.measurement.contacts import ContactReader, PairForces
from safe_mujoco.mjcf.actuators import find_adhesion_actuators, get_output_addresses

FULL_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)

# Each stage's weight, and the time of the next stage in timesteps.
_RK4_STAGES = list(zip(RK4_WEIGHTS, (0.5, 0.5, 1.0, 0.0), strict=True))
_CORRECTS_ROTATIONS = Version(mujoco.__version__) >= Version("4.0")  # RK-Munthe-Kaas
_STAGE_NONE = int(mujoco.mjtStage.mjSTAGE_NONE)
_ENABLE_INVERSE_DISCRETE = int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE)
_DISABLE_CONSTRAINTS = int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
_DISABLE_ACTUATION = int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)


class SubstepReplay:
    """Measures the intermediate RK4 stages, sleeping bodies, adhesion and implicit actuators.

    Args:
        model: The simulated model.
        pairs: The output column of each pair of collider ids to measure.
        reads_torque: Whether to measure motor torques.
    """

    def __init__(
        self, model: mujoco.MjModel, pairs: Mapping[Pair, int], reads_torque: bool
    ) -> None:
        self.data = data = mujoco.MjData(model)
        self._contact_reader = ContactReader(pairs, data) if pairs else None
        self._reads_torque, self._is_sleep_enabled = reads_torque, is_sleep_enabled(model)
        self._views = (data.qpos, data.qvel, data.qacc, data.act, data.act_dot)
        self._gravcomp_mask = get_gravcomp_mask(model)
        self._adhesion_outputs = get_output_addresses(model)[find_adhesion_actuators(model)]
        is_rotation = np.isin(model.jnt_type, (BALL, FREE)) & _CORRECTS_ROTATIONS
        starts = (model.jnt_dofadr + 3 * (model.jnt_type == FREE))[is_rotation].tolist()
        self._rotation_dofs = [slice(start, start + 3) for start in starts]
        is_implicit = reads_torque and find_implicit_actuators(model).any()
        self.inverse_model = copy.copy(model) if is_implicit else None
        """A model copy for inverse dynamics. Only its actuator parameters affect the result."""

    def measure_substep(
        self, model: mujoco.MjModel, state: np.ndarray, is_rk4: bool
    ) -> tuple[np.ndarray | float, PairForces]:
        """Return the mean motor torque and contact forces of the substep that starts at `state`.

        `state` is a `FULL_STATE` vector, and `is_rk4` selects four stages instead of one. The
        torque, `[dof]`, excludes `qfrc_applied` and the result of `compute_implicit_torque`.
        """
        data, (qpos, qvel, qacc, act, act_dot) = self.data, self._views
        mujoco.mj_setState(model, data, state, FULL_STATE)
        if self._is_sleep_enabled:
            qvel[qvel == 0] = -0.0  # any nonzero bit in `qvel` wakes a sleeping tree
        initial_qpos, initial_qvel, initial_act = qpos.copy(), qvel.copy(), act.copy()
        time, timestep, torque, displacement = data.time, model.opt.timestep, 0.0, None
        forces: PairForces = {}
        for weight, next_time in _RK4_STAGES if is_rk4 else [(1.0, 0.0)]:
            mujoco.mj_forwardSkip(model, data, _STAGE_NONE, 1)
            if self._reads_torque:
                torque = torque + weight * self._read_torque()
            if self._contact_reader is not None:
                self._contact_reader.add_forces(model, forces, weight)
            if dt := next_time * timestep:
                displacement = self._compute_displacement(displacement, dt)
                qpos[:], data.time = initial_qpos, time + dt
                mujoco.mj_integratePos(model, qpos, displacement, 1.0)
                np.add(initial_qvel, dt * qacc, qvel)
                if len(act):
                    np.add(initial_act, dt * act_dot, act)
        return torque, forces

    def compute_implicit_torque(self, final_qvel: np.ndarray) -> np.ndarray | float:
        """Return the torque, `[dof]`, that the integrator added in the last measured substep.

        It is the difference between discrete-time inverse dynamics without and with actuation.
        `final_qvel` is the velocity at the end of that substep.
        """
        if (model := self.inverse_model) is None:
            return 0.0
        data, options, inverse_forces = self.data, model.opt, []
        qacc = (final_qvel - data.qvel) / options.timestep
        options.enableflags = options.enableflags & ~ENABLE_SLEEP | _ENABLE_INVERSE_DISCRETE
        for flags in (_DISABLE_CONSTRAINTS, _DISABLE_CONSTRAINTS | _DISABLE_ACTUATION):
            options.disableflags = options.disableflags & ~_DISABLE_ACTUATION | flags
            data.qacc = qacc
            mujoco.mj_inverseSkip(model, data, _STAGE_NONE, 1)
            inverse_forces.append(data.qfrc_inverse.copy())
        return inverse_forces[1] - inverse_forces[0]

    def _compute_displacement(self, previous: np.ndarray | None, dt: float) -> np.ndarray:
        """Return the next stage's offset from the initial `qpos`, with rotations as vectors."""
        displacement = dt * self._views[1]
        if previous is None:
            return displacement
        for dofs in self._rotation_dofs:
            rotation, (x, y, z) = previous[dofs].tolist(), displacement[dofs].tolist()
            commutator = _compute_cross_product(rotation, (x, y, z))
            nested_commutator = _compute_cross_product(rotation, commutator)
            displacement[dofs] = (
                x + commutator[0] / 2 + nested_commutator[0] / 12,
                y + commutator[1] / 2 + nested_commutator[1] / 12,
                z + commutator[2] / 2 + nested_commutator[2] / 12,
            )
        return displacement

    def _read_torque(self) -> np.ndarray:
        data = self.data
        torque = data.qfrc_actuator + data.qfrc_gravcomp * self._gravcomp_mask
        for output in self._adhesion_outputs:
            start = data.moment_rowadr[output]
            row = slice(start, start + data.moment_rownnz[output])
            torque[data.moment_colind[row]] -= (
                data.actuator_moment[row] * data.actuator_force[output]
            )
        return torque


def _compute_cross_product(a: Sequence[float], b: Sequence[float]) -> list[float]:
    """Return the cross product of two 3-vectors; `np.cross` is 10x slower on a single pair."""
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
