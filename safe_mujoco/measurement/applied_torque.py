"""The motor torque applied in a substep, computed from arrays that every backend can record."""

from collections.abc import Callable, Mapping

import mujoco
import numpy as np
from packaging.version import Version

from safe_mujoco.costs.base import make_index
from safe_mujoco.costs.joints import FREE, HINGE, JOINT_TRANSMISSIONS, SLIDE, find_driven_joints
from safe_mujoco.costs.readings import Array
from safe_mujoco.mjcf.actuators import (
    find_adhesion_actuators,
    find_enabled_actuators,
    get_actuator_count,
    get_output_addresses,
)

EULER, RK4 = int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4)
DISCRETE = int(getattr(mujoco.mjtIntegrator, "mjINT_DISCRETE", -1))
ENABLE_SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
PARAMETER_FIELDS = ("actuator_biasprm", "actuator_forcerange", "jnt_actfrcrange")
"""The `MjModel` fields that `AppliedTorque.set_parameters` reads."""

_TENDON = int(mujoco.mjtTrn.mjTRN_TENDON)
_AFFINE_BIAS = int(mujoco.mjtBias.mjBIAS_AFFINE)
_MUJOCO_VERSION = Version(mujoco.__version__)


class AppliedTorque:
    """Corrects `qfrc_actuator`, which holds the value at the start of a substep.

    It adds gravity compensation, and the term of a joint servo's torque that an implicit
    integrator computes from the state at the end of the substep.

    Args:
        model: The simulated model.
        to_array: Converts a NumPy array to the backend's array type and device.
    """

    def __init__(
        self, model: mujoco.MjModel, to_array: Callable[[np.ndarray], Array] = np.asarray
    ) -> None:
        self._integrator, self._timestep = int(model.opt.integrator), model.opt.timestep
        gravcomp_mask = get_gravcomp_mask(model)
        is_implicit = find_implicit_actuators(model)
        is_servo = is_implicit & _find_joint_servos(model)
        self.is_exact = bool((is_implicit == is_servo).all())
        """False if implicit derivatives, RK4 stages, adhesion or sleep require a replay."""
        self.is_exact &= not (find_adhesion_actuators(model).any() or _can_driven_tree_sleep(model))
        if self._integrator == RK4:
            self.is_exact &= not gravcomp_mask.any() and _has_constant_torque(model)
        self._has_servos = self.is_exact and bool(is_servo.any())
        self._gravcomp_mask = to_array(gravcomp_mask) if gravcomp_mask.any() else None
        self.fields = ["actuator_force"] * self._has_servos
        """The `MjData` fields that `compute_torque` needs, besides `qfrc_actuator`."""
        self.fields += ["qfrc_gravcomp"] * bool(gravcomp_mask.any())
        if not self._has_servos:
            return
        actuators = np.flatnonzero(is_servo)
        joints, outputs = model.actuator_trnid[actuators, 0], get_output_addresses(model)[actuators]
        self._actuators, self._joints = (to_array(ids.astype(int)) for ids in (actuators, joints))
        self._outputs = make_index(outputs, to_array)
        self._dofs = make_index(model.jnt_dofadr[joints], to_array)
        self._servo_to_dof_matrix = to_array(np.eye(model.nv)[model.jnt_dofadr[joints]])
        self._squared_gear = to_array(model.actuator_gear[outputs, 0] ** 2)
        # Before these versions, MuJoCo applied the implicit term to a saturated actuator too.
        force_limited = model.actuator_forcelimited[actuators] & (Version("3.5") <= _MUJOCO_VERSION)
        joint_limited = model.jnt_actfrclimited[joints] & (Version("4.0") <= _MUJOCO_VERSION)
        self._has_joint_limits = bool(joint_limited.any())
        self._force_padding, self._joint_padding = (
            to_array(np.where(limited[:, None], 0, [-np.inf, np.inf]))
            for limited in (force_limited, joint_limited)
        )
        self._parameters: dict[str, Array] = {}
        self.set_parameters({name: to_array(getattr(model, name)) for name in PARAMETER_FIELDS})

    def set_parameters(self, fields: Mapping[str, Array]) -> None:
        """Update the servo parameters from `fields`, the `PARAMETER_FIELDS` arrays by name.

        Either all arrays have the leading axes `[world, 1]`, or none does. Parameters whose shape
        is unchanged are updated in place, since a CUDA graph may reference their memory.
        """
        if not self._has_servos:
            return
        bias = fields["actuator_biasprm"][..., self._actuators, :]
        parameters = {
            "stiffness": -bias[..., 1] * self._squared_gear,
            "damping": -bias[..., 2] * self._squared_gear,
        }
        for name, ids, padding in (
            ("actuator_forcerange", self._actuators, self._force_padding),
            ("jnt_actfrcrange", self._joints, self._joint_padding),
        ):
            parameters[name] = fields[name][..., ids, :] + padding
        for name, values in parameters.items():
            if name in self._parameters and self._parameters[name].shape == values.shape:
                self._parameters[name][...] = values
            else:
                self._parameters[name] = values

    def compute_torque(
        self, records: Mapping[str, Array], initial_qvel: Array, final_qvel: Array
    ) -> Array:
        """Return the applied torque, `[..., substep, dof]`, in N m (N for a slide joint).

        Args:
            records: The values of `qfrc_actuator` and of `self.fields`, `[..., substep, size]`.
            initial_qvel: `qvel` at the start of each substep, `[..., substep, dof]`.
            final_qvel: `qvel` at the end of each substep, `[..., substep, dof]`.
        """
        torque = records["qfrc_actuator"]
        if self._has_servos:
            stiffness, damping, force_range, joint_range = self._parameters.values()
            velocity = final_qvel[..., self._dofs]
            velocity_change = velocity - initial_qvel[..., self._dofs]
            if self._integrator == DISCRETE:  # only stabilizing (positive) gains are implicit
                displacement = self._timestep * velocity
                implicit_term = (
                    damping.clip(min=0) * velocity_change + stiffness.clip(min=0) * displacement
                )
            else:
                implicit_term = damping * velocity_change
            is_unsaturated = _is_within_bounds(
                records["actuator_force"][..., self._outputs], force_range
            )
            if self._has_joint_limits:
                is_unsaturated = is_unsaturated & _is_within_bounds(
                    torque[..., self._dofs], joint_range
                )
            torque = torque - (implicit_term * is_unsaturated) @ self._servo_to_dof_matrix
        if self._gravcomp_mask is not None:
            torque = torque + records["qfrc_gravcomp"] * self._gravcomp_mask
        return torque


def get_gravcomp_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a float mask `[dof]` of the dofs of `model` whose motor would supply `qfrc_gravcomp`.

    Joints with `actuatorgravcomp` are excluded, since their `qfrc_actuator` already includes it.
    """
    if not model.body_gravcomp.any():
        return np.zeros(model.nv)
    joint_mask = (model.jnt_type != FREE) & (model.jnt_actgravcomp == 0)
    return joint_mask[model.dof_jntid].astype(float)


def find_implicit_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask `[actuator]` of the actuators whose force `model` may integrate implicitly."""
    integrator = int(model.opt.integrator)
    if integrator in (EULER, RK4):
        return np.zeros(get_actuator_count(model), bool)
    has_bias_gain = model.actuator_biasprm[:, 1 if integrator == DISCRETE else 2 : 3].any(axis=1)
    has_feedback = (model.actuator_gaintype != 0) | (model.actuator_biastype > _AFFINE_BIAS)
    has_feedback |= (model.actuator_biastype == _AFFINE_BIAS) & has_bias_gain
    if integrator != DISCRETE and Version("4.0") <= _MUJOCO_VERSION:
        for actuator in np.flatnonzero(model.actuator_trntype == _TENDON):
            has_feedback[actuator] &= not _is_branching_tendon(
                model, model.actuator_trnid[actuator, 0]
            )
    return has_feedback & find_enabled_actuators(model)


def _can_driven_tree_sleep(model: mujoco.MjModel) -> bool:
    """Return whether a tree with motors may sleep, which sets its `qfrc_actuator` to 0."""
    if not is_sleep_enabled(model):
        return False
    policies = model.tree_sleep_policy[model.dof_treeid[find_driven_joints(model)[model.dof_jntid]]]
    sleep_policies = (mujoco.mjtSleepPolicy.mjSLEEP_ALLOWED, mujoco.mjtSleepPolicy.mjSLEEP_INIT)
    return bool(np.isin(policies, [int(policy) for policy in sleep_policies]).any())


def is_sleep_enabled(model: mujoco.MjModel) -> bool:
    """Return whether `model` enables sleep. `MjData` holds no forces for sleeping bodies."""
    return bool(model.opt.enableflags & ENABLE_SLEEP)


def _find_joint_servos(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask `[actuator]` of those with an affine bias on one hinge or slide joint."""
    gain_types = [0, int(getattr(mujoco.mjtGain, "mjGAIN_PID", 0))]
    is_servo = np.isin(model.actuator_gaintype, gain_types) & _find_scalar_joint_actuators(model)
    is_explicit = int(model.opt.integrator) == DISCRETE and int(model.opt.solver) == int(
        mujoco.mjtSolver.mjSOL_PGS
    )
    return is_servo & (model.actuator_biastype == _AFFINE_BIAS) & (not is_explicit)


def _find_scalar_joint_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask `[actuator]` of those that drive one hinge or slide joint directly."""
    scalar_joints = np.flatnonzero(np.isin(model.jnt_type, (HINGE, SLIDE)))
    is_direct = np.isin(model.actuator_trntype, JOINT_TRANSMISSIONS)
    return is_direct & np.isin(model.actuator_trnid[:, 0], scalar_joints)


def _get_fixed_tendon_joints(model: mujoco.MjModel, tendon: int) -> np.ndarray:
    """Return the joint ids of a fixed `tendon`, or an empty array for a spatial one."""
    wraps = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    return model.wrap_objid[wraps][model.wrap_type[wraps] == int(mujoco.mjtWrap.mjWRAP_JOINT)]


def _is_branching_tendon(model: mujoco.MjModel, tendon: int) -> bool:
    """Return whether a fixed tendon spans branches of the tree, which makes its force explicit."""
    dofs = set(model.jnt_dofadr[_get_fixed_tendon_joints(model, tendon)].tolist())
    dof = max(dofs, default=-1)
    while dof >= 0:
        dofs.discard(dof)
        dof = int(model.dof_parentid[dof])
    return bool(dofs)


def _has_constant_torque(model: mujoco.MjModel) -> bool:
    """Return whether `qfrc_actuator` is the same in every stage of RK4."""
    has_constant_moment = _find_scalar_joint_actuators(model)
    for actuator in np.flatnonzero(model.actuator_trntype == _TENDON):
        joints = _get_fixed_tendon_joints(model, model.actuator_trnid[actuator, 0])
        has_constant_moment[actuator] = len(joints) > 0
    is_stateful = model.actuator_gaintype | model.actuator_biastype | model.actuator_dyntype
    is_stateful |= model.actuator_plugin >= 0
    is_delayed = np.any(getattr(model, "actuator_history", np.zeros((1, 2)))[:, 0])
    return bool(has_constant_moment.all() and not is_stateful.any() and not is_delayed)


def _is_within_bounds(values: Array, bounds: Array) -> Array:
    return (values > bounds[..., 0]) & (values < bounds[..., 1])
