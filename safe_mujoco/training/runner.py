"""The runner: it owns the env, the storage and the networks, and calls the algorithm."""

from typing import Any

import numpy as np
import torch

from safe_mujoco.algorithms.advantages import AdvantageEstimator
from safe_mujoco.algorithms.base import UpdateContext
from safe_mujoco.algorithms.critic_fitter import CriticFitter
from safe_mujoco.algorithms.episode_estimator import EpisodeEstimate, EpisodeEstimator
from safe_mujoco.algorithms.optimization import flatten_tensors
from safe_mujoco.algorithms.schedules import CostTargetSchedule, get_action_std, get_step_size_scale
from safe_mujoco.algorithms.settings import ConstrainedSettings
from safe_mujoco.algorithms.storage import RolloutStorage
from safe_mujoco.config.algorithm_config import AlgorithmConfig
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.envs.history import HistoryVecEnv
from safe_mujoco.envs.vec_env import ACTOR_GROUP, VecEnv
from safe_mujoco.errors import InputError, SimulationError
from safe_mujoco.evaluation.bounds import compute_passing_probability
from safe_mujoco.networks.actor_critic import ActorCritic
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.training.collector import RolloutCollector
from safe_mujoco.utils import distributed
from safe_mujoco.utils.llvm import preload_triton_library
from safe_mujoco.utils.state import export_state
from safe_mujoco.utils.threads import limit_torch_threads

MAX_FAILED_STEP_FRACTION = 0.25  # of a rollout; with more, the rollout has failed
MAX_CONSECUTIVE_FAILED_ROLLOUTS = 10  # which leaves physics buffers time to grow


class Runner:
    """Trains on `env`, one update at a time.

    Args:
        env: The training env of this rank.
        settings: The shared options.
        algorithm: The update rule and its options.
        seed: The seed of the initial weights, the exploration noise and the minibatches.
    """

    def __init__(
        self, env: VecEnv, settings: TrainSettings, algorithm: AlgorithmConfig, seed: int
    ) -> None:
        preload_triton_library()  # creating an optimizer imports Triton
        self.env, self.settings, self.update_count = env, settings, 0
        self.check_episode_count = settings.count_check_episodes(env.budgets.values())
        if settings.observation_history > 1:
            env = HistoryVecEnv(env, settings.observation_history)
        self._history_env = env if isinstance(env, HistoryVecEnv) else None
        self._generator = torch.Generator(env.device).manual_seed(seed + 1 + distributed.get_rank())
        enforces_budgets = isinstance(algorithm.settings, ConstrainedSettings)
        self.storage = storage = RolloutStorage(
            env,
            settings.horizon,
            settings.epochs,
            settings.minibatches,
            self._generator,
            enforces_budgets,
        )
        if enforces_budgets and not storage.constraints:
            raise InputError(
                f"{algorithm.name} needs a budget on one of: {', '.join(env.budgets)};"
                " set one (for the env's own cost: sm.Reported(budget=25)), or use --agent ppo"
            )
        self.steps_per_update = storage.sample_count * distributed.get_world_size()
        self.networks = networks = ActorCritic(
            env.observation_sizes,
            env.spaces.action_size,
            len(storage.constraints),
            settings.hidden,
            settings.critic_hidden,
            settings.noise,
            seed,
            settings.network,
        ).to(env.device)
        self.algorithm = algorithm.load_class()(env, storage, networks, algorithm.settings)
        self.cost_targets = self._make_cost_target_schedule(algorithm.settings)
        self.episode_estimator = EpisodeEstimator(storage)
        self.advantage_estimator = AdvantageEstimator(
            storage, networks, settings.discount, settings.gae_lambda
        )
        self._critic_fitter = CriticFitter(
            networks.critic,
            storage.features[networks.critic_group].flatten(0, 1),
            storage.returns.flatten(0, 1),
            settings.critic_learning_rate,
            storage.minibatch_size,
        )
        self._collector = RolloutCollector(env, storage, networks, self._generator)
        self._failed_rollout_count = np.zeros((), int)
        export_state(self.algorithm.get_state())  # an invalid one is refused before training

    def load_policy(self, policy: ActorPolicy) -> None:
        """Start from `policy`. Raise `InputError` unless it has the spaces of the env."""
        source, spaces = policy.spaces, self.env.spaces
        for name, source_value, value in (
            ("observation size", source.observation_size, spaces.observation_size),
            ("action size", source.action_size, spaces.action_size),
            ("observation layout", source.observation, spaces.observation),
            ("action bounds", source.bounds.tolist(), spaces.bounds.tolist()),
        ):
            if source_value != value:
                raise InputError(
                    f"init_from = {self.settings.init_from!r}: its policy has the {name}"
                    f" {source_value}, but this task has {value}; give a run with the same"
                    " observations and actions"
                )
        self.networks.load_policy(policy)

    def run_update(self) -> dict[str, Any]:
        """Collect one rollout and learn from it; return its row of `metrics.jsonl`."""
        if not self.update_count:
            self._warm_up_critic()
        return self.learn_from_rollout(self.collect_rollout())

    def collect_rollout(self) -> EpisodeEstimate:
        """Fill `storage`, and return the expected totals of an episode."""
        self._collector.collect_rollout()
        estimate = self.episode_estimator.estimate_episode(self.env.episode_steps)
        has_failed = estimate.failed_step_count > MAX_FAILED_STEP_FRACTION * self.steps_per_update
        self._failed_rollout_count[...] = self._failed_rollout_count + 1 if has_failed else 0
        if self._failed_rollout_count == MAX_CONSECUTIVE_FAILED_ROLLOUTS:
            raise SimulationError(
                "the physics keeps diverging; lower the model's timestep or its servos' gains"
            )
        return estimate

    def learn_from_rollout(self, estimate: EpisodeEstimate) -> dict[str, Any]:
        """Update the networks on `storage`, and return the row of `metrics.jsonl`."""
        settings, storage, constraints = self.settings, self.storage, self.storage.constraints
        progress = min(self.update_count / settings.updates, 1)  # a benchmark runs past the end
        costs = estimate.costs[constraints.indices] / constraints.scales
        cost_targets = self.cost_targets.update_cost_targets(progress, costs)
        context = UpdateContext(costs, cost_targets, estimate.length, get_step_size_scale(progress))
        with limit_torch_threads(storage.thread_pool.threads_per_job), torch.enable_grad():
            self.advantage_estimator.estimate_advantages(estimate.costs)
            algorithm_metrics = self._update_networks(context)
        if not flatten_tensors([*self.networks.parameters()]).isfinite().all():
            raise SimulationError(
                f"the networks' weights are not finite after update {self.update_count + 1};"
                " lower the learning rates, or check the algorithm's loss"
            )
        action_std = get_action_std(settings.noise, settings.final_noise, progress)
        self.networks.actor.action_std.fill_(action_std)
        self.update_count += 1
        names = [constraint.name for constraint in storage.signals.constraints]
        metrics = {
            "update": self.update_count,
            "steps": self.update_count * self.steps_per_update,
            "reward": estimate.reward,
            "length": estimate.length,
            "costs": dict(zip(names, estimate.costs.tolist(), strict=True)),
            "physics_failures": estimate.failed_step_count,
        }
        for key in metrics.keys() & algorithm_metrics.keys():
            raise InputError(
                f"`update_actor` returned {key!r}, which is a key of the runner; rename it"
            )
        aims = constraints.label_values(cost_targets * constraints.scales)
        return metrics | {"aims": aims} | algorithm_metrics

    def build_policy(self) -> ActorPolicy:
        """Return a copy of the current actor as a deterministic policy."""
        return self.networks.build_policy(self.env.spaces)

    def get_learner_state(self) -> dict[str, Any]:
        """Return the checkpoint's values that do not depend on the worlds, by their keys."""
        return {
            "networks": self.networks.get_state(),
            "critic_optimizer": self._critic_fitter.optimizer,
            "algorithm": self.algorithm.get_state(),
            "cost_targets": self.cost_targets.get_state(),
            "episode_estimator": self.episode_estimator.get_state(),
            "failed_rollout_count": self._failed_rollout_count,
        }

    def get_episode_state(self) -> dict[str, Any] | None:
        """Return the checkpoint's values for the running episodes; None if the env has no state."""
        if (get_env_state := getattr(self.env, "get_state", None)) is None:
            return None
        return {
            "env": get_env_state(),
            "generator": self._generator,
            "observations": self._collector.observations,
            "episode_ages": self.episode_estimator.episode_ages,
            "next_weights": self.storage.signals.next_weights,
            "critic_buffer": self._critic_fitter.get_buffer_state(),
        } | ({"history": self._history_env.history} if self._history_env else {})

    def _warm_up_critic(self) -> None:
        """Fit the critic on `critic_warmup` rollouts, without changing the actor's outputs."""
        storage, fitter = self.storage, self._critic_fitter
        for index in range(self.settings.critic_warmup):
            estimate = self.collect_rollout()
            if not index:
                self.advantage_estimator.center_critic()
            with limit_torch_threads(storage.thread_pool.threads_per_job), torch.enable_grad():
                self.advantage_estimator.estimate_advantages(estimate.costs)
                fitter.fit_critic(storage.sample_minibatches(fitter.add_rollout()), 1.0)
            self.networks.update_normalizers(
                {
                    group: each
                    for group, each in storage.observations.items()
                    if group != ACTOR_GROUP
                }
            )

    def _update_networks(self, context: UpdateContext) -> dict[str, Any]:
        minibatches = self.storage.sample_minibatches(self._critic_fitter.add_rollout())

        def fit_critic() -> dict[str, Any]:
            self._critic_fitter.fit_critic(minibatches, context.step_size_scale)
            self.networks.update_normalizers(self.storage.observations)
            return {}

        def run_algorithm() -> dict[str, Any]:
            return self.algorithm.update_actor(context) or {}

        if self.algorithm.reads_critic:
            return run_algorithm() | fit_critic()
        return self.storage.thread_pool.run_jobs(fit_critic, run_algorithm)[1]

    def _make_cost_target_schedule(self, settings: Any) -> CostTargetSchedule:
        if not (constraints := self.storage.constraints):
            return CostTargetSchedule(np.zeros(0), 0)
        fractions = settings.get_target_fractions(self.env.budgets)
        targets = constraints.normalized_budgets * [
            fractions[c.cost_name] for c in constraints.members
        ]
        for index, (constraint, budget) in enumerate(
            zip(constraints.members, constraints.scales, strict=True)
        ):
            if constraint.is_chance:  # its upper bound exceeds it by a margin that is known already
                passing = compute_passing_probability(budget, self.check_episode_count)
                targets[index] = min(targets[index], passing / budget)
        return CostTargetSchedule(targets, settings.ease, self.settings.init_from is not None)
