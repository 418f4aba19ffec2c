"""The reward of a task, as a weighted sum of named terms."""

from collections.abc import Mapping

from torch import Tensor

from safe_mujoco.tasks.task import Task
from safe_mujoco.tasks.terms import check_term_names, compute_user_terms, select_user_terms
from safe_mujoco.tasks.validation import check_outcome, check_world_values

SINGLE_TERM_NAME = "task"
"""The name of the term of a task whose reward is one tensor."""


class RewardModel:
    """Combines the reward terms of `task` and the user's, by their `weights`; the default is 1."""

    def __init__(self, task: Task, weights: Mapping[str, float]) -> None:
        self._task, self._weights = task, weights
        self._user_terms = select_user_terms(weights)
        if weights:
            outcome = task.score()
            check_outcome(outcome, task.physics.world_count)
            terms = self._collect_terms(outcome.reward)
            check_term_names("rewards", weights, terms)
            check_world_values("the reward term", terms, task.physics.world_count)

    def compute_reward(self, reward: Tensor | Mapping[str, Tensor]) -> Tensor:
        """Return the reward, `[world]`, for `Outcome.reward`."""
        if isinstance(reward, Tensor) and not self._weights:
            return reward
        total = self._task.zeros()
        for name, values in self._collect_terms(reward).items():
            total.add_(values, alpha=self._weights.get(name, 1.0))
        return total.float()

    def _collect_terms(self, reward: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
        terms = {SINGLE_TERM_NAME: reward} if isinstance(reward, Tensor) else dict(reward)
        return terms | compute_user_terms(self._user_terms, self._task)
