"""Contact forces and motor torques of MuJoCo Warp, accumulated on the device."""

# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportCallIssue=false
# pyright: reportGeneralTypeIssues=false, reportArgumentType=false
# pyright: reportAssignmentType=false, reportOperatorIssue=false

import contextlib
import sys
from collections.abc import Callable, Generator, Mapping
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from safe_mujoco.costs.base import Pair
from safe_mujoco.costs.readings import CONTACT_POINT_COUNT
from safe_mujoco.errors import InputError
from safe_mujoco.measurement.applied_torque import (
    DISCRETE,
    find_implicit_actuators,
    get_gravcomp_mask,
)
from safe_mujoco.mjcf.actuators import find_adhesion_actuators, get_output_addresses

wp.set_module_options({"enable_backward": False})


class WarpContactReader:
    """Sums the contacts of all worlds by pair, with one thread for each contact."""

    def __init__(self, model: mujoco.MjModel, pairs: Mapping[Pair, int], data: Any) -> None:
        table = np.full((model.ngeom + model.nflex,) * 2, -1, np.int32)
        first, second = np.array(list(pairs)).T
        table[first, second] = table[second, first] = list(pairs.values())
        self._columns, self._geom_count, self._data = wp.array(table), model.ngeom, data
        self._contact_ids = wp.array(np.arange(data.naconmax, dtype=np.int32))
        self._wrenches = wp.zeros(data.naconmax, dtype=wp.spatial_vector)

    def add_forces(self, warp_model: Any, forces: Any, weight: float = 1.0) -> None:
        """Add `weight` times each pair's force, as in `PairForces`, to `forces[world, column]`."""
        data, contact = self._data, self._data.contact
        mjw.contact_force(warp_model, data, self._contact_ids, True, self._wrenches)
        inputs = [data.nacon, contact.worldid, contact.geom, contact.flex, self._wrenches]
        inputs += [self._columns, self._geom_count, weight, forces]
        wp.launch(_add_contact_forces, data.naconmax, inputs)


class WarpContactPointReader(WarpContactReader):
    """Selects the strongest contacts of each pair in all worlds."""

    def __init__(self, model: mujoco.MjModel, pairs: Mapping[Pair, int], data: Any) -> None:
        super().__init__(model, pairs, data)
        # The contacts of each world and pair form a linked list, which ends with -1.
        self._list_heads = wp.zeros((data.nworld, len(pairs)), dtype=int)
        self._next_contacts = wp.zeros(data.naconmax, dtype=int)

    def write_points(self, warp_model: Any, points: Any) -> None:
        """Write `Readings.contact_points` to the zeroed matrices `points[world, column, point]`."""
        data, contact = self._data, self._data.contact
        mjw.contact_force(warp_model, data, self._contact_ids, False, self._wrenches)
        self._list_heads.fill_(-1)
        lists = [self._list_heads, self._next_contacts]
        inputs = [data.nacon, contact.worldid, contact.geom, self._columns]
        wp.launch(_link_contacts, data.naconmax, [*inputs, *lists])
        inputs = [*lists, self._wrenches, contact.pos, contact.frame]
        wp.launch(_write_contact_points, self._list_heads.shape, [*inputs, points])


def allocate_contact_points(*shape: int) -> wp.array:
    """Return zeroed `[*shape, point]` matrices for `WarpContactPointReader.write_points`."""
    return wp.zeros((*shape, CONTACT_POINT_COUNT), dtype=wp.mat33)


class WarpTorqueReader:
    """Measures the applied torque of a model for which `AppliedTorque` is not exact."""

    def __init__(self, model: mujoco.MjModel, data: Any) -> None:
        self._is_implicit = bool(find_implicit_actuators(model).any())
        if self._is_implicit and int(model.opt.integrator) == DISCRETE:
            raise InputError(
                "with integrator='discrete', MuJoCo Warp can measure the torque only of joint"
                " servos and motors; use --device cpu, or another integrator"
            )
        self._data, self._timestep = data, model.opt.timestep
        self._gravcomp_mask = wp.array(get_gravcomp_mask(model), dtype=float)
        adhesion_outputs = get_output_addresses(model)[find_adhesion_actuators(model)]
        self._adhesion_outputs = wp.array(adhesion_outputs, dtype=int)
        self._inertias = [wp.zeros_like(data.M) for _ in range(2 * self._is_implicit)]
        self._initial_qvel, self._momentum = wp.clone(data.qvel), wp.clone(data.qvel)

    def add_stage_torque(self, warp_model: Any, torque: Any, weight: float) -> None:
        """Add `weight` times the torque of the stage just solved to `torque[world, dof]`."""
        data = self._data
        inputs = [data.qfrc_actuator, data.qfrc_gravcomp, self._gravcomp_mask, weight, torque]
        wp.launch(_add_actuator_torque, torque.shape, inputs)
        if self._adhesion_outputs.size:
            inputs = [self._adhesion_outputs, data.moment_rowadr, data.moment_rownnz]
            inputs += [data.moment_colind, data.actuator_moment, data.actuator_force]
            shape = (data.nworld, self._adhesion_outputs.size)
            wp.launch(_subtract_adhesion, shape, [*inputs, weight, torque])
        if self._is_implicit:  # the integrator's effective inertia, with and without actuation
            wp.copy(self._initial_qvel, data.qvel)
            mjw.deriv_smooth_vel(warp_model, data, self._inertias[0])
            flags = warp_model.opt.disableflags
            warp_model.opt.disableflags = flags | int(mjw.DisableBit.ACTUATION)
            mjw.deriv_smooth_vel(warp_model, data, self._inertias[1])
            warp_model.opt.disableflags = flags

    def add_implicit_torque(self, warp_model: Any, torque: Any) -> None:
        """Add to `torque[world, dof]` the implicit term, which depends on the final velocity."""
        if self._is_implicit:
            data, (actuated, passive) = self._data, self._inertias
            _add_scaled_array(passive, actuated, -1.0)
            _add_scaled_array(self._initial_qvel, data.qvel, -1.0)
            mjw.mul_m(warp_model, data, self._momentum, self._initial_qvel, M=passive)
            _add_scaled_array(torque, self._momentum, -1 / self._timestep)


@contextlib.contextmanager
def call_after_each_solve(callback: Callable[[], None]) -> Generator[None]:
    """Call `callback` in each stage of `mjw.step`, which provides no such hook."""
    module, solve = sys.modules[mjw.solve.__module__], mjw.solve

    def solve_with_callback(*arguments: Any) -> None:
        solve(*arguments)
        callback()

    vars(module)["solve"] = solve_with_callback
    try:
        yield
    finally:
        vars(module)["solve"] = solve


def _add_scaled_array(total: wp.array, values: wp.array, scale: float) -> None:
    """Add `scale * values` to `total`, in place."""
    wp.launch(_add_scaled_kernel, total.shape, [values, scale, total])


@wp.kernel
def _add_scaled_kernel(values: wp.array2d[float], scale: float, total: wp.array2d[float]):  # noqa: ANN202
    row, column = wp.tid()
    total[row, column] += scale * values[row, column]


@wp.kernel
def _add_contact_forces(  # noqa: ANN202
    contact_count: wp.array[int],
    world_indices: wp.array[int],
    geoms: wp.array[wp.vec2i],
    flexes: wp.array[wp.vec2i],
    wrenches: wp.array[wp.spatial_vector],
    columns: wp.array2d[int],
    geom_count: int,
    weight: float,
    forces: wp.array2d[wp.vec3],
):
    contact = wp.tid()
    if contact < contact_count[0]:
        first = geoms[contact][0]
        second = geoms[contact][1]
        if first < 0:
            first = geom_count + flexes[contact][0]
        if second < 0:
            second = geom_count + flexes[contact][1]
        column = columns[first, second]
        if column >= 0:
            force = wp.where(first < second, weight, -weight) * wp.spatial_top(wrenches[contact])
            wp.atomic_add(forces, world_indices[contact], column, force)


@wp.kernel
def _link_contacts(  # noqa: ANN202
    contact_count: wp.array[int],
    world_indices: wp.array[int],
    geoms: wp.array[wp.vec2i],
    columns: wp.array2d[int],
    list_heads: wp.array2d[int],
    next_contacts: wp.array[int],
):
    contact = wp.tid()
    if contact < contact_count[0] and wp.min(geoms[contact]) >= 0:  # a flex has geom id -1
        column = columns[geoms[contact][0], geoms[contact][1]]
        if column >= 0:
            world = world_indices[contact]
            next_contacts[contact] = wp.atomic_exch(list_heads, world, column, contact)


@wp.kernel
def _write_contact_points(  # noqa: ANN202
    list_heads: wp.array2d[int],
    next_contacts: wp.array[int],
    wrenches: wp.array[wp.spatial_vector],
    positions: wp.array[wp.vec3],
    frames: wp.array[wp.mat33],
    points: wp.array3d[wp.mat33],
):
    world, column = wp.tid()
    contact = list_heads[world, column]
    while contact >= 0:
        weakest = wp.int32(0)
        for point in range(1, CONTACT_POINT_COUNT):
            if wp.length(points[world, column, point][0]) < wp.length(
                points[world, column, weakest][0]
            ):
                weakest = point
        force = wp.spatial_top(wrenches[contact])
        if wp.length(force) > wp.length(points[world, column, weakest][0]):
            points[world, column, weakest] = wp.matrix_from_rows(
                force, positions[contact], frames[contact][0]
            )
        contact = next_contacts[contact]


@wp.kernel
def _add_actuator_torque(  # noqa: ANN202
    actuator: wp.array2d[float],
    gravcomp: wp.array2d[float],
    gravcomp_mask: wp.array[float],
    weight: float,
    torque: wp.array2d[float],
):
    world, dof = wp.tid()
    torque[world, dof] += weight * (
        actuator[world, dof] + gravcomp_mask[dof] * gravcomp[world, dof]
    )


@wp.kernel
def _subtract_adhesion(  # noqa: ANN202
    outputs: wp.array[int],
    row_addresses: wp.array2d[int],
    row_sizes: wp.array2d[int],
    dofs: wp.array2d[int],
    moments: wp.array2d[float],
    forces: wp.array2d[float],
    weight: float,
    torque: wp.array2d[float],
):
    world, index = wp.tid()
    output = outputs[index]
    start = row_addresses[world, output]
    for entry in range(start, start + row_sizes[world, output]):
        adhesion_torque = weight * moments[world, entry] * forces[world, output]
        wp.atomic_sub(torque, world, dofs[world, entry], adhesion_torque)
