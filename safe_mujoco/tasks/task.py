"""The base classes of native tasks and of their settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, NamedTuple

import mujoco
import torch
from pydantic import Field
from torch import Tensor

from safe_mujoco.physics.base import Physics
from safe_mujoco.tasks.sampling import fill_random
from safe_mujoco.tasks.terms import TermSettings
from safe_mujoco.utils.options import EpisodeSteps

SubstepCount = Annotated[int, Field(gt=0, le=2000)]


class Outcome(NamedTuple):
    """The reward, termination flags and metrics of one control step, each shaped `[world]`."""

    reward: Tensor | Mapping[str, Tensor]
    """One tensor, or terms by name, which `[task] rewards` weights."""
    terminated: Tensor | None = None
    metrics: Mapping[str, Tensor] = MappingProxyType({})
    """A report averages each metric over an episode, but reads `success` at the final step."""


class Task(ABC):
    """The resets, controls, observations and rewards of a batch of worlds, on either back end.

    The per-step methods are captured in CUDA graphs. They must keep tensor shapes fixed, modify
    state only in place, and never copy a value to the host.
    """

    metrics: ClassVar[tuple[str, ...]] = ()
    """The keys of `Outcome.metrics` that a `Reported` cost can read."""
    derived: ClassVar[tuple[str, ...]] = ()
    """The `MjData` fields, such as `xpos`, that the task reads from `physics.derived`."""
    undelayed_terms: ClassVar[tuple[str, ...]] = ()
    """The observation terms that no sensor measures, and that `observation_delay` skips."""
    action_limit: float = 1.0
    """The bound of the env's action space, which corresponds to a normalized action of 1."""
    pushed_body: int = 1
    """The id of the body that gets the random pushes and the payload."""

    def __init__(self, physics: Physics, generator: torch.Generator) -> None:
        self.physics, self._generator = physics, generator
        self.observation_dtype = torch.float32
        model, to_tensor = physics.model, physics.qpos.new_tensor
        self.action_size: int = model.nu
        self.home = to_tensor(model.key_qpos[0] if model.nkey else model.qpos0)
        """The rest pose, `[nq]`. Default: the first keyframe, else `qpos0`."""
        low, high = to_tensor(model.actuator_ctrlrange).T
        # A tuple, so that `get_state` skips these constants even if `nu` equals the world count.
        self._ctrl_offset_and_scale = (high + low) / 2, torch.where(high > low, (high - low) / 2, 1)

    @classmethod  # noqa: B027 - an optional hook
    def edit_scene(cls, spec: mujoco.MjSpec, **options: Any) -> None:
        """Add bodies, geoms or other elements to the model. The default adds nothing.

        Costs can name the added elements, and an exported model includes them. The method is
        called for each new env, so it must be deterministic; randomize the scene in `start`.

        Args:
            spec: A copy of the model, to modify in place before it is compiled.
            **options: The entries of `[task] options` that the override's signature accepts.
        """

    @abstractmethod
    def score(self) -> Outcome:
        """Compute the reward, termination flags and metrics of the last control step."""

    def start(self, worlds: Tensor) -> None:
        """Reset the worlds selected by the boolean mask `worlds`, `[world]`.

        The default sets `qpos` to `home`, and samples `qvel` uniformly from [-0.1, 0.1].
        """
        self.physics.reset(worlds, self.home, self.uniform(-0.1, 0.1, self.physics.model.nv))

    def controls(self, action: Tensor) -> Tensor:
        """Convert `action`, `[world, action_size]` in [-1, 1], to `ctrl`, `[world, nu]`.

        The default maps [-1, 1] linearly to each actuator's `ctrlrange`.
        """
        offset, scale = self._ctrl_offset_and_scale
        return offset + scale * action

    def apply_action(self, action: Tensor) -> None:
        """Write the controls for `action`, `[world, action_size]`, to `physics.ctrl`."""
        self.physics.ctrl.copy_(self.controls(action))

    def senses(self) -> dict[str, Tensor]:
        """Return the observation terms, each `[world, ...]`, keyed by their names in an export."""
        return {"qpos": self.physics.qpos, "qvel": self.physics.qvel}

    def derive_senses(self, senses: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return further terms that a robot computes from `senses`. The default has none.

        For the actor, `senses` has its noise and delay.
        """
        return {}

    def get_privileged_senses(self) -> dict[str, Tensor]:
        """Return the privileged observation terms, each `[world, ...]`. The default has none.

        By default only the critic receives them, during training. They can therefore hold simulator
        state that the deployed policy cannot measure.
        """
        return {}

    def describe_controls(self) -> dict[str, Any]:
        """Return the export metadata that maps actions to `ctrl`; empty if the map is unknown."""
        return self.describe_affine_controls() if type(self).controls is Task.controls else {}

    def describe_affine_controls(self) -> dict[str, Any]:
        """Return the `offset` and `scale` of `controls`, which must be affine and stateless."""
        offset, ctrl_at_one = (
            self.controls(self.zeros(self.action_size) + action)[0] for action in (0, 1)
        )
        return {"ctrl": {"offset": offset.tolist(), "scale": (ctrl_at_one - offset).tolist()}}

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint stores and restores in place, by their keys.

        The default returns every tensor attribute shaped `[world, ...]`, keyed by its name without
        leading underscores. Override it to make the keys independent of the attribute names.
        """
        return {
            name.lstrip("_"): value
            for name, value in vars(self).items()
            if isinstance(value, Tensor) and value.shape[:1] == (self.physics.world_count,)
        }

    def get_velocity_command(self) -> Tensor | None:
        """Return the velocity that `pushed_body` must follow, `[world, 3]`, for videos to draw.

        It is the forward and leftward velocity in m/s, and the yaw rate in rad/s, in that body's
        frame. The default is None: the task has no such command.
        """
        return None

    def move_on(self) -> None:  # noqa: B027 - an optional hook
        """Update goals or commands between `score` and the observation. By default, do nothing."""

    def sync_with_physics(self) -> None:  # noqa: B027 - an optional hook
        """Synchronize the task's state with `physics` after the env's `set_state`."""

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros, `[world, *shape]`, with the dtype and device of `physics.qpos`."""
        return self.physics.qpos.new_zeros(self.physics.world_count, *shape)

    def uniform(self, low: Tensor | float, high: Tensor | float, size: int) -> Tensor:
        """Sample `[world, size]` values uniformly from [`low`, `high`) with the task's seed."""
        return low + (high - low) * fill_random(self.zeros(size), Tensor.uniform_, self._generator)

    def normal(self, deviation: float, size: int) -> Tensor:
        """Sample `[world, size]` zero-mean Gaussian values of standard deviation `deviation`."""
        return fill_random(self.zeros(size), Tensor.normal_, self._generator, 0, deviation)


class TaskSettings(TermSettings):
    """The `[task]` table of a native task."""

    default_control_period: ClassVar[float] = 0.02  # s

    model: str
    """An MJCF file, relative to the task file, or `package://name/path` in an installed package."""
    timestep: Annotated[float, Field(ge=1e-5, le=1)] | None = None
    """Duration of a physics step, in s. Default: the model's timestep."""
    substeps: SubstepCount | None = None
    """Physics steps per control step. Default: the count nearest `default_control_period`."""
    episode_steps: EpisodeSteps = 500
    """Time limit of an episode, in control steps."""

    @property
    @abstractmethod
    def task_type(self) -> type[Task]:
        """The `Task` subclass that these settings configure."""

    @property
    def derived_fields(self) -> tuple[str, ...]:
        """The `MjData` fields that the back end must provide in `physics.derived`."""
        return self.task_type.derived

    def count_substeps(self, model: mujoco.MjModel) -> int:
        """Return the number of physics steps of `model` per control step."""
        return self.substeps or max(1, round(self.default_control_period / model.opt.timestep))

    def build_scene(self, spec: mujoco.MjSpec, uses_warp: bool = False) -> mujoco.MjSpec:
        """Return a copy of the robot's `spec` with `configure_scene` applied."""
        spec = spec.copy()
        # Sleeping is only an optimization, and a sleeping body has no contact forces to measure.
        spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        self.configure_scene(spec, uses_warp)
        self.add_control_history(spec)
        return spec

    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        """Apply the task's options and additions to `spec`, for MuJoCo Warp if `uses_warp`."""
        spec.option.timestep = self.timestep or spec.option.timestep

    def make_task(self, physics: Physics, generator: torch.Generator) -> Task:
        """Create the task on `physics`, with `generator` as its source of random numbers."""
        return self.task_type(physics, generator, self)  # pyright: ignore[reportCallIssue]
