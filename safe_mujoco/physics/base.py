"""The abstract base class of the two physics back ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NoReturn

import mujoco
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.costs import CostSet, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.measurement.applied_torque import PARAMETER_FIELDS, AppliedTorque
from safe_mujoco.utils.linear_algebra import compute_dot

STATE_FIELDS = (
    "time",
    "qpos",
    "qvel",
    "act",
    "history",
    "qacc_warmstart",
    "ctrl",
    "xfrc_applied",
    "eq_active",
    "mocap_pos",
    "mocap_quat",
    "plastic",
)
"""The `MjData` fields that persist from one step to the next."""

_FORCE_FIELDS = ("qfrc_actuator", "qfrc_constraint", "cfrc_ext")

_RECORD_COPY_COUNT = 3  # copies of each record that exist while costs are computed

MAX_STATE_MAGNITUDE = 1e6
"""A position or velocity of at least this magnitude, in SI units, has diverged."""


def find_diverged_worlds(values: Tensor) -> Tensor:
    """Return a mask of the rows of `values`, `[world, value]`, that are NaN or have diverged."""
    return ~(values.abs().amax(dim=1) < MAX_STATE_MAGNITUDE)


def assign_masked(values: Tensor, world_mask: Tensor, new_values: Tensor | float) -> None:
    """Set the rows of `values` selected by `world_mask` to `new_values`, in place."""
    values.copy_(torch.where(world_mask.view(-1, *[1] * (values.ndim - 1)), new_values, values))


def select_torque_correction(
    model: mujoco.MjModel, cost_set: CostSet, to_tensor: Callable[[np.ndarray], Tensor]
) -> tuple[AppliedTorque | None, bool]:
    """Return any correction to `qfrc_actuator`, and whether the back end must measure torque."""
    if not cost_set.needs_torque:
        return None, False
    torque = AppliedTorque(model, to_tensor)
    return torque if torque.is_exact and torque.fields else None, not torque.is_exact


def list_recorded_fields(cost_set: CostSet, applied_torque: AppliedTorque | None) -> list[str]:
    """Return the `MjData` fields to record after every substep."""
    return [
        "qvel",
        "qfrc_actuator",
        *cost_set.fields,
        *(applied_torque.fields if applied_torque else ()),
    ]


class _DerivedFields(dict[str, Tensor]):
    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"the field {name!r} is not computed; add it to the task's `derived`")


class Physics(ABC):
    """A batch of worlds. Tensors are views of the engine's memory, shaped `[world, ...]`.

    Only `handle_overflow` copies values from the device to the host.

    Args:
        model: The model that all worlds share.
        cost_set: The costs whose readings are recorded.
        state: The `STATE_FIELDS` that the engine has.
        records: The fields in `list_recorded_fields`, `contact_vector`, and optionally
            `contact_force` and `contact_points`, each shaped `[world, substep, ...]`.
        outputs: The engine's buffers for the fields in `derived`.
        applied_torque: The correction to the recorded `qfrc_actuator`, or None if it needs none.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        cost_set: CostSet,
        state: dict[str, Tensor],
        records: dict[str, Tensor],
        outputs: dict[str, Tensor],
        applied_torque: AppliedTorque | None,
    ) -> None:
        self.model = model
        self.state = {name: values for name, values in state.items() if values.numel()}
        self.qpos, self.qvel, self.ctrl = state["qpos"], state["qvel"], state["ctrl"]
        self.world_count, self.substep_count = records["qvel"].shape[:2]
        self.control_dt: float = model.opt.timestep * self.substep_count
        self._default_state = {name: values[0].clone() for name, values in self.state.items()}
        self._records, self._fields = records, cost_set.fields
        self._applied_torque, self._needs_velocity = applied_torque, cost_set.needs_velocity
        needs_initial_qvel = cost_set.needs_velocity or applied_torque is not None
        self._qvel_before = torch.zeros_like(self.qvel) if needs_initial_qvel else None
        self.derived = _DerivedFields(
            {name: torch.zeros_like(each) for name, each in outputs.items()}
        )
        """Fields such as `xpos`, as computed by `mj_step`, or by `mj_forward` after a reset."""
        self._outputs = outputs
        self._reset_mask = torch.zeros_like(self.qvel[:, 0], dtype=torch.bool)

    def get_state(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors that a checkpoint stores, by their keys."""
        return {"state": self.state, "derived": self.derived}

    def step(self) -> None:
        """Advance one control step with constant `ctrl`, and record every substep."""
        if self._qvel_before is not None:
            self._qvel_before.copy_(self.qvel)
        self._run_substeps()
        for name, values in self.derived.items():
            values.copy_(self._outputs[name])

    def get_readings(self, reported: Mapping[str, Tensor] | None = None) -> Readings:
        """Return the readings of the last step, shaped `[world, substep, element]`.

        `reported` holds the task's metrics for that step, each shaped `[world]`.
        """
        records, velocity, magnitudes = self._records, None, self._records.get("contact_force")
        qvel_after, torque = records["qvel"], records["qfrc_actuator"]
        forces = records["contact_vector"]
        if self._qvel_before is not None:
            qvel_before = torch.cat([self._qvel_before[:, None], qvel_after[:, :-1]], 1)
            if self._applied_torque is not None:
                torque = self._applied_torque.compute_torque(records, qvel_before, qvel_after)
            velocity = qvel_before.lerp_(qvel_after, 0.5) if self._needs_velocity else None
        return Readings(
            self.model,
            dt=self.model.opt.timestep,
            torque=torque,
            velocity=velocity,
            qvel=qvel_after,
            contact_force=compute_dot(forces, forces).sqrt_() if magnitudes is None else magnitudes,
            contact_vector=forces,
            contact_points=records.get("contact_points"),
            reported=reported or {},
            **{name: self._records[name] for name in self._fields},
        )

    def find_failed_worlds(self) -> Tensor:
        """Return a mask of the worlds with divergence, NaN or buffer overflow since their reset."""
        values = torch.cat([self.qpos, self.qvel, self.ctrl], dim=1)
        return self._get_failure_flags() | find_diverged_worlds(values)

    def find_truncated_contacts(self) -> Tensor | None:
        """Return a mask of the worlds whose last step dropped contacts with a height field.

        The result is None if the back end cannot drop contacts for this model.
        """
        return None

    def reset(self, worlds: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        """Reset the selected worlds to `qpos` and `qvel`, and clear their failure flags.

        Args:
            worlds: A boolean world mask, shaped `[world]`.
            qpos: The initial positions, shaped `[world, nq]` or `[nq]`.
            qvel: The initial velocities, shaped `[world, nv]` or `[nv]`.
        """
        initial_state = self._default_state | {"qpos": qpos, "qvel": qvel}
        for name, values in self.state.items():
            assign_masked(values, worlds, initial_state[name])
        self._reset_mask |= worlds
        self._clear_failure_flags(worlds)

    def set_model_fields(self, world_mask: Tensor, fields: Mapping[str, Tensor]) -> None:
        """Set `MjModel` fields, each `[world, ...]`, in the worlds of `world_mask`.

        The first call for a field cannot be captured in a graph. After a change of mass or
        inertia, call `set_constants`.
        """
        for name, values in fields.items():
            assign_masked(self._expand_model_field(name), world_mask, values)
        if self._applied_torque is not None and fields.keys() & PARAMETER_FIELDS:
            fields = {name: self._expand_model_field(name)[:, None] for name in PARAMETER_FIELDS}
            self._applied_torque.set_parameters(fields)

    def compute_derived(self) -> None:
        """Compute the derived fields after a reset. Do not call this during graph capture."""
        if self.derived:
            self._compute_kinematics(self._reset_mask)

    def copy_derived_after_reset(self) -> None:
        """Copy the results of `compute_derived` into `derived` for the worlds that were reset."""
        for name, values in self.derived.items():
            # Only a step computes forces, so they are 0 after a reset.
            assign_masked(
                values, self._reset_mask, 0.0 if name in _FORCE_FIELDS else self._outputs[name]
            )
        self._reset_mask.zero_()

    def estimate_bytes(self) -> int:
        """Estimate the memory of all worlds in bytes, including the costs' temporary tensors."""
        tensors = [*self.state.values(), *self.derived.values(), *self._records.values()]
        return _RECORD_COPY_COUNT * sum(
            values.numel() * values.element_size() for values in tensors
        )

    @abstractmethod
    def step_unrecorded(self) -> None:
        """Advance one control step without recording; this is the baseline for benchmarks."""

    @abstractmethod
    def handle_overflow(self) -> None:
        """Grow each buffer that has overflowed, or raise `SimulationError` if it cannot grow.

        This method may synchronize with the device, so call it infrequently.
        """

    @abstractmethod
    def set_constants(self, world_mask: Tensor) -> None:
        """Recompute the mass-dependent constants for at least the worlds in `world_mask`."""

    @abstractmethod
    def _run_substeps(self) -> None:
        """Run the substeps and fill the records."""

    @abstractmethod
    def _compute_kinematics(self, world_mask: Tensor) -> None:
        """Compute the position and velocity stages for at least the worlds in `world_mask`."""

    @abstractmethod
    def _expand_model_field(self, name: str) -> Tensor:
        """Expand the model field `name` to one copy per world, and return it, `[world, ...]`."""

    @abstractmethod
    def _get_failure_flags(self) -> Tensor:
        """Return a mask of the worlds for which the engine has reported a failure."""

    @abstractmethod
    def _clear_failure_flags(self, world_mask: Tensor) -> None:
        """Clear the failure flags of the worlds in `world_mask`."""
