"""Test helpers that wait for conditions and subprocesses, with a timeout."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

PROCESS_TIMEOUT = 300  # s


def wait_until(condition, timeout=PROCESS_TIMEOUT):
    """Poll `condition` until it returns true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.005)


def run_python(*arguments, **environment_variables):
    """Run a new interpreter that can import the test helpers, and assert exit status 0."""
    search_path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)} | environment_variables
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment,
        timeout=PROCESS_TIMEOUT,
    )
    assert result.returncode == 0, result.stderr
    return result


def list_worker_processes():
    """Return the child processes that run `worker_process`."""
    children = psutil.Process().children()
    return [child for child in children if "worker_process" in " ".join(child.cmdline())]
