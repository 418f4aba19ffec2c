"""The `safe-mujoco report` subcommand."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from safe_mujoco.cli.options import EpisodeCount, EpisodeSeed, TrustCodeFlag


def write_html_report(
    run_paths: list[Path],
    /,
    *,
    episode_count: EpisodeCount = None,
    seed: EpisodeSeed = None,
    output_path: Annotated[Path | None, Parameter(name="--out")] = None,
    trust_code: TrustCodeFlag = False,
) -> None:
    """Write an HTML page with verdicts, learning curves, cost distributions and worst episodes.

    Args:
        run_paths: Run directories or built-in tasks.
        output_path: An .html file. By default, in the first run's directory.
    """
    from safe_mujoco.reporting.page import write_report
    from safe_mujoco.training.run import load

    runs = [load(path, trust_code=trust_code) for path in run_paths]
    print(write_report(runs, output_path, episode_count, seed or 0))
