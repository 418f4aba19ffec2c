"""The table of subcommands, and argument parsing with one-line errors."""

from collections.abc import Callable, Sequence
from inspect import BoundArguments
from typing import get_origin

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

from safe_mujoco.errors import InputError, make_unknown_name_error

type Command = Callable[..., int | None]
"""A subcommand: its signature defines its flags, and its docstring describes them.

It returns the exit status, or None for success.
"""

COMMANDS = {
    "demo": ("run_demo", "Train, evaluate and render the quadruped."),
    "tasks": ("list_tasks", "List the built-in tasks."),
    "inspect": ("inspect_model", "Describe a model and print a task file template."),
    "train": ("train_policy", "Train a policy, or resume a run."),
    "sweep": ("sweep_budgets", "Train under several budgets for one cost."),
    "eval": ("evaluate_policy", "Evaluate a policy against its budgets."),
    "render": ("render_episode", "Render an episode with its violations highlighted."),
    "report": ("write_html_report", "Write an HTML report of one or more runs."),
    "export": ("export_policy", "Export a policy as ONNX."),
    "bench": ("measure_throughput", "Measure training throughput."),
}
"""Each subcommand's function in the module of the same name, and its summary for `--help`.

Only the selected subcommand's module is imported.
"""


def parse_command(argv: Sequence[str]) -> tuple[Command, BoundArguments]:
    """Return the subcommand that `argv` selects, and its arguments with defaults applied."""
    app = _build_app()
    if argv and argv[0] not in (*COMMANDS, *app.help_flags):
        raise make_unknown_name_error("command", argv[0], COMMANDS)
    try:
        command, bound, _ = app.parse_args(argv, print_error=False, exit_on_error=False)
    except UnknownOptionError as error:
        raise _make_unknown_flag_error(error) from None
    except CycloptsError as error:
        raise InputError(f"{str(error).rstrip('.')}; see safe-mujoco {argv[0]} --help") from None
    bound.apply_defaults()
    return command, bound


def _build_app() -> App:
    app = App(
        name="safe-mujoco",
        help="Train and evaluate MuJoCo policies under cost budgets.",
        help_format="plaintext",
        version_flags=(),
        default_parameter=Parameter(negative=(), allow_repeating=True),
    )
    for index, (name, (function_name, summary)) in enumerate(COMMANDS.items()):
        import_path = f"safe_mujoco.cli.{name}:{function_name}"
        app.command(import_path, name=name, help=summary, sort_key=index)
    return app


def _make_unknown_flag_error(error: UnknownOptionError) -> InputError:
    """Return an error that lists the valid flags, or tables, closest to the unknown one."""
    flag = (error.token.keyword or error.token.value).partition("=")[0]
    names = [argument.name for argument in error.argument_collection if argument.show]
    tables = [
        argument.name.lstrip("-")
        for argument in error.argument_collection
        if argument.show and get_origin(argument.hint) is dict
    ]
    if "." in flag and tables:
        return make_unknown_name_error("table", flag.lstrip("-").partition(".")[0], tables)
    unknown = make_unknown_name_error("option", flag, (name for name in names if name[0] == "-"))
    hint = f"; for an option of your own agent, write --train.{flag.lstrip('-').replace('-', '_')}"
    return InputError(f"{unknown}{hint * ('train' in tables)}")
