"""The cost of changing actuator commands too fast."""

from collections.abc import Mapping
from dataclasses import replace
from typing import override

import mujoco

from safe_mujoco.costs.array_operations import compute_max, repeat_for_substeps
from safe_mujoco.costs.base import Binding, BoundCost
from safe_mujoco.costs.joints import JOINT_TRANSMISSIONS
from safe_mujoco.costs.limits import LimitCost, PerJoint, resolve_element_values
from safe_mujoco.costs.readings import Array, Readings
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.actuators import get_actuator_count, get_control_addresses
from safe_mujoco.mjcf.names import Patterns, get_joint_names, get_link_geoms, select_names


class ActionRate(LimitCost):
    """Costs 1 for a control step whose `ctrl` differs too much from that of the previous step.

    The measurement is the absolute change divided by the previous step's duration. It is 0 in the
    first step of an episode. If `ctrl` varies within a step, the change is its largest distance
    from the previous step's final value.
    """

    limit: PerJoint
    """The limit in units of `ctrl` per second: one value, or one for each actuator pattern."""
    actuators: Patterns | None = None
    """The actuators to measure. By default, the keys of `limit`, or else all of them."""

    @override
    def bind_to_model(self, binding: Binding) -> BoundCost:
        model = binding.model
        names, joint_ids = _describe_actuators(model)
        patterns = self.actuators or (self.limit if isinstance(self.limit, Mapping) else None)
        actuator_ids = select_names("actuator", patterns or ["*"], names) if names else []
        limits = resolve_element_values(
            self.limit if names else {}, [names[index] for index in actuator_ids], "actuator"
        )
        input_counts = getattr(model, "actuator_ctrlnum", [1] * len(names))
        inputs = [
            (index, offset) for index in actuator_ids for offset in range(input_counts[index])
        ]
        if not inputs:
            raise InputError(
                f"no actuator that matches {list(patterns or '*')} has a `ctrl` input, so the cost"
                " is always 0; use JointAcceleration instead"
            )
        addresses = get_control_addresses(model)
        columns = binding.make_index([addresses[index] + offset for index, offset in inputs])
        binding.fields.add("ctrl")

        def compute_rate(readings: Readings) -> Array:
            ctrl = readings.ctrl[..., columns]
            if not (substep_count := ctrl.shape[-2]):
                return ctrl
            previous_ctrl, duration = readings.state[..., 0, :], readings.state[..., 1, :]
            change = compute_max(abs(ctrl - previous_ctrl[..., None, :]).swapaxes(-1, -2))
            rate = change * (duration > 0) / (duration + (duration == 0))
            previous_ctrl[...] = ctrl[..., -1, :]
            duration[...] = substep_count * readings.dt
            return repeat_for_substeps(rate, substep_count)

        elements = [
            names[index] if input_counts[index] == 1 else f"{names[index]}[{offset}]"
            for index, offset in inputs
        ]
        geoms = [
            get_link_geoms(model, model.jnt_bodyid[joint_ids[index]]) if index in joint_ids else []
            for index, _ in inputs
        ]
        input_limits = limits[[actuator_ids.index(index) for index, _ in inputs]]
        bound_cost = self.build_bound_cost(
            binding, elements, geoms, compute_rate, "ctrl/s", input_limits
        )
        return replace(bound_cost, state_size=2)


def _describe_actuators(model: mujoco.MjModel) -> tuple[list[str], dict[int, int]]:
    """Return each actuator's name, and the joint id of each that has a joint transmission.

    An unnamed actuator has the name of its joint if that is unused, or one such as `actuator3`.
    """
    actuator_ids, joint_names = range(get_actuator_count(model)), get_joint_names(model)
    joint_ids = {
        index: int(model.actuator_trnid[index, 0])
        for index in actuator_ids
        if model.actuator_trntype[index] in JOINT_TRANSMISSIONS
    }
    object_type = mujoco.mjtObj.mjOBJ_ACTUATOR
    names = [mujoco.mj_id2name(model, object_type, index) or "" for index in actuator_ids]
    for index, joint_id in joint_ids.items():
        if not names[index] and joint_names[joint_id] not in names:
            names[index] = joint_names[joint_id]
    return [name or f"actuator{index}" for index, name in enumerate(names)], joint_ids
