"""The base class of every group of settings that users write, in Python, TOML or flags."""

import datetime
import math
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from safe_mujoco.errors import InputError, make_unknown_name_error

MAX_EPISODES = 100_000
MAX_EPISODE_STEPS = 100_000  # steps
EpisodeSteps = Annotated[int, Field(gt=0, le=MAX_EPISODE_STEPS)]


def _encode_toml_values(value: Any) -> Any:
    """Replace what TOML holds and JSON cannot (`inf`, `nan`, dates) by `{"$toml": text}`."""
    if isinstance(value, Mapping):
        return {key: _encode_toml_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode_toml_values(item) for item in value]
    is_finite = not isinstance(value, float) or math.isfinite(value)
    if not is_finite or isinstance(value, datetime.date | datetime.time):
        return {"$toml": str(value)}
    return value


def decode_toml_values(value: Any) -> Any:
    """Invert `_encode_toml_values`."""
    if isinstance(value, list):
        return [decode_toml_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$toml"}:
        return tomllib.loads(f"value = {value['$toml']}")["value"]
    return {key: decode_toml_values(item) for key, item in value.items()}


Keywords = Annotated[
    Mapping[str, Any], BeforeValidator(decode_toml_values), PlainSerializer(_encode_toml_values)
]
"""Keyword arguments for the user's code, which a run directory stores exactly."""


class Options(BaseModel):
    """Immutable keyword settings. An invalid value raises a one-line `InputError`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        for name in values:
            if name not in fields:
                raise make_unknown_name_error("option", name, fields)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_format_validation_error(error, values)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _check_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse a boolean for a number; pydantic would read `budget = true` as 1."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not {bool, Any} & {annotation, *get_args(annotation)}:
            raise ValueError("it cannot be true or false")
        return value


class KindSettings(Options):
    """The `[task]` table of one kind of task."""

    train_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults of the `[train]` table that suit the kind."""


def check_ascending(value_range: tuple[float, float]) -> tuple[float, float]:
    """Return `value_range`, a `(low, high)` range, or raise `ValueError` if it is reversed."""
    if value_range[0] > value_range[1]:
        raise ValueError("give the lower number first")
    return value_range


def _format_validation_error(error: ValidationError, values: dict[str, Any]) -> str:
    first_error = error.errors()[0]
    reason = first_error["msg"].removeprefix("Value error, ")
    if not first_error["loc"]:
        return reason
    name = str(first_error["loc"][0])
    if name not in values:
        return f"{name} is required"
    return f"{name} = {values[name]!r}: {reason[0].lower()}{reason[1:]}"
