"""Loading of MJCF, URDF and MJZ model files."""

import importlib.util
import warnings
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile

import mujoco

from safe_mujoco.errors import InputError
from safe_mujoco.utils.archive import check_uncompressed_size

PACKAGE_URL_PREFIX = "package://"


def find_model(name: str, base_directory: Path) -> Path:
    """Return the path for `name`: a path relative to `base_directory`, or `package://name/path`.

    The package is located without being imported.
    """
    if not name.startswith(PACKAGE_URL_PREFIX):
        return base_directory / name
    package, _, relative_path = name.removeprefix(PACKAGE_URL_PREFIX).partition("/")
    module_spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if module_spec is None or not module_spec.submodule_search_locations:
        raise InputError(f"model {name!r} needs the package {package!r}; install it")
    return Path(module_spec.submodule_search_locations[0], relative_path)


def load_spec(path: Path) -> mujoco.MjSpec:
    """Parse the model file at `path`; raise `InputError` if it is missing or does not compile."""
    if not path.is_file():
        raise InputError(f"model file {path} does not exist; check the path")
    # Gymnasium's HalfCheetah model uses this attribute, and users cannot change that model.
    warnings.filterwarnings("ignore", "compiler attribute 'settotalmass' is deprecated")
    try:
        spec = _parse_model(path)
        spec.compile().names.decode()
    except UnicodeDecodeError:
        raise InputError(f"cannot load {path}: its text is not UTF-8; save it as UTF-8") from None
    except (ValueError, BadZipFile) as error:
        reason = " ".join(str(error).split())
        if "Include error: 'XML parse" in reason:  # MuJoCo's message omits the file name
            path = next(_find_malformed_files(path, path.parent), path)
        raise InputError(f"cannot load {path}: {reason}") from None
    return spec


def _parse_model(path: Path) -> mujoco.MjSpec:
    """Parse `path`, including suffixes that MuJoCo rejects: `.mjcf` and uppercase ones."""
    suffix = path.suffix.lower()
    if suffix == ".mjz":
        check_uncompressed_size(path)
        if path.suffix != suffix:
            return mujoco.MjSpec.from_zip(str(path))
    elif suffix in (".xml", ".mjcf", ".urdf") and path.suffix != ".xml":
        xml_path = path.with_name(f"{path.name}.xml")
        return mujoco.MjSpec.from_file(str(xml_path), include={xml_path.name: path.read_bytes()})
    return mujoco.MjSpec.from_file(str(path))


def _find_malformed_files(path: Path, model_directory: Path) -> Iterator[Path]:
    """Yield each file that is not valid XML, among `path` and its recursive includes."""
    try:
        includes = ElementTree.parse(path).iter("include")
    except (ElementTree.ParseError, OSError):
        yield path
        return
    for name in (include.get("file", "") for include in includes):
        sibling_path = path.parent / name
        include_path = sibling_path if sibling_path.is_file() else model_directory / name
        yield from _find_malformed_files(include_path, model_directory)
