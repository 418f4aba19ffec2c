"""The program that a worker process runs. It exchanges pickles over stdin and stdout.

It is run as a script and imports only the standard library at first, because `sys.path` arrives
in the first message.
"""

import contextlib
import importlib.util
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import IO, Any

type ModuleLocation = tuple[str | None, list[str] | None]
"""A module's file, and a package's search path."""


class ParentModuleFinder:
    """Finds modules that the parent loaded from outside `sys.path`, as test runners do."""

    def __init__(self, locations: Mapping[str, ModuleLocation]) -> None:
        self._locations = locations

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return the spec of the parent's module `name`, or None if the parent has none."""
        if name not in self._locations:
            return None
        file, search_path = self._locations[name]
        if file is None:
            return ModuleSpec(name, None, is_package=True)
        return importlib.util.spec_from_file_location(
            name, file, submodule_search_locations=search_path
        )


def serve_requests(requests: IO[bytes], responses: IO[bytes]) -> None:
    """Build one object, then call its methods on request until `requests` is closed."""
    sys.path[:], sys.argv[:], locations, env_specs, factory_bytes = pickle.load(requests)
    finder: Any = ParentModuleFinder(locations)
    sys.meta_path.append(finder)
    from safe_mujoco.errors import InputError, SimulationError
    from safe_mujoco.utils.module_settings import collect_module_settings, get_fingerprint

    def send_response(value: Any) -> None:
        responses.write(pickle.dumps(value))
        responses.flush()

    try:
        factory = pickle.loads(factory_bytes)
        _register_env_specs(env_specs)
        with contextlib.closing(factory()) as target:
            fingerprint = get_fingerprint(target)
            send_response((fingerprint, collect_module_settings(fingerprint.packages)))
            while requests.peek(1):  # pyright: ignore[reportAttributeAccessIssue]
                method, argument = pickle.load(requests)
                send_response(getattr(target, method)(argument))
    except (InputError, SimulationError) as error:
        send_response(error)
    except Exception:
        send_response(
            RuntimeError(
                f"an env raised an exception in a worker process:\n{traceback.format_exc()}"
            )
        )


def _register_env_specs(env_specs: Mapping[str, bytes]) -> None:
    """Copy the parent's Gymnasium registry, which includes the envs that its script registered."""
    import gymnasium as gym

    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, spec in env_specs.items():
        with contextlib.suppress(Exception):  # an unrelated spec must not stop training
            gym.registry[env_id] = pickle.loads(spec)


def run_worker() -> None:
    """Serve requests, and ignore SIGINT and SIGTERM so that only the parent handles them."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)  # child processes would inherit SIG_IGN
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # an env's own output must not reach `responses`
    with contextlib.suppress(EOFError, BrokenPipeError), responses:  # the parent has exited
        serve_requests(requests, responses)


if __name__ == "__main__":
    run_worker()
