"""The `[eval]` table of a task file."""

from typing import Annotated

from pydantic import Field

from safe_mujoco.utils.options import MAX_EPISODES, Options

Rate = Annotated[float, Field(ge=0, le=1)]


class EvalSettings(Options):
    """The pass criteria and the episode limit of an evaluation."""

    max_failure_rate: Rate = 0.05
    """The maximum fraction of episodes that end early without success (default 0.05)."""
    min_success_rate: Rate = 0.8
    """The minimum fraction of successful episodes, if the task reports success (default 0.8)."""
    max_episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] = 12_800
    """The maximum number of episodes when `episodes` is not set (default 12,800)."""
