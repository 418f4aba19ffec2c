"""The flags that subcommands share, including those that override the values of a task file."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, get_origin

from cyclopts import CoercionError, Group, Parameter, Token

from safe_mujoco.algorithms.settings import BUILT_IN_SETTINGS
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.errors import InputError
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.rendering.options import RenderOptions
from safe_mujoco.utils.options import Options

TRAIN_SETTINGS_CLASSES: tuple[type[Options], ...] = (TrainSettings, *BUILT_IN_SETTINGS.values())
"""The classes whose fields are the flags of the `[train]` table."""

TABLE_EXAMPLES = {
    "task": "--task.forward '[0, 1.5]'",
    "costs": "--costs.torque.budget 10",
    "train": "--train.cpo.kl 0.05",
    "eval": "--eval.max_episodes 400",
}
"""Each table of a task file that dotted flags can override, with an example for the help text."""

type _TokenTree = Sequence[Token] | Mapping[str, _TokenTree]


def _parse_toml_tokens(hint: Any, tokens: _TokenTree) -> Any:
    """Return a flag's last value, parsed as TOML; text that is not TOML stays a string.

    For dotted flags, `tokens` and the result are nested dicts. `hint` is the flag's type.
    """
    if isinstance(tokens, Mapping):
        return {key: _parse_toml_tokens(Any, subtree) for key, subtree in tokens.items()}
    token = tokens[-1]
    try:
        value = tomllib.loads(f"value = {token.value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = token.value
    if get_origin(hint) is dict and not isinstance(value, dict):
        raise ValueError(f"{token.value!r} is not a table; use {token.keyword}.KEY VALUE")
    return value


def _parse_integer_tokens(hint: Any, tokens: Sequence[Token]) -> int | list[int]:
    """Return an integer or a list of them. Cyclopts's own converter would round 2.5 to 2."""
    values: list[int] = []
    for token in tokens:
        try:
            values.append(int(token.value))
        except ValueError:
            raise CoercionError(token=token, target_type=int) from None
    return values[-1] if hint is int else values


def _make_flags_type(title: str, value_type: Any, help_texts: Mapping[str, str | None]) -> Any:
    """Return a parameter annotation with a TOML-valued flag for each key of `help_texts`.

    The parameter receives a dict of only the flags that were given, or None if there are none.
    `title` is the heading of these flags in the help text.
    """
    fields = {
        name: Annotated[
            value_type, Parameter(converter=_parse_toml_tokens, metavar="VALUE", help=text)
        ]
        for name, text in help_texts.items()
    }
    flags_class: Any = TypedDict("Flags", fields, total=False)  # pyright: ignore
    return Annotated[flags_class | None, Parameter(name="*", group=Group.create_ordered(title))]


def make_settings_flags(title: str, settings_classes: Iterable[type[Options]]) -> Any:
    """Return a parameter annotation with one flag for each field of `settings_classes`.

    The values are not validated, because the config layer does that after merging them with the
    task file. A field that several classes have takes its help text from the first.
    """
    help_texts: dict[str, str | None] = {}
    for settings_class in settings_classes:
        for name, field in settings_class.model_fields.items():
            help_texts.setdefault(name, field.description)
    return _make_flags_type(title, Any, help_texts)


if TYPE_CHECKING:
    type TrainFlags = dict[str, Any] | None
    type EvalFlags = dict[str, Any] | None
    type StyleFlags = dict[str, Any] | None
    type PathFlags = dict[str, Any] | None
else:
    TrainFlags = make_settings_flags("Training settings", TRAIN_SETTINGS_CLASSES)
    EvalFlags = make_settings_flags("Evaluation settings", [EvalSettings])
    StyleFlags = make_settings_flags("Video settings", [RenderOptions])
    PathFlags = _make_flags_type(
        "Task file overrides (dotted paths; values are TOML)",
        dict[str, Any],
        {
            name: f"Any value of [{name}], as in {example}."
            for name, example in TABLE_EXAMPLES.items()
        },
    )

_INTEGER = Parameter(converter=_parse_integer_tokens)
TASK_HELP = Parameter(help="A built-in task, a TOML task file or a Gymnasium id.")
ONE_OR_MORE = Parameter(consume_multiple=(1, None))
RunPath = Annotated[Path, Parameter(help="A run directory or a built-in task.")]
OutputDirectory = Annotated[
    Path | None, Parameter(name="--out", help="The run directory. By default, a new one in runs/.")
]
Seeds = Annotated[
    list[int] | None, _INTEGER, ONE_OR_MORE, Parameter(help="Train one run for each seed.")
]
EpisodeCount = Annotated[
    int | None,
    _INTEGER,
    Parameter(
        name="--episodes",
        help="Exact number of episodes to run. By default, as many as the verdict needs.",
    ),
]
EpisodeSeed = Annotated[
    int | None, _INTEGER, Parameter(help="Seed of the episodes. By default, 0.")
]
TensorBoardFlag = Annotated[bool, Parameter(help="Also log metrics for TensorBoard.")]
TrustCodeFlag = Annotated[
    bool, Parameter(help="Import and run the Python code that a run directory refers to.")
]
JsonFlag = Annotated[bool, Parameter(name="--json", help="Print the result as one JSON object.")]


def merge_overrides(
    path_flags: Mapping[str, Any] | None, **table_flags: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the flags that were given, nested like the tables of a task file.

    Args:
        path_flags: The values of the dotted flags, such as `--train.seed`, by table.
        table_flags: The values of the named flags, such as `--seed`, by table.
    """
    overrides = dict(path_flags or {})
    for table_name, flags in table_flags.items():
        for key, value in (flags or {}).items():
            table = overrides.setdefault(table_name, {})
            if key in table:
                raise InputError(
                    f"--{table_name}.{key} conflicts with --{key.replace('_', '-')};"
                    " give only one of them"
                )
            table[key] = value
    return overrides
