"""The options of the `[train]` table that all algorithms share."""

import math
import os
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from safe_mujoco.algorithms.settings import Count, Fraction
from safe_mujoco.costs.budget import Budget
from safe_mujoco.errors import InputError
from safe_mujoco.utils.options import MAX_EPISODES, Options
from safe_mujoco.utils.user_code import Code

GPU_WORLD_COUNT = 4096
CHECK_EPISODES = 100
CHANCE_EVENTS = 15  # episodes with a cost, at its chance budget; a third of that chance then passes

LayerSizes = Annotated[tuple[Annotated[int, Field(gt=0, le=4096)], ...], Field(max_length=16)]
WorldCount = Annotated[int, Field(gt=0, le=2**18)]
PathString = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]


def count_default_episodes(chances: Iterable[float | None]) -> int:
    """Return 100 episodes, or more for a budget on a small chance."""
    return max([CHECK_EPISODES, *(math.ceil(CHANCE_EVENTS / each) for each in chances if each)])


class TrainSettings(Options):
    """The options that the runner reads."""

    agent: str = "rcpo"
    """The algorithm: rcpo, cpo, ppo (which ignores the budgets), or module:Class."""
    steps: Annotated[int, Field(gt=0, le=10**13)] | None = None
    """Control steps to train for, over all worlds. By default, enough for `updates` updates."""
    updates: Annotated[int, Field(gt=0, le=10**8)] = 300
    """Updates to train for: 300, or 500 for CPO."""
    worlds: WorldCount | None = None
    """Number of parallel worlds. By default `cpu_worlds`, and up to 4,096 on a GPU."""
    cpu_worlds: WorldCount = 512
    """The default of `worlds` on a CPU."""
    horizon: Count = 24
    """Rollout length: the steps of each world between updates."""
    cpu_horizon: Count | None = None
    """Replaces `horizon` while `cpu_worlds` is used; a CPU is faster with short, wide rollouts."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seed of the initial weights, the exploration noise and the episodes."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N, or warp-cpu (MuJoCo Warp without a GPU, for debugging)."""
    init_from: PathString | None = None
    """Start from the policy of this run directory, or of this built-in task."""
    critic_warmup: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Rollouts that fit only the critic before the first update: 0, or 30 with `init_from`."""
    noise: PositiveFloat = 0.3
    """Initial standard deviation of the exploration noise. Actions span -1 to 1."""
    final_noise: PositiveFloat = 0.05
    """Final standard deviation; small, so that training is close to the deterministic policy."""
    network: Code | None = None
    """The actor's torch module, as module:Class. By default, an MLP with ELU activations."""
    hidden: LayerSizes = (64, 64)
    """Widths of the actor's hidden layers."""
    critic_hidden: LayerSizes = (64, 64)
    """Widths of the critic's hidden layers."""
    observation_history: Annotated[int, Field(gt=0, le=100)] = 1
    """Number of consecutive observations that the actor reads."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.97
    """Discount factor of the critic. It does not change what a budget means."""
    gae_lambda: Fraction = 0.9
    """Lambda of generalized advantage estimation."""
    epochs: Count = 4
    """Passes of gradient descent over each rollout."""
    minibatches: Count = 6
    """Gradient steps in one pass."""
    critic_learning_rate: PositiveFloat = 3e-3
    """Initial learning rate of the critic."""
    episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] | None = None
    """Exactly this many episodes in the verdict and each check. By default, until decided."""
    check_episodes: Annotated[int, Field(ge=2, le=MAX_EPISODES)] | None = None
    """Without `episodes`, the episodes of each check: 100, or more for a small chance."""
    checks: Annotated[int, Field(ge=0, le=12)] = 6
    """Maximum number of evaluations during training, which select the policy that is kept."""
    checkpoint_seconds: NonNegativeFloat = 15
    """Time between checkpoints; with 0, one follows every update."""

    def count_check_episodes(self, budgets: Iterable[Budget]) -> int:
        """Return the number of episodes in each check during training."""
        default = count_default_episodes(budget.chance for budget in budgets)
        return max(2, self.episodes or self.check_episodes or default)

    def resolve_sizes(self, is_gpu: bool, rank_count: int = 1) -> Self:
        """Return a copy in which `worlds`, `horizon`, `updates` and `steps` are set and agree."""
        worlds = self.worlds or (GPU_WORLD_COUNT * rank_count if is_gpu else self.cpu_worlds)
        cpu_horizon = self.cpu_horizon or self.horizon
        horizon = self.horizon if self.worlds or is_gpu else cpu_horizon
        if self.steps is not None and not self.worlds:
            # With `steps` fixed, rollouts larger than a CPU's would leave too few updates.
            sample_count = max(self.cpu_worlds * cpu_horizon, self.steps // self.updates, horizon)
            worlds = min(worlds, sample_count // horizon)
        if self.worlds and worlds % rank_count:
            raise InputError(
                f"[train] worlds = {worlds}: give a multiple of the {rank_count} ranks"
            )
        worlds += -worlds % rank_count
        updates = self.updates if self.steps is None else self.steps // (worlds * horizon) or 1
        steps = updates * worlds * horizon
        sizes = {"worlds": worlds, "horizon": horizon, "updates": updates, "steps": steps}
        return self.model_copy(update=sizes)
