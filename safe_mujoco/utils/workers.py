"""A process pool with one stateful object per process, whose methods are called in parallel."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from safe_mujoco.errors import InputError, SimulationError
from safe_mujoco.utils import worker_process
from safe_mujoco.utils.logging import log_once
from safe_mujoco.utils.module_settings import (
    collect_module_settings,
    find_changed_settings,
    get_fingerprint,
)

CLOSE_TIMEOUT = 60  # s; closing an env may write a video


def get_core_count() -> int:
    """Return the number of CPU cores that this process can use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def split_evenly(items: Sequence[int], max_chunk_count: int) -> list[list[int]]:
    """Split `items` in order into at most `max_chunk_count` non-empty chunks of similar size."""
    return [chunk.tolist() for chunk in np.array_split(items, min(max_chunk_count, len(items)))]


class Workers:
    """Builds the first object in this process, and each other in a new Python interpreter.

    A forked process deadlocks on the threads of OpenGL or `mujoco.batch`, and `multiprocessing`'s
    other start methods run the user's script again. Factories are sent with cloudpickle; if that
    fails, or a worker would build a different object, every object is built in this process.
    """

    def __init__(self, factories: Sequence[Callable[[], Any]]) -> None:
        self._local_objects: list[Any] = []
        self._processes: list[_WorkerProcess] = []
        self._is_idle = False
        try:
            if (fallback_reason := self._start_workers(factories)) is not None:
                log_once(f"Stepping every env on one core: {fallback_reason}")
                for process in self._processes:
                    process.close_requests()
                    process.wait_for_exit(CLOSE_TIMEOUT)
                self._processes.clear()
                for factory in factories[len(self._local_objects) :]:
                    self._local_objects.append(factory())
        except BaseException:
            self.close()
            raise

    def call_method(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        """Call `method` of each object with its own element of `arguments`; return the results."""
        self._is_idle, local_count = False, len(self._local_objects)
        for process, argument in zip(self._processes, arguments[local_count:], strict=True):
            process.send_request((method, argument))
        local_calls = zip(self._local_objects, arguments, strict=False)
        results = [getattr(target, method)(argument) for target, argument in local_calls]
        return results + self._receive_responses()

    def close(self) -> None:
        """Close every object. Workers that are still running a request are killed."""
        with contextlib.ExitStack() as stack:
            for process in self._processes:
                process.close_requests()
                stack.callback(process.wait_for_exit, CLOSE_TIMEOUT if self._is_idle else 0)
            for target in self._local_objects:
                stack.callback(target.close)

    def _start_workers(self, factories: Sequence[Callable[[], Any]]) -> str | None:
        """Build the first object in this process, and each other object in a new worker.

        Return the reason why the workers cannot be used, or None if they are ready.
        """
        try:
            payloads = [cloudpickle.dumps(factory) for factory in factories[1:]]
        except Exception as error:  # `__reduce__` can raise any type
            return f"its factory cannot be pickled ({error})"
        self._processes += (_WorkerProcess() for _ in payloads)
        import_state = _collect_import_state() if payloads else ()
        for process, payload in zip(self._processes, payloads, strict=True):
            process.send_request((*import_state, payload))
        self._local_objects += (factory() for factory in factories[:1])
        return self._find_worker_mismatch(factories[1]) if payloads else None

    def _find_worker_mismatch(self, factory: Callable[[], Any]) -> str | None:
        """Wait for the workers to start, and return how they differ from this process, or None."""
        fingerprint = get_fingerprint(self._local_objects[0])
        try:
            responses = self._receive_responses()
        except SimulationError:
            raise
        except (InputError, RuntimeError) as error:
            return f"a new interpreter cannot create it ({str(error).strip().splitlines()[-1]})"
        settings = collect_module_settings(fingerprint.packages)
        for _, worker_settings in responses:
            for name in find_changed_settings(settings, worker_settings):
                return f"{name} has a different value in a new interpreter"
        if all(each.digest == fingerprint.digest for each, _ in responses):
            return None
        with contextlib.closing(factory()) as control:  # unseeded randomness differs here too
            is_repeatable = get_fingerprint(control).digest == fingerprint.digest
        return "a seeded rollout differs in a new interpreter" if is_repeatable else None

    def _receive_responses(self) -> list[Any]:
        responses = [process.receive_response() for process in self._processes]
        self._is_idle = True
        return responses


class _WorkerProcess:
    """The parent's handle to one subprocess that runs `worker_process`."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", worker_process.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._responses = self._process.stdin, self._process.stdout

    def send_request(self, request: Any) -> None:
        with self._raise_on_process_exit():
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def receive_response(self) -> Any:
        with self._raise_on_process_exit():
            response = pickle.load(self._responses)
        if isinstance(response, Exception):
            raise response
        return response

    def close_requests(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()

    def wait_for_exit(self, timeout: float) -> None:
        """Wait `timeout` seconds for the process to exit, then kill it."""
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()
            self._responses.close()

    @contextlib.contextmanager
    def _raise_on_process_exit(self) -> Generator[None]:
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):
            self.wait_for_exit(timeout=5)
            raise SimulationError(
                f"an env's worker process died with exit status {self._process.returncode};"
                " check whether the env crashed or ran out of memory"
            ) from None


def _collect_import_state() -> tuple[Any, ...]:
    """Return `sys.path`, `sys.argv`, module locations and pickled Gymnasium specs for a worker."""
    locations: dict[str, worker_process.ModuleLocation] = {}
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and "__spec__" in (attributes := vars(module)):
            search_path = attributes.get("__path__")
            is_list = isinstance(search_path, list)
            locations[name] = attributes.get("__file__"), search_path if is_list else None
    env_specs: dict[str, bytes] = {}
    for env_id, spec in gym.registry.items():
        with contextlib.suppress(Exception):  # an unrelated spec must not stop training
            env_specs[env_id] = cloudpickle.dumps(spec)
    return sys.path, sys.argv, locations, env_specs
