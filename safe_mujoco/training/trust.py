"""A run directory is data: the Python code that it names runs only with the user's consent."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from safe_mujoco.algorithms.settings import BUILT_IN_SETTINGS
from safe_mujoco.config.cost_tables import UntrustedCost
from safe_mujoco.config.task_file import Config, load_config
from safe_mujoco.costs import KINDS, Cost
from safe_mujoco.errors import InputError
from safe_mujoco.utils.user_code import LazyCode, get_code_name


class UntrustedEnvFactory:
    """Replaces the `EnvFactory` of a config with untrusted code. Only its settings can be read."""

    def __init__(self, config: Config, message: str) -> None:
        self.task, self.costs = config.env_factory.task, config.env_factory.costs
        self._message = message

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(self._message)


def restrict_code(config: Config, run_directory: Path, overrides: Mapping[str, Any]) -> Config:
    """Return `config`, with a factory that refuses to run if the directory names Python code.

    Code in `overrides` came from the caller, so it is trusted.
    """
    if not (names := find_code_names(config, overrides)):
        return config
    message = _format_refusal(run_directory, names)
    return replace(config, env_factory=UntrustedEnvFactory(config, message))


def check_trusted(config: Config) -> None:
    """Raise `InputError` if `restrict_code` found untrusted code in `config`."""
    if isinstance(config.env_factory, UntrustedEnvFactory):
        config.env_factory.get_budgets()


def check_trusted_algorithm(config: Config, run_directory: Path) -> None:
    """Raise `InputError` if training on an untrusted `config` would import a user's algorithm."""
    if config.algorithm.name not in BUILT_IN_SETTINGS and config.algorithm.user_class is None:
        raise InputError(_format_refusal(run_directory, [config.algorithm.name]))


def needs_trust_to_resume(config: Config) -> bool:
    """Return whether the run directory of `config` names any Python code."""
    has_user_cost = any(
        type(each) not in KINDS.values() for each in config.env_factory.costs.values()
    )
    has_user_algorithm = config.algorithm.name not in BUILT_IN_SETTINGS
    return (
        has_user_cost
        or has_user_algorithm
        or bool(config.train.network or find_code_names(config, {}))
    )


def find_code_names(config: Config, overrides: Mapping[str, Any]) -> list[str]:
    """Return the Python code, outside of `overrides`, that running the policy of `config` needs."""
    task, costs = config.env_factory.task, config.env_factory.costs
    settings = [(task, overrides.get("task", {})), (config.train, overrides.get("train", {}))]
    for name, cost in costs.items():
        if not isinstance(override := overrides.get("costs", {}).get(name, {}), Cost):
            settings.append((cost, override))
    names = [
        get_code_name(value)
        for table, overridden in settings
        for key, value in table
        if isinstance(value, LazyCode) and key not in overridden
    ]
    names += [cost.table["kind"] for cost in costs.values() if isinstance(cost, UntrustedCost)]
    names += getattr(task, "list_user_terms", list)()
    env_id = task.id or "" if config.kind == "gymnasium" else ""
    if ":" in env_id:  # Gymnasium imports the module before the colon
        names.append(env_id)
    elif env_id.startswith("SafeMujoco/"):  # its keywords are task-file tables
        tables = {key: task.options[key] for key in task.options.keys() & {"task", "costs"}}
        inner = load_config(task.options.get("name", env_id), tables, trust_code=False)
        names += find_code_names(inner, {})
    return names


def _format_refusal(run_directory: Path, names: list[str]) -> str:
    return (
        f"{run_directory} names the Python code {', '.join(map(repr, names))};"
        " if you trust it, pass --trust-code (in Python, trust_code=True)"
    )
