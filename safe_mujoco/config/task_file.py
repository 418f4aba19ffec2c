"""Task files: finding them, applying overrides, and validating the result."""

import pkgutil
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.config.algorithm_config import AlgorithmConfig
from safe_mujoco.config.cost_tables import dump_costs, resolve_costs
from safe_mujoco.config.tables import Table, get_table, merge_tables, validate_table
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.config.train_table import resolve_train_table
from safe_mujoco.envs.factory import EnvFactory
from safe_mujoco.errors import InputError, format_suggestions, make_unknown_name_error
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.wrappers.env_creation import get_portable_id, is_env

FORMAT = 1
TOP_LEVEL_KEYS = ("format", "task", "costs", "train", "eval")

_NATIVE = "envs.native.factory:NativeEnvFactory"
TASK_KINDS = {
    "walk": ("tasks.locomotion.walk:WalkSettings", _NATIVE),
    "navigate": ("tasks.navigation.navigate:NavigateSettings", _NATIVE),
    "reach": ("tasks.manipulation.reach:ReachSettings", _NATIVE),
    "push": ("tasks.manipulation.push:PushSettings", _NATIVE),
    "lift": ("tasks.manipulation.lift:LiftSettings", _NATIVE),
    "velocity": ("tasks.locomotion.velocity:VelocitySettings", _NATIVE),
    "python": ("tasks.python:PythonSettings", _NATIVE),
    "gymnasium": (
        "envs.gymnasium.factory:GymnasiumSettings",
        "envs.gymnasium.factory:GymnasiumEnvFactory",
    ),
    "mjlab": ("envs.mjlab.factory:MjlabSettings", "envs.mjlab.factory:MjlabEnvFactory"),
}
"""Each kind's settings and factory. They are imported on use, since some need torch or mjlab."""

type TaskName = str | Path | Callable[..., Any]


@dataclass(frozen=True)
class Config:
    """A task with its costs, and the settings of its training and evaluation."""

    name: str
    kind: str
    env_factory: EnvFactory
    train: TrainSettings
    algorithm: AlgorithmConfig
    eval: EvalSettings

    def dump_env_tables(self) -> Table:
        """Return the `[task]` and `[costs]` tables with JSON values, defaults included."""
        return {
            "task": {"kind": self.kind, **self.env_factory.task.model_dump(mode="json")},
            "costs": dump_costs(dict(self.env_factory.costs)),
        }

    def dump_train_table(self) -> Table:
        """Return the `[train]` table with JSON values, defaults included."""
        return self.train.model_dump(mode="json") | self.algorithm.settings.model_dump(mode="json")

    def dump_tables(self) -> Table:
        """Return a whole task file with JSON values, defaults included."""
        tables = {"train": self.dump_train_table(), "eval": self.eval.model_dump(mode="json")}
        return {"format": FORMAT} | self.dump_env_tables() | tables


def load_config(
    task: TaskName, overrides: Mapping[str, Any] | None = None, trust_code: bool = True
) -> Config:
    """Return the config of a built-in task, a task file, a Gymnasium id or an env factory.

    `overrides` are nested like a task file's tables. Without `trust_code`, no cost is imported.
    """
    name, tables, directory = read_task(task)
    try:
        return parse_config(name, tables, directory, overrides or {}, trust_code)
    except InputError as error:
        raise InputError(f"{name if callable(task) else task}: {error}") from None


def build_overrides(costs: Mapping[str, Any] | None, settings: Mapping[str, Any]) -> Table:
    """Return the keyword arguments of `train` as the tables of a task file."""
    evaluation = {name: settings[name] for name in settings if name in EvalSettings.model_fields}
    train = {name: settings[name] for name in settings if name not in evaluation}
    return {"costs": costs or {}, "train": train, "eval": evaluation}


def parse_config(
    name: str, tables: Table, directory: Path, overrides: Mapping[str, Any], trust_code: bool
) -> Config:
    """Return the config of a task file's `tables`, whose paths are relative to `directory`."""
    if tables.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"format is {tables['format']!r}; this version reads only format = {FORMAT}"
        )
    for key in (*tables, *overrides):
        if key not in TOP_LEVEL_KEYS:
            raise make_unknown_name_error("table", key, TOP_LEVEL_KEYS)
    layers = {
        key: (get_table(tables, key), get_table(overrides, key)) for key in TOP_LEVEL_KEYS[1:]
    }
    task_table = merge_tables(*layers["task"])
    if "kind" not in task_table:
        raise InputError(f"[task] needs a kind, one of: {', '.join(TASK_KINDS)}")
    if (kind := str(task_table.pop("kind"))) not in TASK_KINDS:
        raise InputError(f"[task] unknown kind {kind!r}; {format_suggestions(kind, TASK_KINDS)}")
    settings_class, factory_class = (
        pkgutil.resolve_name(f"safe_mujoco.{path}") for path in TASK_KINDS[kind]
    )
    costs = resolve_costs(*layers["costs"], trust_code)
    train, algorithm = resolve_train_table(settings_class.train_defaults, *layers["train"])
    task = validate_table("task", task_table, settings_class)
    evaluation = validate_table("eval", merge_tables(*layers["eval"]), EvalSettings)
    return Config(
        name, kind, factory_class(task, costs, directory.resolve()), train, algorithm, evaluation
    )


def read_task(task: TaskName) -> tuple[str, Table, Path]:
    """Return the name of `task`, its tables, and the directory that their paths are relative to."""
    if is_env(task):
        raise InputError("training needs many envs; give a function that makes one, or its id")
    if callable(task):
        name = _sanitize_name(getattr(task, "__name__", "env"))
        return name, {"task": {"kind": "gymnasium", "factory": task}}, Path()
    text = str(task)
    path = list_built_in_tasks().get(text.removeprefix("SafeMujoco/"), Path(task))
    if path.is_file():
        return path.stem, _read_toml(path), path.parent
    if path.suffix == ".toml":
        raise InputError(f"there is no task file at {path}; check the path")
    if text in gym.registry or ":" in text:
        name = _sanitize_name(text.split(":")[-1])
        return name, {"task": {"kind": "gymnasium", "id": get_portable_id(text)}}, Path()
    env_ids = [name for name in gym.registry if not name.startswith("SafeMujoco/")]
    raise make_unknown_name_error("task", text, [*list_built_in_tasks(), *env_ids])


def _sanitize_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-")


def _read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML task file: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
