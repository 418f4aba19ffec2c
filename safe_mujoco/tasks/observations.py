"""The observations of a task: the selection of terms, and the actor's noise and delay."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from safe_mujoco.physics.base import assign_masked
from safe_mujoco.tasks.sampling import fill_random
from safe_mujoco.tasks.task import Task
from safe_mujoco.tasks.terms import (
    TermSettings,
    check_term_names,
    compute_user_terms,
    select_user_terms,
)
from safe_mujoco.tasks.validation import check_senses


class ObservationModel:
    """Builds the observations of the actor and of the critic from the terms of `task`.

    The critic reads the actor's terms without noise or delay, and then its own.

    Args:
        task: The source of the terms.
        settings: Their selection, noise and delay.
        generator: The source of the noise.
        is_training: With False, there are no terms for the critic.
    """

    def __init__(
        self, task: Task, settings: TermSettings, generator: torch.Generator, is_training: bool
    ) -> None:
        self._task, self._generator, world_count = task, generator, task.physics.world_count
        senses, privileged_senses = task.senses(), task.get_privileged_senses()
        check_senses("senses", senses, world_count)
        check_senses("get_privileged_senses", privileged_senses, world_count)
        derived_senses = task.derive_senses(senses)
        check_senses("derive_senses", derived_senses, world_count)
        actor_names = tuple(dict.fromkeys(settings.observations or (*senses, *derived_senses)))
        critic_names = settings.critic_observations
        critic_names = tuple(privileged_senses) if critic_names is None else critic_names
        task_names = [*senses, *derived_senses, *privileged_senses]
        for option, names in (("observations", actor_names), ("critic_observations", critic_names)):
            check_term_names(option, names, [*task_names, *select_user_terms(names)])
        self._actor_names = actor_names
        self._critic_names = [
            name for name in critic_names if is_training and name not in actor_names
        ]
        used_names = {*actor_names, *self._critic_names}
        self._needs_privileged = not used_names.isdisjoint(privileged_senses)
        self._user_terms = select_user_terms(used_names.difference(task_names))
        for name, values in compute_user_terms(self._user_terms, task).items():
            check_senses(name, {name: values}, world_count)

        terms = self._compute_terms()
        self.term_sizes = {name: terms[name][0].numel() for name in actor_names}
        """The size of each of the actor's terms, in order."""
        self.actor_size = sum(self.term_sizes.values())
        critic_size = sum(terms[name][0].numel() for name in self._critic_names)
        self.critic_size = self.actor_size + critic_size if critic_size else None
        """None if the critic reads the actor's observation."""

        measured_names = [name for name in actor_names if name not in derived_senses]
        self._has_derived_terms = len(measured_names) < len(actor_names)
        measured_names += senses if self._has_derived_terms else ()
        self._measured_shapes = {name: terms[name].shape for name in measured_names}
        """Of the terms that get the noise and the delay, from which any others are derived."""
        stds = settings.observation_noise
        stds = stds if isinstance(stds, Mapping) else dict.fromkeys(measured_names, stds)
        check_term_names("observation_noise", stds, measured_names, "the actor measures no term")
        self._noise_stds = self._expand_by_term(stds) if any(stds.values()) else None
        self._delay = None
        if settings.observation_delay is not None:
            is_sensed = self._expand_by_term(dict.fromkeys(task.undelayed_terms, 1.0)) == 0
            self._delay = _ObservationDelay(task, settings.observation_delay, is_sensed)

    def compute_observations(
        self, reset_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the actor's and the critic's observation, each `[world, feature]`.

        Call it once after each step, and again with `reset_mask` after resetting those worlds.
        """
        terms, critic = self._compute_terms(), None
        if self.critic_size is not None:
            critic = self._concatenate_terms(terms, (*self._actor_names, *self._critic_names))
        if self._delay is not None or self._noise_stds is not None:
            terms = self._measure_terms(terms, reset_mask)
        return self._concatenate_terms(terms, self._actor_names), critic

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint stores, by their keys."""
        return {} if self._delay is None else self._delay.get_state()

    def _compute_terms(self) -> dict[str, Tensor]:
        terms = self._task.senses()
        terms = terms | self._task.derive_senses(terms)
        terms |= compute_user_terms(self._user_terms, self._task)
        return self._task.get_privileged_senses() | terms if self._needs_privileged else terms

    def _measure_terms(
        self, terms: Mapping[str, Tensor], reset_mask: Tensor | None
    ) -> dict[str, Tensor]:
        """Return the actor's terms, with their delay and noise."""
        shapes = self._measured_shapes
        values = self._concatenate_terms(terms, tuple(shapes))
        if self._delay is not None:
            values = self._delay.delay_observation(values, reset_mask)
        if self._noise_stds is not None:
            noise = fill_random(torch.empty_like(values), Tensor.normal_, self._generator)
            values = values.addcmul(self._noise_stds, noise)
        chunks = values.split([shape[1:].numel() for shape in shapes.values()], dim=1)
        measured = {
            name: each.reshape(shapes[name]) for name, each in zip(shapes, chunks, strict=True)
        }
        return (
            measured | self._task.derive_senses(measured) if self._has_derived_terms else measured
        )

    def _concatenate_terms(self, terms: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
        qpos = self._task.physics.qpos
        output = qpos.new_empty(0, dtype=self._task.observation_dtype)
        return torch.cat([terms[name].reshape(len(qpos), -1) for name in names], dim=1, out=output)

    def _expand_by_term(self, values: Mapping[str, float]) -> Tensor:
        """Return the value of each measured feature; 0 if `values` lacks its term."""
        sizes = [(name, shape[1:].numel()) for name, shape in self._measured_shapes.items()]
        features = [values.get(name, 0.0) for name, size in sizes for _ in range(size)]
        return self._task.physics.qpos.new_tensor(features, dtype=self._task.observation_dtype)


class _ObservationDelay:
    """Delays the features of `feature_mask`, interpolating linearly between control steps."""

    def __init__(self, task: Task, delay_range: tuple[float, float], feature_mask: Tensor) -> None:
        self._task, self._feature_mask = task, feature_mask
        self._step_range = [delay / task.physics.control_dt for delay in delay_range]
        length = math.ceil(self._step_range[1]) + 1
        self._ages = task.physics.qpos.new_tensor(range(length))
        self._buffer = task.zeros(length, len(feature_mask)).to(task.observation_dtype)
        """The latest observations, newest first."""
        self._weights = task.zeros(1, length).to(task.observation_dtype)

    def delay_observation(self, observation: Tensor, reset_mask: Tensor | None) -> Tensor:
        if reset_mask is None:
            self._buffer.copy_(torch.cat([observation[:, None], self._buffer[:, :-1]], dim=1))
        else:
            low, high = self._step_range
            weights = 1 - (self._task.uniform(low, high, 1) - self._ages).abs()
            assign_masked(self._weights, reset_mask, weights.clamp(min=0)[:, None])
            assign_masked(self._buffer, reset_mask, observation[:, None])
        return torch.where(self._feature_mask, (self._weights @ self._buffer)[:, 0], observation)

    def get_state(self) -> dict[str, Tensor]:
        return {"buffer": self._buffer, "weights": self._weights}
