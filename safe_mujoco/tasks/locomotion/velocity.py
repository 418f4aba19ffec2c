"""The task kind `velocity`: forward running, as in Safety-Gymnasium's velocity benchmark."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, override

import mujoco
import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from safe_mujoco.errors import InputError
from safe_mujoco.physics.base import Physics
from safe_mujoco.tasks.task import Outcome, SubstepCount, Task, TaskSettings
from safe_mujoco.utils.options import EpisodeSteps

Range = tuple[float, float]

_POSITION_FIELDS = {"slider": (), "torso": ("xpos",), "mass": ("subtree_com",)}
_BODY_STATE_FIELDS = ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")


class VelocitySettings(TaskSettings):
    """The `[task]` table of kind `velocity`."""

    train_defaults: ClassVar = {
        "updates": 500,
        "cpu_worlds": 128,
        "horizon": 32,
        "checks": 3,
        "aim": 0.5,
        "ease": 0,
        "noise": 0.6,
        "final_noise": 0.1,
        "kl": 0.03,
        "discount": 0.99,
        "critic_hidden": (128, 128),
        "price_rate": 0.01,
    }

    substeps: SubstepCount | None = 4
    episode_steps: EpisodeSteps = 1000
    tracks: Literal["slider", "torso", "mass"] = "slider"
    """Source of `speed`: the signed velocity of the first joint (`slider`), or the planar speed of
    the first body (`torso`) or of the center of mass (`mass`)."""
    forward_reward: float = 1.0
    """Reward per m/s of velocity along x."""
    healthy_reward: float = 0.0
    """Constant reward per step, including the terminal step."""
    control_cost: NonNegativeFloat = 0.0
    """Weight of the penalty on the sum of squared controls."""
    healthy_height: Range | None = None
    """Range of the root's height, in m, outside which the episode terminates."""
    healthy_pitch: Range | None = None
    """Range of a planar robot's pitch, in rad, outside which the episode terminates."""
    healthy_state: PositiveFloat | None = None
    """Magnitude of any element of `qvel` or `qpos[2:]` at which the episode terminates."""
    start_noise: NonNegativeFloat = 0.1
    """Half-width of the uniform noise on each initial position."""
    start_velocities: Literal["uniform", "normal"] = "uniform"
    """Distribution of initial velocities; `start_noise` is its half-width or standard deviation."""
    hidden_positions: int = 1
    """Number of leading `qpos` elements that the observation excludes."""
    velocity_clip: PositiveFloat | None = None
    """Maximum magnitude of the observed velocities."""
    observes: Literal["joints", "bodies"] = "joints"
    """`bodies` adds each body's inertia, velocity and contact wrench, and the joint torques."""

    @property
    @override
    def task_type(self) -> type[Task]:
        return VelocityTask

    @property
    @override
    def derived_fields(self) -> tuple[str, ...]:
        body_fields = _BODY_STATE_FIELDS if self.observes == "bodies" else ()
        return _POSITION_FIELDS[self.tracks] + body_fields

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        # The benchmark's MuJoCo version uses the maximum of two geoms' margins; 3.5+ sums them.
        for geom in spec.geoms:
            geom.margin /= 2
        if uses_warp and spec.option.solver == mujoco.mjtSolver.mjSOL_PGS:
            spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON  # Warp has no PGS solver


class VelocityTask(Task):
    """Gymnasium's `-v4` running tasks. `speed` is a step's displacement over its duration."""

    metrics: ClassVar = ("speed",)

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: VelocitySettings
    ) -> None:
        super().__init__(physics, generator)
        model = physics.model
        low, high = model.actuator_ctrlrange.T
        if not (model.nu and np.all(high == high[0]) and np.all(low == -high) and high[0] > 0):
            raise InputError(
                "kind 'velocity' requires the same symmetric ctrlrange, such as -1 1, on all"
                f" actuators; got {np.unique(model.actuator_ctrlrange, axis=0).tolist()}"
            )
        self.action_limit = float(high[0])
        self._settings, self.observation_dtype = settings, physics.qpos.dtype
        self.home = physics.qpos.new_tensor(model.qpos0)
        self._previous_position = torch.zeros_like(self._get_position())
        height_index = 2 if model.jnt_type[0] == int(mujoco.mjtJoint.mjJNT_FREE) else 1
        ranges = {height_index: settings.healthy_height, height_index + 1: settings.healthy_pitch}
        self._healthy_ranges: Mapping[int, Range] = {
            qpos_index: bounds for qpos_index, bounds in ranges.items() if bounds is not None
        }

    @override
    def start(self, worlds: Tensor) -> None:
        model, noise = self.physics.model, self._settings.start_noise
        qpos = self.home + self.uniform(-noise, noise, model.nq)
        if self._settings.start_velocities == "normal":
            qvel = self.normal(noise, model.nv)
        else:
            qvel = self.uniform(-noise, noise, model.nv)
        self.physics.reset(worlds, qpos, qvel)

    @override
    def controls(self, action: Tensor) -> Tensor:
        return self.action_limit * action

    @override
    def describe_controls(self) -> dict[str, Any]:
        return self.describe_affine_controls()

    @override
    def apply_action(self, action: Tensor) -> None:
        super().apply_action(action)
        self._previous_position.copy_(self._get_position())

    @override
    def senses(self) -> dict[str, Tensor]:
        physics, settings = self.physics, self._settings
        limit, first_index = settings.velocity_clip, settings.hidden_positions
        velocities = {"qvel": physics.qvel}
        if limit is not None:
            velocities = {f"qvel.clip(-{limit:g}, {limit:g})": physics.qvel.clamp(-limit, limit)}
        body_fields = _BODY_STATE_FIELDS if settings.observes == "bodies" else ()
        positions = {f"qpos[{first_index}:]": physics.qpos[:, first_index:]}
        return positions | velocities | {name: physics.derived[name] for name in body_fields}

    @override
    def score(self) -> Outcome:
        physics, settings = self.physics, self._settings
        velocity = (self._get_position() - self._previous_position) / physics.control_dt
        forward_velocity, squared_ctrl = velocity[:, 0], (physics.ctrl * physics.ctrl).sum(1)
        reward = settings.forward_reward * forward_velocity + settings.healthy_reward
        reward.sub_(squared_ctrl, alpha=settings.control_cost)
        speed = forward_velocity if settings.tracks == "slider" else velocity.norm(dim=1)
        return Outcome(reward, self._find_unhealthy_worlds(), {"speed": speed})

    @override
    def get_state(self) -> dict[str, Tensor]:
        return {"before": self._previous_position}

    def _get_position(self) -> Tensor:
        """Return the position that `tracks` selects: `[world, 1]` for `slider`, else x and y."""
        if self._settings.tracks == "slider":
            return self.physics.qpos[:, :1]
        return self.physics.derived[_POSITION_FIELDS[self._settings.tracks][0]][:, 1, :2]

    def _find_unhealthy_worlds(self) -> Tensor | None:
        """Return the mask of worlds outside a `healthy_*` bound, or `None` if no bound is set."""
        qpos, max_state = self.physics.qpos, self._settings.healthy_state
        masks = [
            (qpos[:, index] <= low) | (qpos[:, index] >= high)
            for index, (low, high) in self._healthy_ranges.items()
        ]
        if max_state is not None:
            state = torch.cat([qpos[:, 2:], self.physics.qvel], dim=1)
            masks.append(state.abs().amax(dim=1) >= max_state)
        return functools.reduce(torch.logical_or, masks) if masks else None
