"""Group-sequential evaluation: running episodes until the verdict is decided.

A look is an interim analysis at an episode count that is fixed in advance. The error probability is
split over the looks, so early stopping keeps the confidence bounds valid.
"""

import itertools
from typing import NamedTuple, Protocol

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from safe_mujoco.evaluation.bounds import compute_probability_lower_bound
from safe_mujoco.evaluation.episodes import Episodes, check_episode_count
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.evaluation.verdict import MIN_APPROXIMATE_EPISODES
from safe_mujoco.utils.logging import get_logger, is_main_process

FIRST_LOOK_SIZE = 100  # the episode count of the first look; it doubles with each later look


class EpisodeRunner(Protocol):
    """Runs episodes by index, for one policy and one seed."""

    batch_size: int
    """The maximum number of episodes in one `run_batch` call."""

    def run_batch(self, indices: range) -> Episodes:
        """Run the episodes at `indices`."""
        ...


class ClosableRunner(EpisodeRunner, Protocol):
    """An `EpisodeRunner` that owns envs or processes."""

    def close(self) -> None:
        """Release the envs and processes."""
        ...


class Evaluation(NamedTuple):
    """The episodes of an evaluation, and the report computed from them."""

    episodes: Episodes
    report: Report


def run_evaluation(
    runner: EpisodeRunner, episode_count: int | None, settings: EvalSettings
) -> Evaluation:
    """Run episodes with `runner`, and compute their report under `settings`.

    It runs exactly `episode_count` episodes. If that is None, it stops at the first look that
    decides the verdict, or at `settings.max_episodes`.
    """
    if episode_count is not None:
        check_episode_count(episode_count)
    max_count = episode_count or settings.max_episodes
    look_sizes = [max_count] if episode_count else list_look_sizes(max_count)
    console, batches = Console(stderr=True), []
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    is_visible = console.is_interactive and is_main_process()
    with Progress(*columns, console=console, transient=True, disable=not is_visible) as progress:
        task_id = progress.add_task(f"Episodes (at most {max_count:,})", total=look_sizes[0])
        for indices in list_batches(max_count, runner.batch_size):
            batches.append(runner.run_batch(indices))
            progress.update(task_id, completed=indices.stop)
            if indices.stop not in look_sizes:
                continue
            episodes = Episodes.concatenate_batches(batches)
            max_episodes = None if episode_count else max_count
            report = Report.from_episodes(episodes, settings, len(look_sizes), max_episodes)
            if indices.stop == max_count or _is_decided(report, episodes.count_failures()):
                return Evaluation(episodes, report)
            next_size = look_sizes[look_sizes.index(indices.stop) + 1]
            progress.update(task_id, total=next_size)
            if not is_visible:
                get_logger().info(
                    f"Undecided after {indices.stop:,} episodes; continuing to {next_size:,}"
                    f" (max_episodes={max_count:,})"
                )
    raise AssertionError("unreachable: the last batch ends at the last look")


def list_look_sizes(max_episodes: int) -> list[int]:
    """Return the episode counts, up to `max_episodes`, at which an evaluation may stop."""
    sizes = (FIRST_LOOK_SIZE * 2**exponent for exponent in itertools.count())
    return [*itertools.takewhile(lambda size: size < max_episodes, sizes), max_episodes]


def list_batches(episode_count: int, batch_size: int) -> list[range]:
    """Split `range(episode_count)` into batches of at most `batch_size` that end at every look.

    An evaluation that stops at a look therefore has the same batches as a longer one.
    """
    return [
        range(start, min(start + batch_size, look_stop))
        for look_start, look_stop in itertools.pairwise([0, *list_look_sizes(episode_count)])
        for start in range(look_start, look_stop, batch_size)
    ]


def _is_decided(report: Report, failure_count: int) -> bool:
    costs = [cost for cost in report.costs.values() if cost.status is not None]
    if any(cost.status == "not_met" for cost in costs):
        return True
    if compute_probability_lower_bound(failure_count, report.episodes) > report.max_failure_rate:
        return True
    is_approximate = any(cost.is_approximate and cost.budget is not None for cost in costs)
    if is_approximate and report.episodes < MIN_APPROXIMATE_EPISODES:
        return False
    return all(cost.status == "met" for cost in costs)
