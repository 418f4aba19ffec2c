"""A trained policy with its task: the result of `train` and `load`."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from safe_mujoco.catalog import find_pretrained_policy
from safe_mujoco.config.task_file import Config, load_config
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.errors import InputError
from safe_mujoco.evaluation.episodes import check_episode_selection
from safe_mujoco.evaluation.recording import record_episode, record_ranked_episode
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.runners import open_runner
from safe_mujoco.evaluation.sequential import FIRST_LOOK_SIZE, Evaluation, run_evaluation
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.policies.policy import Policy
from safe_mujoco.rendering.trace import TRACE_SUFFIX, Trace
from safe_mujoco.training.run_directory import POLICY_FILE, RUN_FILE, read_config, read_metrics
from safe_mujoco.training.trust import check_trusted
from safe_mujoco.utils.files import atomic_write
from safe_mujoco.utils.logging import get_logger
from safe_mujoco.utils.seeds import Stream
from safe_mujoco.utils.user_code import LazyCode

MULTIPLIER_AVERAGING_FRACTION = 0.2  # of the updates


@dataclass
class Run:
    """A deterministic policy and its task. Every method runs whole episodes."""

    path: Path | None
    """The run directory; None for the pretrained policy of a built-in task."""
    config: Config
    policy: Policy
    report: Report | None = None
    """The final evaluation, on the run that `train` returns."""
    _evaluations: dict[Any, Evaluation] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def title(self) -> str:
        """The names of the task and the algorithm."""
        return f"{self.config.name}, {self.config.algorithm.title}"

    def evaluate(self, episodes: int | None = None, seed: int = 0, **settings: Any) -> Report:
        """Evaluate the policy on episodes that took no part in training or selecting it.

        Args:
            episodes: How many to run. By default, as in the run's own verdict: until decided.
            seed: The seed of the episodes.
            **settings: Overrides of the `[eval]` table.
        """
        self._evaluations.clear()
        return self.run_evaluation(episodes, seed, **settings).report

    def run_evaluation(self, episodes: int | None, seed: int, **settings: Any) -> Evaluation:
        """Return the episodes and the report of `evaluate`. The last result is cached."""
        eval_settings = EvalSettings(**dict(self.config.eval) | settings)
        episodes = self.config.train.episodes if episodes is None else episodes
        if (key := (self.policy, episodes, seed, eval_settings)) not in self._evaluations:
            prices, first_seed = self._average_multipliers(), Stream.EVALUATION.derive_seed(seed)
            runner = open_runner(self.config.env_factory, self.policy, first_seed)
            with contextlib.closing(runner):
                results, report = run_evaluation(runner, episodes, eval_settings)
            self._evaluations = {key: Evaluation(results, replace(report, prices=prices))}
        return self._evaluations[key]

    def trace(
        self, episode: int | str = "worst", episodes: int | None = None, seed: int = 0
    ) -> Trace:
        """Record one of the episodes of `evaluate(episodes, seed)`.

        `episode` is an index from 0, or `worst`, `typical` or `best` by the budget spent.
        """
        return self.record_episode(episode, episodes, seed)[1]

    def record_episode(
        self, episode: int | str, episodes: int | None, seed: int
    ) -> tuple[int, Trace]:
        """Return the index and the trace of the episode that `trace` selects."""
        factory, episode_count = self.config.env_factory, self._count_episodes(episodes)
        check_episode_selection(episode, episode_count)
        first_seed = Stream.EVALUATION.derive_seed(seed)
        index, label, expected = 0 if isinstance(episode, str) else episode, "", None
        if isinstance(episode, str) and factory.can_record:
            evaluated = self.run_evaluation(episodes, seed).episodes
            index = evaluated.find_ranked_episode(episode)
            label, expected = f" ({episode} of {len(evaluated.results)})", evaluated.results[index]
        trace, actual = record_episode(factory, self.policy, index, episode_count, first_seed)
        if expected is not None and actual.costs != expected.costs:
            count = min(episode_count, FIRST_LOOK_SIZE)
            get_logger().info(
                f"The env does not repeat its episodes; recording the {episode} of {count} new ones"
            )
            index, trace = record_ranked_episode(
                factory, self.policy, str(episode), count, first_seed
            )
            label = f" ({episode} of {count})"
        return index, replace(trace, title=f"{self.title}: episode {index}{label}")

    def render(
        self,
        path: str | Path,
        episode: int | str = "worst",
        episodes: int | None = None,
        seed: int = 0,
        beside: "Run | Sequence[Run]" = (),
        **style: Any,
    ) -> Path:
        """Render `trace(episode, episodes, seed)` to `path`, or save it as a `.trace` file.

        The runs in `beside` start from the same state, side by side. `style` is as in `sm.render`.
        """
        from safe_mujoco.rendering.video import parse_render_options, render

        path, others = Path(path), [beside] if isinstance(beside, Run) else beside
        if path.suffix.lower() == TRACE_SUFFIX:
            if others or style:
                raise InputError(
                    "a trace holds one whole episode; give `beside` and the style when rendering it"
                )
            return self.trace(episode, episodes, seed).save(path)
        parse_render_options(path, style)
        index, first = self.record_episode(episode, episodes, seed)
        episodes = self._count_episodes(episodes)
        traces = [first, *(other.trace(index, episodes, seed) for other in others)]
        for other, trace in zip(others, traces[1:], strict=True):
            if not np.array_equal(trace.poses[0], first.poses[0]):
                raise InputError(
                    f"{other.title} does not start where {self.title} does; give runs of one task,"
                    " or save a trace of each and render those"
                )
        return render(traces, path, **style)

    def export(self, path: str | Path, model: str | Path | None = None) -> Path:
        """Write the policy to the ONNX file `path`, with the metadata needed to run it.

        `model` names an `.mjz` file for a native task's model, with all that the task adds to it.
        """
        path, factory = Path(path), self.config.env_factory
        if path.suffix.lower() != ".onnx" or path.is_dir():
            raise InputError(f"cannot export to {path}; give a name that ends in .onnx")
        if importlib.util.find_spec("onnx") is None:
            raise InputError("exporting needs ONNX; pip install onnx")
        from safe_mujoco.policies.onnx_export import build_onnx_model

        metadata = {"task": self.config.name, **factory.describe_interface(self.policy.spaces)}
        content = build_onnx_model(self.policy, metadata).SerializeToString()
        if model is not None:
            factory.export_model(Path(model))
        with atomic_write(path) as temp_path:
            temp_path.write_bytes(content)
        return path

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the rows of `metrics.jsonl`, one for each update."""
        return read_metrics(self.path) if self.path else []

    def get_output_path(self, name: str) -> Path:
        """Return the default path of an output file: in the run directory, or the working one."""
        return self.path / name if self.path else Path(f"{self.config.name}-{name}")

    def _count_episodes(self, episodes: int | None) -> int:
        """Return the maximum episode count of `evaluate(episodes)`."""
        if episodes is not None:
            return episodes
        return self.config.train.episodes or self.config.eval.max_episodes

    def _average_multipliers(self) -> dict[str, float]:
        """Return the mean of each Lagrange multiplier over the last updates; it oscillates."""
        rows = [row["prices"] for row in self.read_metrics() if "prices" in row]
        rows = rows[int(len(rows) * (1 - MULTIPLIER_AVERAGING_FRACTION)) :]
        return {name: fmean(row[name] for row in rows) for name in (rows[0] if rows else ())}


def load(
    path: str | Path,
    env: Callable[..., Any] | None = None,
    costs: Mapping[str, Any] | None = None,
    *,
    network: Callable[..., Any] | None = None,
    trust_code: bool = False,
) -> Run:
    """Open a run directory. Nothing in it is unpickled.

    Args:
        path: The run directory; or the name of a built-in task, for its pretrained policy.
        env: The function that returns the env, if its stored name cannot be imported.
        costs: As in `train`.
        network: The actor's class, if its stored name cannot be imported.
        trust_code: Whether to run the Python code that the directory names.
    """
    overrides = build_code_overrides(env, costs)
    path, pretrained_path = Path(path), find_pretrained_policy(str(path))
    if pretrained_path is not None and not (path / RUN_FILE).exists():
        train = {"agent": pretrained_path.suffixes[0][1:]}
        return Run(
            None,
            load_config(path.name, overrides | {"train": train}),
            ActorPolicy.from_file(pretrained_path),
        )
    train = {} if network is None else {"network": network}
    config = read_config(path, overrides | {"train": train}, trust_code)
    if network is None and isinstance(config.train.network, LazyCode):
        check_trusted(config)
    return Run(path, config, read_policy(path / POLICY_FILE, config.train))


def read_policy(path: Path, settings: TrainSettings) -> ActorPolicy:
    """Return the policy in the file `path`, whose actor has the `network` of `settings`."""
    if settings.network is None:
        return ActorPolicy.from_file(path)
    from safe_mujoco.policies.torch_network import TorchNetwork

    load_network = functools.partial(TorchNetwork, settings.network, settings.hidden)
    return ActorPolicy.from_file(path, load_network)


def build_code_overrides(
    env: Callable[..., Any] | None, costs: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the `env` and `costs` arguments of `load` as the tables of a task file."""
    return {"costs": costs or {}, "task": {} if env is None else {"id": None, "factory": env}}
