"""Running complete episodes of one Gymnasium env with any policy. It does not import torch."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from safe_mujoco.envs.gymnasium.fingerprint import compute_env_fingerprint
from safe_mujoco.evaluation.episodes import CostSpec, Episode, Episodes, build_cost_specs
from safe_mujoco.evaluation.loop import Transition, run_episodes
from safe_mujoco.utils.module_settings import Fingerprint
from safe_mujoco.utils.scalars import convert_to_float
from safe_mujoco.wrappers.measured_env import MeasuredEnv
from safe_mujoco.wrappers.seeding import (
    find_instance_generators,
    preserve_global_generators,
    seed_generators,
)
from safe_mujoco.wrappers.time_limits import TimeLimits

SUCCESS_KEYS = ("is_success", "success")  # the `info` keys of Gymnasium-Robotics and Meta-World


class EnvStepper:
    """An `EpisodeStepper` for a single Gymnasium env.

    Args:
        env: An env with a `CostLayer` in its wrapper stack.
        policy: Maps an observation to an action.
        reseed_generators: Whether each episode also seeds the generators that `reset` ignores.
    """

    world_shape: tuple[int, ...] = ()

    def __init__(
        self, env: gym.Env, policy: Callable[[Any], Any], reseed_generators: bool = False
    ) -> None:
        self._env, self._policy, self._time_limits = MeasuredEnv(env), policy, TimeLimits(env)
        self.cost_layer, self._exit_stack = self._env.cost_layer, contextlib.ExitStack()
        self._exit_stack.callback(env.close)
        self._generators = []
        if reseed_generators:
            global_generators = self._exit_stack.enter_context(preserve_global_generators(env))
            self._generators = [*find_instance_generators(env), *global_generators]

    def run_seeded_episodes(self, seeds: Sequence[int]) -> Episodes:
        """Run one episode for each of `seeds`."""
        episodes = []
        for seed in seeds:
            self.reset_episode(seed)
            episodes += run_episodes(self)
        return self.collect_episodes(episodes)

    def collect_episodes(self, episodes: list[Episode]) -> Episodes:
        """Return `episodes`, which ran on this env, with its cost specs and time limit."""
        cost_specs = self.get_cost_specs() if episodes else {}
        return Episodes(episodes, cost_specs, self._time_limits.min_limit)

    def reset_episode(self, seed: int) -> None:
        """Reset the env with `seed`, and call the policy's `reset` method if it has one."""
        seed_generators(self._generators, seed)
        self._observation, self._reports_success = self._env.reset(seed), False
        if (reset_policy := getattr(self._policy, "reset", None)) is not None:
            reset_policy()

    def take_step(self) -> Transition:
        """Step the env with the policy's action, and return the transition."""
        step = self._env.step(self._policy(self._observation))
        self._observation, info = step.observation, step.info
        successes = [convert_to_float(info[key], key) for key in SUCCESS_KEYS if key in info]
        self._reports_success |= bool(successes)
        is_done = step.terminated or step.truncated
        return Transition(
            step.reward,
            step.terminated,
            step.truncated,
            step.failed,
            is_done and self._time_limits.is_reached(),
            {"success": bool(successes) and successes[-1] > 0} if self._reports_success else {},
            step.cost_steps,
        )

    def get_cost_specs(self) -> dict[str, CostSpec]:
        """Return the `CostSpec` of each cost, by name. The env must have been stepped."""
        bound_costs = self.cost_layer.get_step_measurements().bound_costs
        return build_cost_specs(self.cost_layer.costs, bound_costs)

    def compute_fingerprint(self) -> Fingerprint:
        """Return what `Workers` compares between processes."""
        return compute_env_fingerprint(self._env)

    def close(self) -> None:
        """Close the env, and restore the state of the global random generators."""
        self._exit_stack.close()
