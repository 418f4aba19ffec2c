"""Joint selection, and the reduction of readings per degree of freedom to readings per joint."""

from collections.abc import Iterable, Mapping

import mujoco
import numpy as np

from safe_mujoco.costs.base import Binding
from safe_mujoco.costs.limits import resolve_element_values
from safe_mujoco.costs.readings import Array
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import get_joint_names, get_link_geoms, select_names

FREE, SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)
HINGE, BALL = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_BALL)
JOINT_TRANSMISSIONS = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))
"""The transmission types whose target is a joint."""


class JointSelection:
    """A subset of a model's joints. A ball joint is one element with three degrees of freedom."""

    def __init__(self, binding: Binding, joint_ids: list[int]) -> None:
        model, names = binding.model, get_joint_names(binding.model)
        self.ids = joint_ids
        self.names = [names[joint_id] for joint_id in joint_ids]
        self.geoms = [get_link_geoms(model, model.jnt_bodyid[joint_id]) for joint_id in joint_ids]
        self._is_linear = bool((model.jnt_type[joint_ids] == SLIDE).all())
        dof_ids = np.flatnonzero(np.isin(model.dof_jntid, joint_ids))
        self._dof_index = binding.make_index(dof_ids)
        sum_matrix = (model.dof_jntid[dof_ids, None] == joint_ids).astype(float)
        self._sum_matrix = binding.to_array(sum_matrix) if len(dof_ids) > len(joint_ids) else None

    def sum_dofs(self, values: Array) -> Array:
        """Sum `values`, `[..., dof]`, over each joint's degrees of freedom, to `[..., joint]`."""
        selected = values[..., self._dof_index]
        return selected if self._sum_matrix is None else selected @ self._sum_matrix

    def compute_norms(self, values: Array) -> Array:
        """Return the Euclidean norm of `values`, `[..., dof]`, per joint, as `[..., joint]`."""
        if self._sum_matrix is None:
            return abs(values[..., self._dof_index])
        return self.sum_dofs(values * values) ** 0.5

    def select_unit(self, angular_unit: str, linear_unit: str) -> str:
        """Return `linear_unit` if every joint is a slide joint, and `angular_unit` otherwise."""
        return linear_unit if self._is_linear else angular_unit

    def resolve_values(
        self,
        option: float | Mapping[str, float],
        option_name: str = "limit",
        uses_largest: bool = False,
    ) -> np.ndarray:
        """Return one value per joint; the arguments are as in `resolve_element_values`."""
        return resolve_element_values(option, self.names, "joint", option_name, uses_largest)


def select_joints(
    model: mujoco.MjModel, patterns: Iterable[str] | None, is_eligible: np.ndarray, requirement: str
) -> list[int]:
    """Return the sorted ids of the eligible joints that match `patterns`.

    Args:
        model: The model that has the joints.
        patterns: Glob patterns, each of which must match an eligible joint. None matches all.
        is_eligible: A mask over the model's joints.
        requirement: Describes `is_eligible` in the error message, such as "with a motor".
    """
    names, selected_ids = get_joint_names(model), set[int]()
    for pattern in patterns or ["*"]:
        matches = [index for index in select_names("joint", [pattern], names) if is_eligible[index]]
        if not matches:
            valid_names = ", ".join(np.array(names)[is_eligible]) or "none"
            raise InputError(
                f"{pattern!r} matches no joint {requirement}; valid joints: {valid_names}"
            )
        selected_ids.update(matches)
    return sorted(selected_ids)


def select_driven_joints(binding: Binding, patterns: Iterable[str] | None) -> list[int]:
    """Return the ids of the motor-driven joints that match `patterns`, or of all if it is None."""
    model = binding.model
    binding.require_torque()
    names, is_driven = get_joint_names(model), find_driven_joints(model)
    is_driven[list(binding.applied_joints)] = True
    mocap_joint_ids = _find_mocap_constrained_joints(model)
    for joint_id in select_names("joint", patterns or ["*"], names):
        if not is_driven[joint_id] and joint_id in mocap_joint_ids:
            raise InputError(
                f"joint {names[joint_id]!r} is moved by a mocap body, so it has no motor torque to"
                f" measure; joints with motors: {', '.join(np.array(names)[is_driven]) or 'none'}"
            )
    return select_joints(model, patterns, is_driven, "with a motor")


def select_motor_joints(binding: Binding, patterns: Iterable[str] | None) -> list[int]:
    """Return the ids of `select_driven_joints`, excluding those of free joints."""
    model, driven_ids = binding.model, select_driven_joints(binding, patterns)
    is_eligible = np.isin(np.arange(model.njnt), driven_ids) & (model.jnt_type != FREE)
    if not is_eligible.any():
        raise InputError(
            f"the driven joints that match {list(patterns or '*')} are free joints, which have"
            " no torque limit; select hinge or slide joints"
        )
    return select_joints(model, patterns, is_eligible, "with a motor that is not free")


def find_driven_joints(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the joints on which a non-adhesion actuator can exert a torque."""
    transmissions, wrap_types = mujoco.mjtTrn, mujoco.mjtWrap
    joint_ids: set[int] = set()
    for transmission, (target_id, reference_id) in zip(
        model.actuator_trntype.tolist(), model.actuator_trnid.tolist(), strict=True
    ):
        if transmission in JOINT_TRANSMISSIONS:
            joint_ids.add(target_id)
        elif transmission == int(transmissions.mjTRN_TENDON):
            start = model.tendon_adr[target_id]
            for wrap_id in range(start, start + model.tendon_num[target_id]):
                object_id = int(model.wrap_objid[wrap_id])
                if model.wrap_type[wrap_id] == int(wrap_types.mjWRAP_JOINT):
                    joint_ids.add(object_id)
                elif model.wrap_type[wrap_id] == int(wrap_types.mjWRAP_SITE):
                    joint_ids |= _find_ancestor_joints(model, model.site_bodyid[object_id])
                elif model.wrap_type[wrap_id] != int(wrap_types.mjWRAP_PULLEY):
                    joint_ids |= _find_ancestor_joints(model, model.geom_bodyid[object_id])
        elif transmission == int(getattr(transmissions, "mjTRN_SO3", -1)) and reference_id < 0:
            joint_ids.add(target_id)
        elif transmission != int(transmissions.mjTRN_BODY):
            # The transmission acts between a site and the world, or between two sites.
            for site_id in {target_id, reference_id} - {-1}:
                joint_ids |= _find_ancestor_joints(model, model.site_bodyid[site_id])
    return np.isin(np.arange(model.njnt), list(joint_ids))


def _find_mocap_constrained_joints(model: mujoco.MjModel) -> set[int]:
    """Return the ids of the joints that a mocap body moves through an equality constraint."""
    joint_ids: set[int] = set()
    equality_types = (int(mujoco.mjtEq.mjEQ_WELD), int(mujoco.mjtEq.mjEQ_CONNECT))
    for equality_id in np.flatnonzero(np.isin(model.eq_type, equality_types)):
        body_ids = [model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]]
        if model.eq_objtype[equality_id] == int(mujoco.mjtObj.mjOBJ_SITE):
            body_ids = model.site_bodyid[body_ids]
        if (model.body_mocapid[model.body_rootid[body_ids]] >= 0).any():
            for body_id in body_ids:
                joint_ids |= _find_ancestor_joints(model, body_id)
    return joint_ids


def _find_ancestor_joints(model: mujoco.MjModel, body_id: int) -> set[int]:
    """Return the ids of the joints on the kinematic chain from `body_id` to the world body."""
    joint_ids: set[int] = set()
    while body_id:
        joint_ids.update(np.flatnonzero(model.jnt_bodyid == body_id).tolist())
        body_id = model.body_parentid[body_id]
    return joint_ids
