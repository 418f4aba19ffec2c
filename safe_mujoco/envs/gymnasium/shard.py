"""The Gymnasium envs that one core steps. No torch."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from safe_mujoco.costs.failure import detect_failure
from safe_mujoco.envs.gymnasium.fingerprint import compute_env_fingerprint
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.utils.module_settings import Fingerprint
from safe_mujoco.wrappers.measured_env import MeasuredEnv
from safe_mujoco.wrappers.seeding import find_instance_generators, seed_generators


class EnvShard:
    """One env with costs for each of `seeds`. Each is reset as soon as its episode ends."""

    def __init__(
        self, make_env: Callable[[], gym.Env], seeds: Sequence[int], episode_steps: int
    ) -> None:
        self._envs = [MeasuredEnv(make_env()) for _ in seeds]
        self._seeds, self._episode_steps = seeds, episode_steps
        self._spaces = Spaces.from_env(self._envs[0].env)
        self._costs = self._envs[0].cost_layer.costs
        self._episode_ages = np.zeros(len(seeds), int)
        self._stagger_limits = np.full(len(seeds), np.inf)

    def reset(self, stagger: bool) -> np.ndarray:
        """Reset every env, and return the flat observations, `[world, feature]`."""
        self._episode_ages[:], observations = 0, []
        for index, (env, seed) in enumerate(zip(self._envs, self._seeds, strict=True)):
            limit = 1 + np.random.default_rng(seed).integers(self._episode_steps)
            self._stagger_limits[index] = limit if stagger else np.inf
            seed_generators(find_instance_generators(env.env), seed)
            observations.append(env.reset(seed))
        return self._stack_observations(observations)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the arrays of a `Step` in its order, then the lengths of truncated episodes."""
        pairs = zip(self._envs, self._spaces.scale_action(actions), strict=True)
        observations, reward, *flags, _, cost_steps = zip(
            *(env.step(action) for env, action in pairs), strict=True
        )
        final, reward = self._stack_observations(observations), np.array(reward, np.float32)
        terminated, truncated, failed = np.array(flags, bool)
        cost = np.array(
            [[sum(s.costs[name] for s in steps) for name in self._costs] for steps in cost_steps],
            np.float32,
        )
        failed = detect_failure(failed, final.sum(axis=1), reward)
        if failed.any():
            final[failed], reward[failed] = 0, 0
            cost[failed] = [definition.failure_cost for definition in self._costs.values()]

        self._episode_ages += 1
        terminated |= failed
        truncated_lengths = self._episode_ages[truncated & ~terminated]
        truncated = (truncated | (self._episode_ages == self._stagger_limits)) & ~terminated
        observation = final.copy()
        for index in np.flatnonzero(terminated | truncated):
            observation[index] = self._spaces.flatten_observation(self._envs[index].reset())
            self._episode_ages[index], self._stagger_limits[index] = 0, np.inf
        return observation, reward, cost, terminated, truncated, final, failed, truncated_lengths

    def compute_fingerprint(self) -> Fingerprint:
        """Return what `Workers` compares between processes."""
        return compute_env_fingerprint(self._envs[0])

    def close(self) -> None:
        """Close every env."""
        for env in self._envs:
            env.env.close()

    def _stack_observations(self, observations: Sequence[Any]) -> np.ndarray:
        return np.array(list(map(self._spaces.flatten_observation, observations)), np.float32)
