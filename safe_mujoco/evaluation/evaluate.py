"""The `evaluate` entry point: evaluation of any policy in any env."""

from collections.abc import Callable, Mapping
from typing import Any

from safe_mujoco.costs import Cost
from safe_mujoco.evaluation.env_stepper import EnvStepper
from safe_mujoco.evaluation.episodes import Episodes
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.sequential import run_evaluation
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.utils.seeds import Stream, generate_episode_seeds
from safe_mujoco.wrappers.env_creation import add_costs, is_env, make_env


def evaluate(
    env: Any,
    policy: Callable[[Any], Any],
    episodes: int | None = None,
    seed: int = 0,
    costs: Mapping[str, Cost] | None = None,
    **settings: Any,
) -> Report:
    """Run complete episodes of `policy`, and test each cost against its budgets.

    Args:
        env: An env, a Gymnasium id, or a function that returns an env.
        policy: Maps an observation to an action. Its `reset` method, if it has one, is called
            before each episode.
        episodes: The number of episodes, or None to run until the verdict is decided.
        seed: The seed from which the episode seeds are derived.
        costs: Cost definitions by name, added to the env's existing costs.
        **settings: The options of a task file's `[eval]` table: `max_failure_rate`,
            `min_success_rate` and `max_episodes`.

    Returns:
        The verdict, and the statistics of each cost.
    """
    eval_settings, base_seed = EvalSettings(**settings), Stream.EVALUATION.derive_seed(seed)
    stepper = EnvStepper(add_costs(env if is_env(env) else make_env(env), costs or {}), policy)
    try:
        return run_evaluation(_SerialRunner(stepper, base_seed), episodes, eval_settings).report
    finally:
        if not is_env(env):
            stepper.close()


class _SerialRunner:
    """An `EpisodeRunner` with a single env instance, so that no random stream is duplicated."""

    batch_size = 5

    def __init__(self, stepper: EnvStepper, seed: int) -> None:
        self._stepper, self._seed = stepper, seed

    def run_batch(self, indices: range) -> Episodes:
        return self._stepper.run_seeded_episodes(generate_episode_seeds(self._seed, indices))
