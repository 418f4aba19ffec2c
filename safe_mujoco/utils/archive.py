"""Serialization of nested values and NumPy arrays to one `.npz` file, without pickle."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from safe_mujoco.utils.files import atomic_write

CORRUPT_FILE_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
"""The exception types that reading a corrupt file can raise."""

MAX_COMPRESSION_RATIO = 32  # applies to the bytes beyond UNCHECKED_BYTES
UNCHECKED_BYTES = 2**28


def write_archive(path: Path, values: dict[str, Any], compress: bool = True) -> None:
    """Write `values` to `path` atomically, as an `.npz` file, compressed if `compress` is true.

    Each NumPy array is a member of the file. All other values are JSON in the member `header`,
    where an object that JSON does not support is stored as its `vars()`.
    """
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return vars(value)
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    header = np.frombuffer(json.dumps(values, default=encode_value).encode(), np.uint8)
    with atomic_write(path) as temp_path, temp_path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, header=header, **arrays)


def read_archive(path: Path) -> dict[str, Any]:
    """Return the values that `write_archive` stored at `path`."""
    arrays = read_arrays(path)

    def resolve_array(json_object: dict[str, Any]) -> Any:
        return arrays[json_object["$array"]] if "$array" in json_object else json_object

    return json.loads(arrays["header"].tobytes(), object_hook=resolve_array)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return every array of an `.npz` file, in memory bounded by the file's size."""
    check_uncompressed_size(path)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return dict(arrays)


def check_uncompressed_size(path: Path) -> None:
    """Raise `ValueError` if the zip file at `path` exceeds `MAX_COMPRESSION_RATIO`."""
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > UNCHECKED_BYTES + MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise ValueError(
            f"the uncompressed size of {byte_count:,} bytes exceeds the maximum compression ratio"
            f" of {MAX_COMPRESSION_RATIO}"
        )
