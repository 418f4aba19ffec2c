"""Resolving `[train]` from its three layers: defaults, task file, overrides."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from safe_mujoco.algorithms.settings import BUILT_IN_SETTINGS, OTHER_COSTS, AlgorithmSettings
from safe_mujoco.config.algorithm_config import AlgorithmConfig
from safe_mujoco.config.tables import Table, get_table, merge_tables, validate_table
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.utils.user_code import get_code_name

PER_COST_OPTIONS = ("aim", "fixed_price")
ARCHITECTURE_OPTIONS = ("network", "hidden", "observation_history")
# Adam's first steps have the full learning rate in every weight, which disrupts a trained actor.
FINE_TUNING_DEFAULTS = {"critic_warmup": 30, "learning_rate": 2e-4}
FINE_TUNING_EASE = 0.3


def resolve_train_table(
    kind_defaults: Mapping[str, Any], file_table: Table, override_table: Table
) -> tuple[TrainSettings, AlgorithmConfig]:
    """Merge the layers in order, and split the result into shared and algorithm options.

    Within a layer, the agent's own table, such as `[train.cpo]`, takes precedence. An option that
    the agent ignores is an error there and in `override_table`, but not in the file's `[train]`,
    which several agents share.
    """
    agent = (file_table | override_table).get("agent", TrainSettings.model_fields["agent"].default)
    name = get_code_name(agent) if callable(agent) else str(agent)
    if name not in BUILT_IN_SETTINGS and ":" not in name:
        error = make_unknown_name_error("agent", name, BUILT_IN_SETTINGS)
        raise InputError(f"[train] {error}; or give module:Class")
    file_shared, file_own = _split_layer(file_table, name)
    overrides = _merge_options(*_split_layer(override_table, name))
    defaults = {**BUILT_IN_SETTINGS.get(name, AlgorithmSettings).train_defaults, **kind_defaults}
    file_options = _merge_options(file_shared, file_own)
    table = _merge_options(defaults, file_options, overrides)
    if table.get("init_from") is not None:
        table = _apply_fine_tuning_defaults(table, name, {*file_options, *overrides}, overrides)
    settings, algorithm = _split_options("train", table, name, {*file_own, *overrides})
    unused = algorithm.settings.find_unused_options() if name in BUILT_IN_SETTINGS else {}
    for option in unused.keys() & overrides.keys():
        raise InputError(f"[train] `{option}` has no effect with {unused[option]}; omit it")
    if callable(agent):
        algorithm = AlgorithmConfig(name, algorithm.options, algorithm.required_options, agent)
    return settings, algorithm


def _apply_fine_tuning_defaults(
    table: Table, agent: str, given_options: Collection[str], overrides: Table
) -> Table:
    """Return the merged `table` with the defaults of a run that has `init_from`.

    `given_options` are the keys of the task file and of `overrides`. The `noise` and `ease` of a
    layer before the one that sets `init_from` suit a random initial policy, so they are replaced.
    """
    settings, _ = _split_options("train", table, agent, set())
    schedules = {
        "noise": math.sqrt(settings.noise * settings.final_noise),
        "ease": FINE_TUNING_EASE,
    }
    kept_options = overrides if "init_from" in overrides else given_options
    return (
        {k: v for k, v in table.items() if k in given_options or k not in ARCHITECTURE_OPTIONS}
        | {k: v for k, v in FINE_TUNING_DEFAULTS.items() if k not in given_options}
        | {k: v for k, v in schedules.items() if k not in kept_options}
    )


def _split_layer(layer: Table, agent: str) -> tuple[Table, Table]:
    """Return the shared options of `layer`, and its table for `agent`; validate all tables."""
    names = [key for key in layer if key in BUILT_IN_SETTINGS or ":" in key]
    own_tables = {name: get_table(layer, name, "train.") for name in names}
    for name, table in own_tables.items():
        _split_options(f"train.{name}", table, name, set(table))
    return {key: layer[key] for key in layer if key not in names}, own_tables.get(agent, {})


def _merge_options(*tables: Table) -> Table:
    merged: Table = {}
    for table in tables:
        if "updates" in table:  # an earlier `steps` would take precedence over it
            merged.pop("steps", None)
        if table.keys() & {"horizon", "cpu_worlds"}:  # `cpu_horizon` suited their earlier values
            merged.pop("cpu_horizon", None)
        for option in PER_COST_OPTIONS:  # an earlier number still applies to the other costs
            if isinstance(table.get(option), Mapping) and isinstance(
                merged.get(option), int | float
            ):
                merged[option] = {OTHER_COSTS: merged[option]}
        merged = merge_tables(merged, table)
    return merged


def _split_options(
    path: str, table: Table, agent: str, required_options: set[str]
) -> tuple[TrainSettings, AlgorithmConfig]:
    shared = {key: table[key] for key in table if key in TrainSettings.model_fields}
    algorithm = AlgorithmConfig(
        agent, {k: table[k] for k in table if k not in shared}, required_options
    )
    try:
        if agent in BUILT_IN_SETTINGS:
            _ = algorithm.settings
    except InputError as error:
        raise InputError(str(error).replace("[train]", f"[{path}]", 1)) from None
    return validate_table(path, shared | {"agent": agent}, TrainSettings), algorithm
