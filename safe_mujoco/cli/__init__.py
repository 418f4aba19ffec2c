"""The `safe-mujoco` command, with one module for each subcommand.

Each subcommand imports heavy libraries (torch, matplotlib) inside its function, so that `--help`
and the other subcommands do not load them.
"""

import os
import sys
from collections.abc import Sequence

from safe_mujoco.cli.output import ExitStatus
from safe_mujoco.cli.parser import parse_command
from safe_mujoco.errors import InputError, SimulationError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (default: `sys.argv[1:]`), and return the exit status."""
    # OpenMP reads this when torch is first imported. Threads that busy-wait between operations
    # slow learning twentyfold whenever another process is using the cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        command, bound = parse_command(sys.argv[1:] if argv is None else argv)
        if bound.arguments.get("trust_code", True) or bound.arguments.get("task"):
            sys.path.append("")  # trusted files may name modules in the working directory
        return command(*bound.args, **bound.kwargs) or ExitStatus.OK
    except (InputError, OSError, SimulationError) as error:
        print(f"safe-mujoco: {error}", file=sys.stderr)
        is_simulation_error = isinstance(error, SimulationError)
        return ExitStatus.SIMULATION_ERROR if is_simulation_error else ExitStatus.INPUT_ERROR
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
