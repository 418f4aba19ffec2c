"""The `safe-mujoco eval` subcommand."""

from safe_mujoco.cli.options import (
    EpisodeCount,
    EpisodeSeed,
    EvalFlags,
    JsonFlag,
    RunPath,
    TrustCodeFlag,
)
from safe_mujoco.cli.output import ExitStatus, print_verdict


def evaluate_policy(
    run_path: RunPath,
    /,
    *,
    episode_count: EpisodeCount = None,
    seed: EpisodeSeed = None,
    trust_code: TrustCodeFlag = False,
    as_json: JsonFlag = False,
    eval_flags: EvalFlags = None,
) -> ExitStatus:
    """Evaluate a run's policy, or a built-in task's pretrained policy, on new episodes."""
    from safe_mujoco.training.run import load

    run = load(run_path, trust_code=trust_code)
    return print_verdict(run.evaluate(episode_count, seed or 0, **(eval_flags or {})), as_json)
