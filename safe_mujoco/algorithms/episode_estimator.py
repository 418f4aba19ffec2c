"""Expected episode totals, from rollouts that are shorter than an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from safe_mujoco.algorithms.storage import RolloutStorage
from safe_mujoco.utils import distributed

CHANCE_EVENTS = 4  # a chance is averaged over enough episodes for this many events at its budget
TERMINATION_WINDOW = 3  # rollouts; one has too few terminations


@dataclass(frozen=True)
class EpisodeEstimate:
    """The expected totals of one episode of the current stochastic policy."""

    reward: float
    costs: np.ndarray
    """In the order of `ConstraintSignals.constraints`."""
    length: float
    """In control steps."""
    failed_step_count: int
    """The steps of this rollout in which the physics failed."""


class EpisodeEstimator:
    """Estimates each total as its mean per step times the mean episode length.

    Truncations arrive in bursts once a policy stops falling, so they are not counted. The length
    comes from terminations alone: all other steps belong to episodes of full length.
    """

    def __init__(self, storage: RolloutStorage) -> None:
        self._storage = storage
        self.episode_ages = torch.zeros_like(storage.rewards[0], dtype=torch.long)
        """The steps that each world's episode has had."""
        self._is_initialized = np.zeros((), bool)
        self._termination_means = np.zeros(2)  # per step: terminations, and their episodes' lengths
        self._costs = np.zeros(len(storage.signals.constraints))

    def estimate_episode(self, time_limit: int) -> EpisodeEstimate:
        """Return the estimate after the latest rollout, given the `time_limit` in control steps."""
        storage = self._storage
        terminated_ages = self._advance_ages() * storage.terminated
        columns = torch.stack(
            [storage.terminated, terminated_ages, storage.rewards, storage.failed], -1
        )
        weighted_costs = storage.signals.weights * storage.signals.values
        sums = torch.cat([columns, weighted_costs], -1).sum((0, 1), dtype=torch.float64)
        means = distributed.all_reduce_mean(sums).cpu().numpy() / storage.sample_count
        sample_count = storage.sample_count * distributed.get_world_size()

        previous = self._termination_means if self._is_initialized else means[:2]
        self._termination_means = previous + (means[:2] - previous) / TERMINATION_WINDOW
        termination_rate, terminated_fraction = self._termination_means.tolist()
        if terminated_fraction >= 1:
            length = terminated_fraction / termination_rate
        else:
            length = 1 / (termination_rate + (1 - terminated_fraction) / time_limit)
        costs = self._smooth_chances(means[4:] * length, sample_count / length)
        self._is_initialized[...] = True
        return EpisodeEstimate(
            float(means[2]) * length, costs, length, round(means[3] * sample_count)
        )

    def get_state(self) -> dict[str, Any]:
        """Return the moving averages that a checkpoint stores, by their keys."""
        return {
            "is_initialized": self._is_initialized,
            "termination_means": self._termination_means,
            "costs": self._costs,
        }

    def _smooth_chances(self, costs: np.ndarray, episode_count: float) -> np.ndarray:
        """Average each chance over rollouts; `episode_count` episodes cannot show a small one."""
        signals = self._storage.signals
        budgets = np.array([each.budget or 0 for each in signals.constraints])
        event_counts = np.where(signals.is_chance, episode_count * budgets, np.inf)
        previous = self._costs if self._is_initialized else costs
        decays = 1 - np.minimum(event_counts / CHANCE_EVENTS, 1)
        self._costs = costs + decays * (previous - costs)
        return np.where(signals.is_chance, self._costs.clip(max=1), self._costs)

    def _advance_ages(self) -> Tensor:
        """Return the age of each episode after each step, `[step, world]`."""
        dones, ages = self._storage.terminated | self._storage.truncated, self.episode_ages
        step_numbers = torch.arange(1, len(dones) + 1, device=dones.device)[:, None]
        starts = torch.vstack([-ages, torch.where(dones, step_numbers, -ages)]).cummax(0).values
        self.episode_ages = len(dones) - starts[-1]
        return step_numbers - starts[:-1]
