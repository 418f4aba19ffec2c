"""The base of `walk` and `navigate`: a legged robot rewarded for tracking a velocity command."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, override

import mujoco
import numpy as np
import torch
from pydantic import AfterValidator, Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from safe_mujoco.costs.base import make_index
from safe_mujoco.costs.joints import FREE
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.names import Patterns, get_body_names, select_names
from safe_mujoco.mjcf.scenery import add_floor
from safe_mujoco.mjcf.servos import Servos, find_servos
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import compute_exp_reward, rotate_by_inverse_quat
from safe_mujoco.tasks.locomotion.feet import Feet
from safe_mujoco.tasks.locomotion.terrain import SPAWN_RANGE, Terrain
from safe_mujoco.tasks.robot import RobotSettings, find_scalar_joints
from safe_mujoco.tasks.task import Task
from safe_mujoco.tasks.terms import TermNames

RESET_NOISE = 0.1  # rad on each joint position, and m/s or rad/s on each velocity
MIN_COMMAND_NORM = 0.05  # of the command as a vector; up to it, the robot stands
STOPPING_TIME = 0.61  # s for which the gait continues after the command ends, so as not to trip
FROUDE_FREQUENCY = 0.5  # the default gait frequency, times the square root of height / gravity
MIN_STRIDE_STEPS = 2
SWING_HEIGHT_FRACTION = 0.2  # of the trunk's rest height
GAIT_ERROR_FRACTION = 1 / math.pi  # of the swing height: the mean error of feet that never lift
POSTURE_SCALE = 0.3  # rad
DEFAULT_OBSERVATIONS = (
    *("command", "gait_clock", "up", "trunk_spin", "command_clock", "up_clock", "spin_clock"),
    *("joint_offsets", "joint_velocities", "last_action"),
)
DEFAULT_CRITIC_OBSERVATIONS = ("trunk_velocity", "height", "foot_heights")
DEFAULT_REWARD_WEIGHTS = {
    "velocity": 0.4,
    "turn": 0.17,
    "upright": 0.1,
    "gait": 0.3,
    "posture": 0.03,
    "fall": -20.0,  # without this penalty, a policy could fall to save energy
}


class LeggedSettings(RobotSettings):
    """The options that `walk` and `navigate` share."""

    train_defaults: ClassVar = {
        "cpu_worlds": 384,
        "cpu_horizon": 12,
        "updates": 1700,
        "minibatches": 4,
        "observation_history": 2,
        "critic_warmup": 10,
        "critic_hidden": (128, 64),
        "noise": 0.25,
        "gae_lambda": 0.8,
        "ease": 0.7,
        "price_rate": 0.006,
    }
    servo_saturation_error: ClassVar = 0.8
    damping_ratio: ClassVar = 0.5

    action_scale: PositiveFloat = 0.6
    """Offset of a servo's target from the rest pose at an action of 1, in rad."""
    fall_tilt: Annotated[float, Field(gt=0, le=math.pi)] = 0.8
    """Trunk tilt above which the episode terminates with a fall, in rad."""
    fall_height: Annotated[float, Field(ge=0, lt=1)] = 0.4
    """Fraction of the trunk's rest height below which the episode terminates with a fall."""
    # The default terms are values of the settings, so that a run directory stores them.
    observations: TermNames | None = DEFAULT_OBSERVATIONS
    critic_observations: tuple[str, ...] | None = DEFAULT_CRITIC_OBSERVATIONS
    rewards: Annotated[
        Mapping[str, float], AfterValidator(lambda weights: DEFAULT_REWARD_WEIGHTS | weights)
    ] = DEFAULT_REWARD_WEIGHTS
    velocity_scale: PositiveFloat = 0.3
    """Velocity error at which the reward term `velocity` decays to 1/e, in m/s."""
    turn_scale: PositiveFloat = 0.35
    """Yaw rate error at which the reward term `turn` decays to 1/e, in rad/s."""
    tilt_scale: PositiveFloat = 0.2
    """Tilt at which the reward term `upright` decays to 1/e, in rad."""
    ground_height: float | None = None
    """Height of level ground, in m. Default: that of the fixed geom under the trunk."""
    observed_joints: Literal["actuated", "all"] = "actuated"
    """Those of `joint_offsets` and `joint_velocities`; `all` is every joint after the first."""
    feet: Patterns | None = None
    """One geom for each foot. Default: the lowest geom of each limb that reaches the ground."""
    gait_frequency: PositiveFloat | None = None
    """Strides per second. Default: 2.9 at a trunk height of 0.3 m, and less for a taller robot."""
    gait_phases: Mapping[str, Annotated[float, Field(ge=0, lt=1)]] = {}
    """Phase of each foot's swing, in strides, by geom pattern. Default: neighbors alternate."""
    swing_height: PositiveFloat | None = None
    """Height to which a foot is lifted, in m. Default: a fifth of the trunk's rest height."""

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        model = spec.compile()
        joints = _find_leg_joints(model)
        if (servo_count := len(find_servos(model, joints))) < model.nu:
            raise InputError(
                "each actuator of a legged robot must drive one of its hinge or slide joints, but"
                f' only {servo_count} of {model.nu} do; for other actuators, use kind = "python"'
            )
        add_floor(spec, model, model.jnt_bodyid[0])
        self.configure_servos(spec, joints)


class LeggedTask(Task):
    """Rewards tracking `command` with an upright trunk and a periodic gait.

    The reward has no contact, torque or energy terms; cost budgets constrain those.
    """

    metrics: ClassVar = ("velocity_error", "turn_error")
    derived: ClassVar = ("geom_xpos",)
    undelayed_terms: ClassVar = ("command", "gait_clock", "last_action")

    def __init__(
        self,
        physics: Physics,
        generator: torch.Generator,
        settings: LeggedSettings,
        terrain: Terrain | None = None,
    ) -> None:
        super().__init__(physics, generator)
        model, to_tensor = physics.model, physics.qpos.new_tensor
        rest_qpos = settings.compute_rest_qpos(model)
        servos = Servos(model, _find_leg_joints(model))
        feet = Feet(model, rest_qpos, settings.feet)
        if terrain is not None:
            rest_qpos[2] = feet.trunk_height
        self.home, self.pushed_body = to_tensor(rest_qpos), int(model.jnt_bodyid[0])
        self.action_size = len(servos.joint_ids)
        self.command = self.zeros(3)
        """Forward and leftward velocity in m/s, and yaw rate in rad/s, `[world, 3]`."""
        self._legged_settings, self._terrain, self._feet = settings, terrain, feet
        self._rest_ctrl = to_tensor(
            rest_qpos[model.jnt_qposadr[servos.joint_ids]] * servos.control_per_radian
        )
        self._last_action = self.zeros(self.action_size)
        self._gait_end_time = self.zeros(1)
        ground_height = settings.ground_height
        self._ground_height = feet.ground_height if ground_height is None else ground_height
        self._min_height = settings.fall_height * float(rest_qpos[2] - self._ground_height)
        addresses = range(7, model.nq), range(6, model.nv)
        if settings.observed_joints == "actuated":
            addresses = (
                np.sort(each[servos.joint_ids]) for each in (model.jnt_qposadr, model.jnt_dofadr)
            )
        self._qpos_indices, self._dof_indices = (
            make_index(each, lambda values: to_tensor(values).long()) for each in addresses
        )
        self._z_axis = to_tensor([[0.0, 0.0, 1.0]])
        rest_tilt_cosine = rotate_by_inverse_quat(self.home[None, 3:7], self._z_axis)[0, 2]
        if rest_tilt_cosine < math.cos(settings.fall_tilt):
            raise InputError(
                f"the trunk's tilt in the rest pose, {rest_tilt_cosine.clamp(min=-1).acos():.3g}"
                f" rad, exceeds fall_tilt = {settings.fall_tilt:g}; rotate the trunk in the model"
                " so that its z axis points up"
            )

        height = max(feet.trunk_height, 0.01)
        self._gait_frequency = settings.gait_frequency or FROUDE_FREQUENCY * (9.81 / height) ** 0.5
        if self._gait_frequency * physics.control_dt > 1 / MIN_STRIDE_STEPS:
            raise InputError(
                f"gait_frequency = {self._gait_frequency:.3g} leaves fewer than {MIN_STRIDE_STEPS}"
                " control steps in a stride; lower it, or `substeps`"
            )
        self._swing_height = settings.swing_height or SWING_HEIGHT_FRACTION * height
        phases = feet.compute_alternating_phases()
        for pattern, phase in settings.gait_phases.items():
            phases[select_names("foot", [pattern], feet.names)] = phase
        self._foot_phases, self._clock_phases = (
            to_tensor(phases),
            to_tensor([0.0, -0.25]),
        )  # sine and cosine
        self._foot_ids = to_tensor(feet.geom_ids).long()
        self._foot_center_heights, self._foot_offsets = map(
            to_tensor, (feet.center_heights, feet.offsets)
        )

    @override
    def start(self, worlds: Tensor) -> None:
        model = self.physics.model
        qpos = self.home.repeat(self.physics.world_count, 1)
        qpos[:, 7:] += self.uniform(-RESET_NOISE, RESET_NOISE, model.nq - 7)
        if self._terrain is not None:
            qpos[:, :2] = self.uniform(-SPAWN_RANGE, SPAWN_RANGE, 2)
            qpos[:, 2] += self._terrain.get_heights(qpos[:, None, :3] + self._foot_offsets).amax(1)
        self.physics.reset(worlds, qpos, self.uniform(-RESET_NOISE, RESET_NOISE, model.nv))
        assign_masked(self._last_action, worlds, 0.0)
        assign_masked(self._gait_end_time, worlds, 0.0)

    @override
    def controls(self, action: Tensor) -> Tensor:
        targets = self._rest_ctrl + self._legged_settings.action_scale * action
        return pad(targets, (0, self.physics.model.nu - self.action_size))

    @override
    def describe_controls(self) -> dict[str, Any]:
        gait_clock = {
            "frequency": self._gait_frequency,
            "min_command_norm": MIN_COMMAND_NORM,
            "stopping_time": STOPPING_TIME,
        }
        return self.describe_affine_controls() | {
            "gait_clock": gait_clock,
            "feet": self._feet.geom_ids.tolist(),
        }

    @override
    def apply_action(self, action: Tensor) -> None:
        super().apply_action(action)
        self._last_action.copy_(action)
        end_time = self.physics.state["time"][:, None] + STOPPING_TIME
        assign_masked(self._gait_end_time, self._has_command(), end_time)

    @override
    def senses(self) -> dict[str, Tensor]:
        qvel = self.physics.qvel
        return {
            "command": self.command,
            "gait_clock": self._compute_gait_waves(self._clock_phases),
            "up": self.compute_up_vector(),
            "trunk_spin": qvel[:, 3:6],
            "joint_offsets": self._compute_joint_offsets(),
            "joint_velocities": qvel[:, self._dof_indices],
            "last_action": self._last_action,
        }

    @override
    def derive_senses(self, senses: Mapping[str, Tensor]) -> dict[str, Tensor]:
        # Foot placement is linear in these products, which a network is slow to learn.
        clock = senses["gait_clock"][:, None]
        return {
            "command_clock": senses["command"][:, :, None] * clock,
            "up_clock": senses["up"][:, :2, None] * clock,
            "spin_clock": senses["trunk_spin"][:, :2, None] * clock,
        }

    @override
    def get_privileged_senses(self) -> dict[str, Tensor]:
        return {
            "trunk_velocity": self.compute_trunk_velocity(),
            "height": self._compute_heights(self.physics.qpos[:, None, :3]),
            "foot_heights": self.compute_foot_heights(),
        }

    @override
    def get_velocity_command(self) -> Tensor:
        return self.command

    @override
    def get_state(self) -> dict[str, Tensor]:
        return {
            "command": self.command,
            "action": self._last_action,
            "gait_end_time": self._gait_end_time,
        }

    def compute_trunk_velocity(self) -> Tensor:
        """Return the trunk's linear velocity in its own frame, `[world, 3]`, in m/s."""
        return rotate_by_inverse_quat(self.physics.qpos[:, 3:7], self.physics.qvel[:, :3])

    def compute_up_vector(self) -> Tensor:
        """Return the world's z axis in the trunk's frame, `[world, 3]`."""
        return rotate_by_inverse_quat(self.physics.qpos[:, 3:7], self._z_axis)

    def compute_foot_heights(self) -> Tensor:
        """Return the height of each foot's sole above the ground, `[world, foot]`, in m."""
        positions = self.physics.derived["geom_xpos"].index_select(1, self._foot_ids)
        return self._compute_heights(positions) - self._foot_center_heights

    def compute_command_errors(self) -> Tensor:
        """Return the actual velocity less `command`, `[world, 3]`."""
        planar_velocity = self.compute_trunk_velocity()[:, :2]
        return torch.cat([planar_velocity, self.physics.qvel[:, 5:6]], dim=1) - self.command

    def score_tracking(self, command_errors: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Return the reward terms, of which `fall` is a mask, and the metrics; each `[world]`."""
        settings, qpos = self._legged_settings, self.physics.qpos
        velocity_error, turn_error = command_errors[:, :2].norm(dim=1), command_errors[:, 2].abs()
        tilt = self.compute_up_vector()[:, 2].clamp(-1, 1).acos()
        height = self._compute_heights(qpos[:, None, :3])[:, 0]
        swings = self._swing_height * self._compute_gait_waves(self._foot_phases).clamp(min=0)
        gait_error = (self.compute_foot_heights() - swings).abs().mean(1)
        posture_error = self._compute_joint_offsets().abs().mean(1)
        terms = {
            "velocity": compute_exp_reward(velocity_error, settings.velocity_scale),
            "turn": compute_exp_reward(turn_error, settings.turn_scale),
            "upright": compute_exp_reward(tilt, settings.tilt_scale),
            "gait": (1 - gait_error / (GAIT_ERROR_FRACTION * self._swing_height)).clamp(min=-1),
            "posture": compute_exp_reward(posture_error, POSTURE_SCALE),
            "fall": (tilt > settings.fall_tilt) | (height < self._min_height),
        }
        return terms, {"velocity_error": velocity_error, "turn_error": turn_error}

    def _compute_gait_waves(self, phases: Tensor) -> Tensor:
        """Return the sine of the gait's phase less each of `phases`; 0 while the robot stands."""
        time = self.physics.state["time"][:, None]
        is_moving = self._has_command()[:, None] | (time < self._gait_end_time)
        return (2 * torch.pi * (self._gait_frequency * time - phases)).sin() * is_moving

    def _compute_joint_offsets(self) -> Tensor:
        return (self.physics.qpos - self.home)[:, self._qpos_indices]

    def _has_command(self) -> Tensor:
        return self.command.norm(dim=1) > MIN_COMMAND_NORM

    def _compute_heights(self, positions: Tensor) -> Tensor:
        """Return the height above the ground of `positions`, `[world, point, 3]`."""
        ground = (
            self._ground_height if self._terrain is None else self._terrain.get_heights(positions)
        )
        return positions[..., 2] - ground


def _find_leg_joints(model: mujoco.MjModel) -> list[int]:
    """Return the hinge and slide joints in the kinematic tree of the first, free joint."""
    if not model.njnt or model.jnt_type[0] != FREE:
        raise InputError("a legged robot's first joint must be free; add <freejoint/> to its trunk")
    root_ids = model.body_rootid[model.jnt_bodyid]
    joints = [joint for joint in find_scalar_joints(model) if root_ids[joint] == root_ids[0]]
    if not joints:
        raise InputError(
            f"the first free body, {get_body_names(model)[root_ids[0]]!r}, has no hinge or slide"
            " joints; make the robot the first body in the model"
        )
    return joints
