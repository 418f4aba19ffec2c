"""Observation history for the actor, in training. `ActorPolicy` keeps the same in deployment."""

import torch
from torch import Tensor

from safe_mujoco.envs.vec_env import ACTOR_GROUP, Observations, Step, VecEnv


class HistoryVecEnv:
    """A `VecEnv` whose actor group is the last `length` observations of `env`, oldest first.

    Observations from before the start of an episode are zeros.
    """

    def __init__(self, env: VecEnv, length: int) -> None:
        self._env, self._size = env, env.observation_sizes[ACTOR_GROUP]
        self.world_count, self.spaces, self.device = env.world_count, env.spaces, env.device
        self.budgets, self.episode_steps = env.budgets, env.episode_steps
        self.observation_sizes = env.observation_sizes | {ACTOR_GROUP: length * self._size}
        self.history = torch.zeros(env.world_count, (length - 1) * self._size, device=env.device)
        """The observations that precede the next one."""

    def reset(self, stagger: bool = False) -> Observations:
        """Reset every world, and clear its history."""
        self.history.zero_()
        return self._append_observations(self._env.reset(stagger))

    def step(self, action: Tensor) -> Step:
        """Step the env, and clear the history of the worlds whose episodes ended."""
        step, self.episode_steps = self._env.step(action), self._env.episode_steps
        final_observations = self._prepend_history(step.final_observations)
        self.history.masked_fill_((step.terminated | step.truncated)[:, None], 0)
        observations = self._append_observations(step.observations)
        return step._replace(observations=observations, final_observations=final_observations)

    def handle_overflow(self) -> None:
        """Forward the call to the env."""
        self._env.handle_overflow()

    def close(self) -> None:
        """Close the env."""
        self._env.close()

    def _prepend_history(self, observations: Observations) -> Observations:
        stacked = torch.cat([self.history, observations[ACTOR_GROUP].float()], dim=1)
        return {**observations, ACTOR_GROUP: stacked}

    def _append_observations(self, observations: Observations) -> Observations:
        stacked = self._prepend_history(observations)
        self.history.copy_(stacked[ACTOR_GROUP][:, self._size :])
        return stacked
