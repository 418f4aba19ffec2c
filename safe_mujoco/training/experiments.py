"""Several runs of one task, over seeds or over one cost's budget, with one summary."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from safe_mujoco.config.task_file import Config, TaskName, build_overrides, load_config
from safe_mujoco.errors import InputError, make_format_version_error, make_unknown_name_error
from safe_mujoco.physics.devices import choose_device
from safe_mujoco.training.initial_policy import apply_architecture, load_initial_policy
from safe_mujoco.training.launch import build_initial_runner, read_resumed_config, resume
from safe_mujoco.training.run import Run
from safe_mujoco.training.run_directory import (
    EXPERIMENT_FILE,
    choose_run_directory,
    create_run_directory,
)
from safe_mujoco.training.runner_factory import resolve_config
from safe_mujoco.training.sweep_plot import render_sweep_plot
from safe_mujoco.training.tensorboard_logger import check_tensorboard_installed
from safe_mujoco.utils import distributed
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS
from safe_mujoco.utils.files import atomic_write, write_json
from safe_mujoco.utils.formatting import format_number, format_table
from safe_mujoco.utils.logging import get_logger

FORMAT = 1
SUMMARY_FILE, PLOT_FILE = "summary.json", "sweep.png"

type _RunName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # a directory inside the experiment
type _Manifest = tuple[str | None, Annotated[list[_RunName], Field(min_length=1)]]


@dataclass(frozen=True)
class Experiment:
    """The finished runs of `train_seeds` or `sweep`."""

    path: Path
    runs: list[Run]
    """Each has its final `report`."""
    cost: str | None = None
    """The cost whose budget was swept."""

    @property
    def passed(self) -> bool:
        """Whether every run passed."""
        return all(run.report and run.report.passed for run in self.runs)

    @property
    def within_budget(self) -> bool | None:
        """Whether every run is within budget; None without budgets."""
        values = {run.report and run.report.within_budget for run in self.runs}
        return None if values == {None} else values == {True}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `summary.json`. A group is the seeds of one budget."""
        groups: dict[float | None, list[dict[str, Any]]] = {}
        for run in self.runs:
            assert run.report is not None and run.path is not None
            budget = run.report.costs[self.cost].budget if self.cost else None
            identity = {"path": run.path.name, "seed": run.config.train.seed}
            groups.setdefault(budget, []).append(identity | run.report.to_dict())
        summaries = [_summarize_runs(runs) | {"budget": budget} for budget, runs in groups.items()]
        return {
            "passed": self.passed,
            "within_budget": self.within_budget,
            "cost": self.cost,
            "groups": summaries,
        }

    def __str__(self) -> str:
        groups = self.to_dict()["groups"]
        first = groups[0]["runs"][0]
        rows = [["run", "reward", *first["metrics"], *(f"{k} (bound)" for k in first["costs"]), ""]]
        for group in groups:
            for run in group["runs"]:
                costs = [
                    f"{format_number(c['mean'])} ({format_number(c['upper_bound'])})"
                    for c in run["costs"].values()
                ]
                numbers = map(format_number, [run["reward"], *run["metrics"].values()])
                rows.append(
                    [run["path"], *numbers, *costs, "passed" if run["passed"] else "NOT PASSED"]
                )
            if (count := len(group["runs"])) > 1:
                reward = " +- ".join(
                    format_number(group[k]) for k in ("reward", "reward_deviation")
                )
                means = map(format_number, [*group["metrics"].values(), *group["costs"].values()])
                rows.append(["mean", reward, *means, f"{group['passed']} of {count} passed"])
        return "\n".join(format_table(rows))


def train_seeds(
    task: TaskName,
    seeds: Sequence[int],
    *,
    out: str | Path | None = None,
    costs: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Experiment:
    """Call `train` once for each of `seeds`, with a run directory for each under `out`."""
    overrides = build_overrides(costs, settings)
    return run_experiment(task, overrides, out, seeds, tensorboard, trust_code)


def sweep(
    task: TaskName,
    cost: str,
    budgets: Sequence[float],
    seeds: Sequence[int] | None = None,
    *,
    out: str | Path | None = None,
    costs: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Experiment:
    """Call `train` for each of the `budgets` of `cost`, and plot the results in `sweep.png`."""
    overrides = build_overrides(costs, settings)
    return run_experiment(task, overrides, out, seeds, tensorboard, trust_code, cost, budgets)


def run_experiment(
    task: TaskName,
    overrides: Mapping[str, Any],
    out: str | Path | None,
    seeds: Sequence[int] | None,
    tensorboard: bool = False,
    trust_code: bool = False,
    cost: str | None = None,
    budgets: Sequence[float] = (),
) -> Experiment:
    """Train once for each of `seeds`, and for each of the `budgets` of `cost` if that is given.

    Every run directory is created first, so that `resume_experiment` needs no other input.
    """
    distributed.init_process_group()
    if distributed.get_world_size() > 1:
        raise InputError("torchrun trains one run at a time; start it once for each seed or budget")
    base = load_config(task, overrides)
    seeds = [base.train.seed] if seeds is None else seeds
    for name, values in (("seeds", seeds), ("budgets", budgets if cost else [0])):
        if not 0 < len(values) == len(set(values)):
            raise InputError(f"{name} = {list(values)}: give one or more, each once")
    if cost is not None and cost not in base.env_factory.costs:
        raise make_unknown_name_error("cost", cost, base.env_factory.costs)

    initial_policy = load_initial_policy(task, overrides, base, trust_code)
    configs = {
        name: apply_architecture(config, initial_policy)
        for name, config in _build_configs(task, overrides, base, seeds, cost, budgets).items()
    }
    stem = f"{base.name}-{base.algorithm.label}-{'sweep' if cost else 'seeds'}"
    path, device = choose_run_directory(out, stem), choose_device(base.train.device)
    if tensorboard:
        check_tensorboard_installed()
    build_initial_runner(next(iter(configs.values())), device, task, initial_policy).env.close()
    for name, config in configs.items():
        create_run_directory(
            path / name, resolve_config(config, device), str(device), tensorboard, initial_policy
        )
    write_json(path / EXPERIMENT_FILE, {"format": FORMAT, "cost": cost, "runs": list(configs)})
    env = getattr(base.env_factory.task, "factory", None)
    classes = {"agent": base.algorithm.user_class, "network": base.train.network}
    classes = {name: each for name, each in classes.items() if each is not None}
    runs = [
        resume(path / name, env, config.env_factory.costs, trust_code=True, **classes)
        for name, config in configs.items()
    ]
    return _write_summary(path, runs, cost)


def resume_experiment(path: str | Path, trust_code: bool = False, **settings: Any) -> Experiment:
    """Call `resume` on each run of the experiment in `path`; finished runs are only evaluated."""
    path = Path(path)
    manifest_path = path / EXPERIMENT_FILE
    try:
        manifest = json.loads(manifest_path.read_bytes())
        version = manifest["format"]
        cost, names = TypeAdapter(_Manifest).validate_python((manifest["cost"], manifest["runs"]))
    except CORRUPT_FILE_ERRORS:
        raise InputError(f"{manifest_path} is damaged; resume its runs one by one") from None
    if version != FORMAT:
        raise make_format_version_error(manifest_path, version, FORMAT)
    for name in names:
        if not (path / name).is_dir():
            raise InputError(
                f"{path / name} is missing; restore it, or remove it from {manifest_path}"
            )
        costs = read_resumed_config(path / name, {}, settings, trust_code).env_factory.costs
        if cost is not None and cost not in costs:
            raise InputError(f"{manifest_path}: {make_unknown_name_error('cost', cost, costs)}")
    for name in (SUMMARY_FILE, PLOT_FILE):  # resuming may make them stale
        (path / name).unlink(missing_ok=True)
    runs = [resume(path / name, trust_code=trust_code, **settings) for name in names]
    return _write_summary(path, runs, cost)


def _build_configs(
    task: TaskName,
    overrides: Mapping[str, Any],
    base: Config,
    seeds: Sequence[int],
    cost: str | None,
    budgets: Sequence[float],
) -> dict[str, Config]:
    """Return the config of each run, by the name of its directory."""
    variants: dict[str, Mapping[str, Any]] = {"": base.env_factory.costs}
    if cost is not None:
        swept = base.env_factory.costs[cost]
        changed = [type(swept)(**dict(swept) | {"budget": budget}) for budget in budgets]
        variants = {f"budget-{c.budget:.12g}-": {**variants[""], cost: c} for c in changed}
    train = overrides.get("train", {})
    return {
        f"{prefix}seed-{seed}": load_config(
            task, {**overrides, "costs": costs, "train": {**train, "seed": seed}}
        )
        for prefix, costs in variants.items()
        for seed in seeds
    }


def _write_summary(path: Path, runs: list[Run], cost: str | None) -> Experiment:
    experiment = Experiment(path, runs, cost)
    summary = experiment.to_dict()
    write_json(path / SUMMARY_FILE, summary)
    if cost is not None:
        with atomic_write(path / PLOT_FILE) as temp_path:
            temp_path.write_bytes(render_sweep_plot(cost, summary["groups"]))
        get_logger().info(f"Wrote {path / PLOT_FILE}")
    return experiment


def _summarize_runs(runs: list[dict[str, Any]]) -> dict[str, Any]:
    rewards = [run["reward"] for run in runs]
    return {
        "reward": fmean(rewards),
        "reward_deviation": stdev(rewards) if len(runs) > 1 else None,
        "metrics": {k: fmean(run["metrics"].get(k, 0) for run in runs) for k in runs[0]["metrics"]},
        "costs": {k: fmean(run["costs"][k]["mean"] for run in runs) for k in runs[0]["costs"]},
        "passed": sum(run["passed"] for run in runs),
        "within_budget": sum(bool(run["within_budget"]) for run in runs),
        "runs": runs,
    }
