"""Detection of module attributes that a script modified, which a new interpreter would lack."""

import functools
import sys
from collections.abc import Collection, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

MAX_ITEMS = 1000  # per container or array; a larger one is treated as a dataset, not a setting

_MAIN_MODULE_NAMES = {"__main__", "__mp_main__"}  # importing `multiprocessing` adds the alias
# torch has uppercase counters that training changes.
_EXCLUDED_PACKAGES = {*sys.stdlib_module_names, *_MAIN_MODULE_NAMES, "safe_mujoco", "torch"}
_FUNCTION_PREFIX = "function "
_FUNCTION_ATTRIBUTES = {
    classmethod: "__func__",
    staticmethod: "__func__",
    MethodType: "__func__",
    property: "fget",
    functools.partial: "func",
}


class Fingerprint(NamedTuple):
    """What an object's optional `compute_fingerprint` method returns."""

    packages: frozenset[str] = frozenset()
    """The top-level packages that define its behavior."""
    digest: bytes = b""
    """Of a seeded sample of its behavior."""


def get_fingerprint(target: Any) -> Fingerprint:
    """Return the fingerprint of `target`; an empty one if it has no `compute_fingerprint`."""
    return getattr(target, "compute_fingerprint", Fingerprint)()


def collect_module_settings(packages: Collection[str]) -> dict[str, dict[str, str]]:
    """Return a string that identifies each function and public data value, by module and name.

    Class attributes are included. An installed package has only the functions from the user's own
    files and, unless it is in `packages`, only uppercase numbers; its other data is internal state.
    """
    settings: dict[str, dict[str, str]] = {}
    for module_name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or module_name.partition(".")[0] in _EXCLUDED_PACKAGES:
            continue
        values: dict[str, Any] = dict(vars(module))
        is_installed = "-packages" in (values.get("__file__") or "-packages")
        for name, value in list(values.items()):
            if issubclass(type(value), type) and vars(value).get("__module__") == module_name:
                values |= {f"{name}.{key}": member for key, member in vars(value).items()}
        settings[module_name] = descriptions = {}
        for name, value in values.items():
            key = name.rpartition(".")[2]
            if (function := _unwrap_function(value)) is not None:
                if not is_installed or _is_user_function(function):
                    code = function.__code__
                    descriptions[name] = (
                        f"{_FUNCTION_PREFIX}{code.co_qualname}:{code.co_firstlineno}"
                    )
            elif key[:1] != "_" and _is_data(value):
                is_constant = key.isupper() and key == name and type(value) in (int, float)
                if is_constant or not is_installed:
                    descriptions[name] = repr(value)
                elif module_name.partition(".")[0] in packages:
                    descriptions[name] = _format_unordered(value)
    return settings


def find_changed_settings(
    parent: Mapping[str, Mapping[str, str]], worker: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """Return the qualified names whose descriptions differ between `parent` and `worker`.

    Both are results of `collect_module_settings`. A name that `worker` lacks counts as changed only
    if it is a function.
    """
    return [
        f"{module_name}.{name}"
        for module_name in parent.keys() & worker.keys()
        for name, description in parent[module_name].items()
        if worker[module_name].get(
            name, "" if description.startswith(_FUNCTION_PREFIX) else description
        )
        != description
    ]


def _unwrap_function(value: Any) -> FunctionType | None:
    """Return the Python function that `value` is or calls, if it has one."""
    while (attribute := _FUNCTION_ATTRIBUTES.get(type(value))) is not None:
        value = getattr(value, attribute)
    return value if type(value) is FunctionType else None


def _is_user_function(function: FunctionType) -> bool:
    """Return whether `function` is defined in `__main__` or outside installed packages."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _MAIN_MODULE_NAMES:
        return True
    path = function.__globals__.get("__file__") or "-packages"
    return package not in _EXCLUDED_PACKAGES and "-packages" not in path


def _format_unordered(value: Any) -> str:
    """Return `repr(value)`, with sorted items where their order may come from a hash."""
    if type(value) is dict:
        return repr(sorted(f"{key!r}: {_format_unordered(item)}" for key, item in value.items()))
    if type(value) in (list, tuple) and all(type(item) is str for item in value):
        return repr(sorted(value))
    return repr(value)


def _is_data(value: Any, depth: int = 3) -> bool:
    """Return whether `value` is a scalar, or a small container nested at most `depth` levels."""
    value_type = type(value)
    if value_type is np.ndarray:
        return value.size <= MAX_ITEMS and value.dtype != object
    if value_type in (list, tuple, dict):
        items = value.values() if value_type is dict else value
        return (
            depth > 0
            and len(value) <= MAX_ITEMS
            and all(_is_data(item, depth - 1) for item in items)
        )
    return (
        value is None or value_type in (bool, int, float, str) or issubclass(value_type, np.number)
    )
