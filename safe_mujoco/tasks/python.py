"""The task kind `python`: a user-defined subclass of `Task`."""

import inspect
from collections.abc import Callable
from typing import Any, override

import mujoco
import torch

from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.physics.base import Physics
from safe_mujoco.tasks.task import Task, TaskSettings
from safe_mujoco.utils.options import Keywords
from safe_mujoco.utils.user_code import Code, get_code_name, resolve_code

SUPPORTED_DERIVED_FIELDS = (
    "xpos",
    "xquat",
    "xanchor",
    "xaxis",
    "site_xpos",
    "geom_xpos",
    "subtree_com",
    "cvel",
)
"""The `MjData` fields that both back ends compute after a reset as well as after a step."""


class PythonSettings(TaskSettings):
    """The `[task]` table of kind `python`."""

    task: Code
    """The `Task` subclass, or its name as `"module:Class"`."""
    options: Keywords = {}  # noqa: RUF012 - pydantic copies it
    """Keyword arguments for the class's `__init__` and `edit_scene`; each gets those it accepts."""

    @property
    @override
    def task_type(self) -> type[Task]:
        task_type = resolve_code(self.task)
        if not (inspect.isclass(task_type) and issubclass(task_type, Task)) or inspect.isabstract(
            task_type
        ):
            raise InputError(
                f"task = {get_code_name(self.task)!r} must be a subclass of sm.Task that"
                " implements `score`"
            )
        for name in set(task_type.derived) - set(SUPPORTED_DERIVED_FIELDS):
            raise make_unknown_name_error("derived field", name, SUPPORTED_DERIVED_FIELDS)
        return task_type

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        edit_scene, options = self.task_type.edit_scene, self._select_scene_options()
        try:
            inspect.signature(edit_scene).bind(spec, **options)
        except TypeError as error:
            raise InputError(
                f"{get_code_name(self.task)}.edit_scene: {error}; check [task] options, and that"
                " edit_scene is a @classmethod"
            ) from None
        edit_scene(spec, **options)
        try:
            spec.compile()
        except ValueError as error:
            reason = " ".join(str(error).split())
            raise InputError(
                f"{get_code_name(self.task)}.edit_scene gave an invalid model: {reason}"
            ) from None

    @override
    def make_task(self, physics: Physics, generator: torch.Generator) -> Task:
        task_type, scene_options = self.task_type, self._select_scene_options()
        # An option that neither method accepts is kept, so that `Signature.bind` reports it.
        options = {
            name: value
            for name, value in self.options.items()
            if name not in scene_options or _accepts_keyword(task_type, name, positional_count=2)
        }
        try:
            inspect.signature(task_type).bind(physics, generator, **options)
        except TypeError as error:
            raise InputError(f"{get_code_name(self.task)}: {error}; check [task] options") from None
        return task_type(physics, generator, **options)

    def _select_scene_options(self) -> dict[str, Any]:
        """Return the `options` that an override of `edit_scene` accepts; none without one."""
        task_type = self.task_type
        if inspect.getattr_static(task_type, "edit_scene") is vars(Task)["edit_scene"]:
            return {}
        return {
            name: value
            for name, value in self.options.items()
            if _accepts_keyword(task_type.edit_scene, name, positional_count=1)
        }


def _accepts_keyword(function: Callable[..., Any], name: str, positional_count: int) -> bool:
    """Return whether `function` accepts keyword `name` after `positional_count` arguments."""
    try:
        inspect.signature(function).bind_partial(*[None] * positional_count, **{name: None})
    except TypeError:
        return False
    return True
