"""The package's exceptions. Each message is one line with the cause and the remedy."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An argument, setting or file from the user is invalid. The CLI exits with status 2."""


class SimulationError(RuntimeError):
    """The simulation cannot be measured, so no safety verdict is possible."""


def format_suggestions(name: str, valid_names: Iterable[str], max_count: int = 4) -> str:
    """Return an error message clause with the `max_count` valid names most similar to `name`."""
    names_by_key = {valid_name.casefold(): valid_name for valid_name in valid_names}
    keys = difflib.get_close_matches(name.casefold(), names_by_key, max_count, cutoff=0)
    return "closest: " + ", ".join(names_by_key[key] for key in keys) if keys else "there are none"


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`.

    `category` is the kind of name, such as "option" or "joint".
    """
    return InputError(f"unknown {category} {name!r}; {format_suggestions(name, valid_names)}")


def make_format_version_error(path: object, version: object, supported_version: int) -> InputError:
    """Return the error for a file at `path` whose format `version` is not `supported_version`."""
    return InputError(
        f"{path} has format {version!r}, not {supported_version}; upgrade safe_mujoco"
    )
