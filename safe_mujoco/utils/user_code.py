"""Users' functions and classes in settings."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from safe_mujoco.errors import InputError


class LazyCode:
    """A function or class that is named `"module:name"`, and imported when it is first called."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Import the code if necessary, and call it."""
        if self._function is None:
            self._function = _import_code(self.name)
        return self._function(*arguments, **keywords)

    def __repr__(self) -> str:
        return repr(self.name)


def _import_code(name: str) -> Callable[..., Any]:
    try:
        if name.startswith("__main__:"):  # by now that is the main module of another script
            raise ImportError("it was defined in a script")
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {name!r} ({error}); put it in a module on PYTHONPATH. For a stored"
            " run, you can pass it again to sm.load or sm.resume as `env`, `costs`,"
            " `network` or `agent`"
        ) from None


def resolve_code(code: Callable[..., Any]) -> Callable[..., Any]:
    """Return `code` itself, or the object that a `LazyCode` names."""
    return _import_code(code.name) if isinstance(code, LazyCode) else code


def is_importable(code: Callable[..., Any]) -> bool:
    """Return whether `get_code_name(code)` resolves to `code` in another process."""
    try:
        return isinstance(code, LazyCode) or _import_code(get_code_name(code)) == code
    except InputError:
        return False


def get_code_name(code: Callable[..., Any]) -> str:
    """Return the `"module:name"` of a function or class."""
    if isinstance(code, LazyCode):
        return code.name
    if inspect.ismethod(code) and not inspect.isclass(code.__self__):
        return f"{code.__module__}:<method {code.__qualname__}>"  # a name would lose `self`
    return f"{getattr(code, '__module__', '')}:{getattr(code, '__qualname__', '<object>')}"


Code = Annotated[
    Callable[..., Any],
    BeforeValidator(lambda value: LazyCode(value) if isinstance(value, str) else value),
    PlainSerializer(get_code_name),
]
"""A function or class, or its name. A run directory stores the name, never the code."""
