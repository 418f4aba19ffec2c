"""Safety costs, which map `Readings` to a measurement per element and a cost per control step."""

from safe_mujoco.costs.action_rate import ActionRate
from safe_mujoco.costs.base import BoundCost, Cost
from safe_mujoco.costs.body_motion import KeepOut, Speed
from safe_mujoco.costs.collision import Collision
from safe_mujoco.costs.cost_set import CostSet
from safe_mujoco.costs.custom import Custom
from safe_mujoco.costs.energy import Energy, Power
from safe_mujoco.costs.foot_slip import FootSlip
from safe_mujoco.costs.joint_motion import JointAcceleration, JointRange, JointVelocity
from safe_mujoco.costs.kinds import KINDS, dump_cost, parse_cost, resolve_cost_class
from safe_mujoco.costs.readings import Readings
from safe_mujoco.costs.reported import Reported
from safe_mujoco.costs.thermal import MotorTemperature, RmsTorque
from safe_mujoco.costs.torque import JointTorque

__all__ = [
    "KINDS",
    "ActionRate",
    "BoundCost",
    "Collision",
    "Cost",
    "CostSet",
    "Custom",
    "Energy",
    "FootSlip",
    "JointAcceleration",
    "JointRange",
    "JointTorque",
    "JointVelocity",
    "KeepOut",
    "MotorTemperature",
    "Power",
    "Readings",
    "Reported",
    "RmsTorque",
    "Speed",
    "dump_cost",
    "parse_cost",
    "resolve_cost_class",
]
