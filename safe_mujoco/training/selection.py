"""Model selection: which of the policies of a training run is kept."""

from pathlib import Path

import numpy as np

from safe_mujoco.config.task_file import Config
from safe_mujoco.costs.budget import compute_budget_fraction
from safe_mujoco.evaluation.bounds import (
    Sample,
    compute_approximate_upper_bound,
    compute_probability_upper_bound,
)
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.runners import collect_episodes
from safe_mujoco.policies.policy import Policy
from safe_mujoco.training.runner import Runner
from safe_mujoco.utils import distributed
from safe_mujoco.utils.seeds import Stream

# Fractions of training, the most useful first. The later ones lie where the noise has decayed.
CHECK_FRACTIONS = (1.0, 0.7, 0.85, 0.93, 0.55, 0.78, 0.89, 0.965, 0.82, 0.87, 0.91, 0.98)
MAX_CHECK_STEP_RATIO = 0.25  # the steps of all checks, over the steps of training
IDLE_PENALTY = 1e-6  # in budgets: too low a success rate ranks just below a pass

type PolicyScore = tuple[float, float, float]
"""Compared in order: minus the physics failures, minus 1 and any budget excess, the reward."""


class BestPolicySelector:
    """Evaluates the policy of `runner` at intervals, and keeps the best in `policy_path`."""

    def __init__(self, runner: Runner, config: Config, policy_path: Path) -> None:
        self._runner, self._config, self._policy_path = runner, config, policy_path
        self.best_score: PolicyScore | None = None
        settings = runner.settings
        step_limit = MAX_CHECK_STEP_RATIO * settings.updates * runner.steps_per_update
        steps_per_check = runner.check_episode_count * runner.env.episode_steps
        check_count = min(int(step_limit / steps_per_check), settings.checks)
        fractions = CHECK_FRACTIONS[:check_count] if check_count > 1 else ()  # one selects nothing
        self._check_updates = {round(fraction * settings.updates) for fraction in fractions}

    def run_scheduled_check(self) -> Report | None:
        """Run a check if one is due after this update, and return its report."""
        runner, constraints = self._runner, self._runner.storage.constraints
        if runner.update_count not in self._check_updates:
            return None
        policy, is_main_rank = runner.build_policy(), distributed.is_main_rank()
        check = distributed.broadcast_object(
            self._evaluate_policy(policy) if is_main_rank else None
        )
        assert check is not None
        report, upper_bounds = check
        bounds = np.array([upper_bounds[name] for name in constraints.names]) / constraints.scales
        runner.cost_targets.calibrate_targets(bounds)
        fraction = max(
            map(compute_budget_fraction, bounds, constraints.normalized_budgets), default=0
        )
        excess = max(fraction - 1, 0) + max(report.failure_rate - report.max_failure_rate, 0)
        is_idle = report.metrics.get("success", 1) < report.min_success_rate
        score = (-report.physics_failures, -(1 + excess + IDLE_PENALTY * is_idle), report.reward)
        if self.best_score is None or score > self.best_score:
            self.best_score = score
            if is_main_rank:
                policy.write_file(self._policy_path)
        return report

    def save_unchecked_policy(self) -> None:
        """Save the latest policy, unless a check has selected one."""
        if self.best_score is None:
            self._runner.build_policy().write_file(self._policy_path)

    def _evaluate_policy(self, policy: Policy) -> tuple[Report, dict[str, float]]:
        """Return the report, and each constraint's approximate upper bound by its name.

        At this sample size the exact bounds are dominated by the largest possible total, which the
        final evaluation overcomes with more episodes.
        """
        runner, config = self._runner, self._config
        seed = Stream.SELECTION.derive_seed(runner.settings.seed, runner.update_count)
        episodes = collect_episodes(config.env_factory, policy, runner.check_episode_count, seed)
        upper_bounds = {}
        for name in episodes.cost_specs:
            totals = episodes.get_totals(name)
            upper_bounds[name] = compute_approximate_upper_bound(Sample.from_totals(totals))
            event_count = episodes.count_violations(name)
            upper_bounds[f"{name}.chance"] = compute_probability_upper_bound(
                event_count, len(totals)
            )
        return Report.from_episodes(episodes, config.eval), upper_bounds
