"""The run directory: its location, its lock, `run.json` and `metrics.jsonl`."""

import contextlib
import itertools
import json
import shutil
import sys
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import filelock
from pydantic import BaseModel

from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.config.migrations import migrate_run_record
from safe_mujoco.config.task_file import Config, parse_config
from safe_mujoco.errors import InputError, format_suggestions, make_format_version_error
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.training.trust import restrict_code
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS
from safe_mujoco.utils.files import TEMP_PREFIX, write_json

FORMAT = 4
RUN_FILE, POLICY_FILE, CHECKPOINT_FILE = "run.json", "policy.npz", "checkpoint.npz"
METRICS_FILE, EVALUATION_FILE, LOCK_FILE = "metrics.jsonl", "evaluation.json", ".lock"
INITIAL_POLICY_FILE = "initial_policy.npz"  # a copy of the policy that `init_from` names
TENSORBOARD_DIRECTORY = "tensorboard"
EXPERIMENT_FILE = "experiment.json"  # in a directory of runs
RECORDED_PACKAGES = (
    "safe_mujoco",
    "mujoco",
    "torch",
    "numpy",
    "scipy",
    "gymnasium",
    "warp",
    "mujoco_warp",
)


class _MetricsRow(BaseModel, strict=True, defer_build=True):
    """The keys of a row of metrics that reports read."""

    steps: int
    reward: float
    costs: dict[str, float]
    prices: dict[str, float] = {}


def choose_run_directory(out: str | Path | None, stem: str) -> Path:
    """Return `out` if it is new or empty; without it, the first unused of `runs/stem[-N]`."""
    if out:
        _check_unused(Path(out))
        return Path(out)
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


@contextlib.contextmanager
def lock_run_directory(run_directory: Path) -> Generator[None]:
    """Exclude other training processes, and delete the temporary files of a killed one."""
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run_directory / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is training in {run_directory}; stop it first") from None
    with lock:
        for temp_path in run_directory.glob(f"{TEMP_PREFIX}*"):
            shutil.rmtree(temp_path)
        yield


def create_run_directory(
    run_directory: Path,
    config: Config,
    device: str,
    tensorboard: bool,
    initial_policy: ActorPolicy | None,
) -> None:
    """Write the model, the settings and any `initial_policy` into a new or empty directory."""
    _check_unused(run_directory)
    tables = config.dump_tables()
    run_directory.mkdir(parents=True, exist_ok=True)
    tables["task"] |= config.env_factory.save_files(run_directory)
    if initial_policy is not None:
        initial_policy.write_file(run_directory / INITIAL_POLICY_FILE)
    record = {"format": FORMAT, "name": config.name, **_describe_platform(device), "config": tables}
    write_json(run_directory / RUN_FILE, record)
    if tensorboard:
        (run_directory / TENSORBOARD_DIRECTORY).mkdir()


def write_train_table(run_directory: Path, config: Config, device: str) -> None:
    """Update `run.json` for a resumed run."""
    record = _read_record(run_directory) | _describe_platform(device)
    record["config"]["train"] = config.dump_train_table()
    write_json(run_directory / RUN_FILE, record)


def read_config(
    run_directory: Path, overrides: Mapping[str, Any], trust_code: bool = False
) -> Config:
    """Return the stored config. Without `trust_code`, it runs no code that the directory names."""
    path = run_directory / RUN_FILE
    if (run_directory / EXPERIMENT_FILE).is_file():
        raise InputError(
            f"{run_directory} is a directory of runs; give one of them, or resume them all with"
            f" safe-mujoco train --resume {run_directory}"
        )
    if not path.is_file():
        siblings = [str(each.parent) for each in run_directory.parent.glob(f"*/{RUN_FILE}")]
        hint = format_suggestions(str(run_directory), [*siblings, *list_built_in_tasks()])
        raise InputError(f"{run_directory} is not a run directory or a built-in task; {hint}")
    try:
        record = _read_record(run_directory)
        config = parse_config(
            str(record["name"]), record["config"], run_directory, overrides, trust_code
        )
        return config if trust_code else restrict_code(config, run_directory, overrides)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except CORRUPT_FILE_ERRORS:
        raise InputError(f"{path} is damaged; restore it from a copy") from None


def append_metrics(run_directory: Path, row: dict[str, Any]) -> None:
    """Append `row` to `metrics.jsonl`. NumPy and torch values are converted to lists or numbers."""
    line = json.dumps(row, default=lambda values: values.tolist())
    with (run_directory / METRICS_FILE).open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def truncate_metrics(run_directory: Path, row_count: int) -> None:
    """Keep only the first `row_count` rows of `metrics.jsonl`; later ones may be incomplete."""
    if (path := run_directory / METRICS_FILE).is_file():
        with path.open("rb+") as file:
            lines = itertools.islice(file, row_count)
            file.truncate(sum(len(line) for line in lines if line.endswith(b"\n")))


def read_metrics(run_directory: Path) -> list[dict[str, Any]]:
    """Return the complete rows of `metrics.jsonl`, or none if the file is missing."""
    if not (path := run_directory / METRICS_FILE).is_file():
        return []
    try:
        *lines, _incomplete = path.read_text(encoding="utf-8-sig").split("\n")
        rows = [json.loads(line) for line in lines if line.strip()]
        key_lists = {
            (*row.costs, None, *row.prices) for row in map(_MetricsRow.model_validate, rows)
        }
        if len(key_lists) > 1:
            raise ValueError("the rows name different costs")
    except CORRUPT_FILE_ERRORS:
        raise InputError(f"{path} is damaged; restore it, or delete it") from None
    return rows


def _read_record(run_directory: Path) -> dict[str, Any]:
    """Return the content of `run.json`, migrated to `FORMAT`."""
    text = (run_directory / RUN_FILE).read_text(encoding="utf-8-sig")
    record = migrate_run_record(json.loads(text))
    if record["format"] != FORMAT:
        raise make_format_version_error("the run", record["format"], FORMAT)
    return record


def _describe_platform(device: str) -> dict[str, Any]:
    versions = {
        name: getattr(sys.modules.get(name), "__version__", None) for name in RECORDED_PACKAGES
    }
    return {"device": device, "versions": {k: v for k, v in versions.items() if v is not None}}


def _check_unused(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir() or any(
        not each.name.startswith((LOCK_FILE, TEMP_PREFIX)) for each in path.iterdir()
    ):
        remedy = "choose another --out" + ", or continue with --resume" * (path / RUN_FILE).exists()
        raise InputError(f"{path} already exists and is never overwritten; {remedy}")
