"""Atomic file writes: an interrupted write leaves the previous file intact."""

import contextlib
import json
import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

TEMP_PREFIX = ".draft-"


@contextlib.contextmanager
def atomic_write(path: Path) -> Generator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    The temporary file has the suffix of `path` in lowercase, and is in its own temporary directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMP_PREFIX, dir=path.parent.resolve()) as directory:
        temp_path = Path(directory, "temp" + path.suffix.lower())
        yield temp_path
        with temp_path.open("rb+") as file:
            os.fsync(file.fileno())
        temp_path.replace(path)


def write_json(path: Path, values: Any) -> None:
    """Write `values` to `path` atomically, as indented JSON."""
    with atomic_write(path) as temp_path:
        temp_path.write_text(json.dumps(values, indent=2), encoding="utf-8")
