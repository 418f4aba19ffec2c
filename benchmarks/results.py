"""Helpers of the learning benchmarks: train the runs, and store their results."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from safe_mujoco.cli.output import ExitStatus
from safe_mujoco.training.run_directory import EVALUATION_FILE

BENCHMARK_DIRECTORY = Path(__file__).parent
DOCS_DIRECTORY = BENCHMARK_DIRECTORY.parent / "docs"

Result = dict[str, Any]


def collect_results(
    jobs: Mapping[str, list[str]],
    runs_directory: Path,
    summarize_run: Callable[[Path], Result],
    benchmark_name: str,
) -> list[Result]:
    """Train the jobs in parallel, one thread per core, and merge their results into a file.

    Args:
        jobs: The arguments of `safe-mujoco train`, by run name.
        runs_directory: The parent of the run directories.
        summarize_run: Returns the result of a run directory.
        benchmark_name: The results are stored in `<benchmark_name>.jsonl`.

    Returns:
        The results sorted by run name, including the stored results of runs not in `jobs`.
    """

    def run_job(name: str) -> Result:
        _train_or_resume(runs_directory / name, jobs[name])
        return {"name": name} | summarize_run(runs_directory / name)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        new_results = list(pool.map(run_job, jobs))
    results_path = BENCHMARK_DIRECTORY / f"{benchmark_name}.jsonl"
    stored_results = map(json.loads, results_path.read_text().splitlines())
    results_by_name = {result["name"]: result for result in [*stored_results, *new_results]}
    results = [results_by_name[name] for name in sorted(results_by_name)]
    results_path.write_text("".join(json.dumps(result) + "\n" for result in results))
    return results


def read_report(run_directory: Path) -> dict[str, Any]:
    """Return the final evaluation report of the run in `run_directory`."""
    return json.loads((run_directory / EVALUATION_FILE).read_text())


def replace_table(page_path: Path, table: str) -> None:
    """Replace the Markdown table with the columns Task and Agent in `page_path` by `table`."""
    text = page_path.read_text(encoding="utf-8")
    text = re.sub(r"^\| Task \| Agent .*?\n\n", table + "\n\n", text, flags=re.M | re.S)
    page_path.write_text(text, encoding="utf-8")


def _train_or_resume(run_directory: Path, arguments: list[str]) -> None:
    """Train or resume the run in `run_directory`, unless it has already been evaluated."""
    if (run_directory / EVALUATION_FILE).exists():
        return
    if run_directory.exists():
        resume_flags = [flag for flag in arguments if flag.startswith(("--updates", "--aim"))]
        arguments = [f"--resume={run_directory}", *resume_flags]
    else:
        arguments = [*arguments, "--device=cpu", f"--out={run_directory}"]
    print(f"Training {run_directory}", flush=True)
    process = subprocess.run(
        [sys.executable, "-m", "safe_mujoco", "train", *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if process.returncode not in (ExitStatus.OK, ExitStatus.NOT_PASSED):
        sys.exit(process.stderr)
