"""The options that select a task's observation and reward terms, and users' own terms."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from safe_mujoco.errors import InputError, format_suggestions
from safe_mujoco.tasks.randomization import DelayRange, RandomizationSettings
from safe_mujoco.utils.user_code import LazyCode

if TYPE_CHECKING:
    from safe_mujoco.tasks.task import Task

TermNames = Annotated[tuple[str, ...], Field(min_length=1)]


class TermSettings(RandomizationSettings):
    """The options on terms. A name `"module:function"` is a user's function of the `Task`."""

    observations: TermNames | None = None
    """The terms that the actor reads, in order. Default: those of `Task.senses`."""
    critic_observations: tuple[str, ...] | None = None
    """The terms that the critic reads in addition. Default: the remaining privileged ones."""
    observation_noise: NonNegativeFloat | Mapping[str, NonNegativeFloat] = 0.0
    """Standard deviation of the actor's noise, by term or for all, in each term's unit."""
    observation_delay: DelayRange | None = None
    """Range of the age of the actor's measurements, in s."""
    rewards: Mapping[str, float] = {}
    """The weight of each reward term. A term of the task that is not named keeps its default."""

    def list_user_terms(self) -> list[str]:
        """Return the names of the terms that are a user's Python code."""
        names = (*(self.observations or ()), *(self.critic_observations or ()), *self.rewards)
        return [*select_user_terms(names)]


def select_user_terms(names: Iterable[str]) -> dict[str, LazyCode]:
    """Return the function of each of `names` that has the form `"module:function"`."""
    return {name: LazyCode(name) for name in names if re.fullmatch(r"[\w.]+:[\w.]+", name)}


def compute_user_terms(functions: Mapping[str, LazyCode], task: "Task") -> dict[str, Tensor]:
    """Return the result of each of `functions` on `task`."""
    return {name: function(task) for name, function in functions.items()}


def check_user_terms_finite(names: Iterable[str], task: "Task") -> None:
    """Raise `InputError` if a user's term is not finite in the current state of `task`."""
    for name, values in compute_user_terms(select_user_terms(names), task).items():
        if not values.isfinite().all():
            raise InputError(f"[task] the term {name!r} is NaN or infinite after a reset; fix it")


def check_term_names(
    option: str, names: Iterable[str], known_names: Collection[str], reason: str = "unknown term"
) -> None:
    """Raise `InputError` if one of `names`, the value of `option`, is not in `known_names`."""
    for name in names:
        if name not in known_names:
            raise InputError(
                f"[task] {option}: {reason} {name!r}; {format_suggestions(name, known_names)}"
            )
