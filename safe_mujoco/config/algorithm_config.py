"""The algorithm that `agent` names, and its options."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from safe_mujoco.algorithms.settings import BUILT_IN_SETTINGS, AlgorithmSettings
from safe_mujoco.config.tables import merge_tables, validate_table
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.utils.user_code import LazyCode, resolve_code

if TYPE_CHECKING:
    from safe_mujoco.algorithms.base import Algorithm


@dataclass(frozen=True)
class AlgorithmConfig:
    """A user's algorithm is imported only by `load_class` and `settings`, which training calls."""

    name: str
    """A built-in name, or `module:Class`."""
    options: Mapping[str, Any]
    """The `[train]` values that are not `TrainSettings`. Some may be for other algorithms."""
    required_options: Collection[str] = ()
    """The names among `options` that this algorithm must not ignore."""
    user_class: Callable[..., Any] | None = None
    """The class that `name` names, if it was passed as an object."""

    @property
    def label(self) -> str:
        """The name without its module, for directory names."""
        return self.name.rpartition(":")[2].rpartition(".")[2]

    @property
    def title(self) -> str:
        """The name for people: a built-in one in uppercase, or the class's own."""
        return self.name.upper() if self.name in BUILT_IN_SETTINGS else self.label

    def load_class(self) -> type["Algorithm"]:
        """Import and return the algorithm's class."""
        from safe_mujoco.algorithms.base import Algorithm

        if self.name in BUILT_IN_SETTINGS:
            return pkgutil.resolve_name(f"safe_mujoco.algorithms.{self.name}:{self.name.upper()}")
        found = self.user_class or resolve_code(LazyCode(self.name))
        is_subclass = inspect.isclass(found) and issubclass(found, Algorithm)
        if not is_subclass or inspect.isabstract(found):
            raise InputError(
                f"agent = {self.name!r} must be a subclass of sm.Algorithm with `update_actor`"
            )
        return found  # pyright: ignore[reportReturnType]

    @functools.cached_property
    def settings(self) -> AlgorithmSettings:
        """The validated options."""
        settings_class = BUILT_IN_SETTINGS.get(self.name) or self.load_class().Settings
        fields = settings_class.model_fields
        for option in fields.keys() & TrainSettings.model_fields.keys():
            raise InputError(
                f"agent = {self.name!r} redefines the [train] option {option!r}; rename it"
            )
        for option in (option for option in self.options if option not in fields):
            owners = [
                name for name, each in BUILT_IN_SETTINGS.items() if option in each.model_fields
            ]
            if not owners:
                valid = [*TrainSettings.model_fields, *fields]
                raise InputError(f"[train] {make_unknown_name_error('option', option, valid)}")
            if option in self.required_options:
                raise InputError(
                    f"[train] `{option}` requires agent = {' or '.join(map(repr, owners))};"
                    f" got agent = {self.name!r}, which ignores it"
                )
        values = {option: value for option, value in self.options.items() if option in fields}
        defaults = {
            option: fields[option].get_default(call_default_factory=True) for option in values
        }
        values = merge_tables(defaults, values)
        return validate_table("train", values, settings_class)

    def scale_to_run(self, update_count: int) -> Self:
        """Return a copy with every option set, as suits a run of `update_count` updates."""
        return replace(self, options=dict(self.settings.scale_to_run(update_count)))
