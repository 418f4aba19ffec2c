"""Serialization of costs to and from task-file tables, whose `kind` key names the class."""

from collections.abc import Mapping
from typing import Any

from safe_mujoco.costs.action_rate import ActionRate
from safe_mujoco.costs.base import Cost
from safe_mujoco.costs.body_motion import KeepOut, Speed
from safe_mujoco.costs.collision import Collision
from safe_mujoco.costs.custom import Custom
from safe_mujoco.costs.energy import Energy, Power
from safe_mujoco.costs.foot_slip import FootSlip
from safe_mujoco.costs.joint_motion import JointAcceleration, JointRange, JointVelocity
from safe_mujoco.costs.reported import Reported
from safe_mujoco.costs.thermal import MotorTemperature, RmsTorque
from safe_mujoco.costs.torque import JointTorque
from safe_mujoco.errors import InputError, format_suggestions
from safe_mujoco.utils.user_code import LazyCode, get_code_name, resolve_code

KINDS: dict[str, type[Cost]] = {
    "collision": Collision,
    "joint_torque": JointTorque,
    "rms_torque": RmsTorque,
    "motor_temperature": MotorTemperature,
    "energy": Energy,
    "power": Power,
    "joint_velocity": JointVelocity,
    "joint_acceleration": JointAcceleration,
    "joint_range": JointRange,
    "action_rate": ActionRate,
    "foot_slip": FootSlip,
    "speed": Speed,
    "keep_out": KeepOut,
    "custom": Custom,
    "reported": Reported,
}
"""The built-in cost classes, by their `kind` in a task file."""


def resolve_cost_class(kind: str) -> type[Cost]:
    """Return the class for `kind`, which is a key of `KINDS` or `"module:Class"`.

    The second form imports `module`, so the caller must trust the source of `kind`.

    Raises:
        InputError: If `kind` is unknown, cannot be imported, or is not a subclass of `Cost`.
    """
    if kind in KINDS:
        return KINDS[kind]
    if ":" not in kind:
        raise InputError(
            f"unknown kind {kind!r}; {format_suggestions(kind, KINDS)};"
            ' for a subclass of sm.Cost, use "module:Class"'
        )
    cost_class = resolve_code(LazyCode(kind))
    if not (isinstance(cost_class, type) and issubclass(cost_class, Cost)):
        raise InputError(
            f"kind={kind!r} is not a subclass of sm.Cost; for a function of the readings,"
            f' use kind = "custom" and function = "{kind}"'
        )
    return cost_class


def dump_cost(cost: Cost) -> dict[str, Any]:
    """Return `cost` as a task-file table of JSON values.

    The `kind` of a class that is not in `KINDS` is `"module:Class"`.
    """
    cost_class = type(cost)
    if "kind" in cost_class.model_fields:
        raise InputError(
            f"{cost_class.__name__} declares the field `kind`, which task files reserve for the"
            " class name; rename the field"
        )
    built_in_kinds = (kind for kind, built_in in KINDS.items() if built_in is cost_class)
    return {"kind": next(built_in_kinds, get_code_name(cost_class)), **cost.model_dump(mode="json")}


def parse_cost(table: Mapping[str, Any]) -> Cost:
    """Return the cost that `table` describes; this is the inverse of `dump_cost`."""
    options = {key: value for key, value in table.items() if key != "kind"}
    return resolve_cost_class(table["kind"])(**options)
