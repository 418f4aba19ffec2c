"""Merging and validating the tables of a task file."""

from collections.abc import Mapping
from typing import Any

from safe_mujoco.errors import InputError
from safe_mujoco.utils.options import Options

type Table = dict[str, Any]


def get_table(parent: Mapping[str, Any], key: str, prefix: str = "") -> Table:
    """Return a copy of the table `parent[key]`, or an empty one. `prefix` is `parent`'s path."""
    table = parent.get(key, {})
    if not isinstance(table, Mapping):
        path = prefix + key
        raise InputError(f"{path} = {table!r} should be a table; write [{path}] above its options")
    return dict(table)


def merge_tables(base: Mapping[str, Any], update: Mapping[str, Any]) -> Table:
    """Return `base` with the values of `update`. Nested tables merge key by key."""
    merged = dict(base)
    for key, value in update.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_tables(base[key], value) if is_nested else value
    return merged


def validate_table[Settings: Options](
    path: str, table: Mapping[str, Any], settings_class: type[Settings]
) -> Settings:
    """Return `table` as settings. An error message starts with the table's `path`."""
    try:
        return settings_class(**table)
    except InputError as error:
        raise InputError(f"[{path}] {error}") from None
