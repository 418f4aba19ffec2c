"""The built-in tasks and their pretrained policies."""

from pathlib import Path

import gymnasium as gym

_PACKAGE_DIRECTORY = Path(__file__).parent
# tasks/ and assets/ are in safe_mujoco/data/ in a wheel, and in the repository root in a checkout.
_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "data"
    if (_PACKAGE_DIRECTORY / "data").is_dir()
    else _PACKAGE_DIRECTORY.parent
)


def list_built_in_tasks() -> dict[str, Path]:
    """Return the path of each built-in task's file, by task name."""
    return {path.stem: path for path in sorted((_DATA_DIRECTORY / "tasks").glob("*.toml"))}


def find_pretrained_policy(task: str) -> Path | None:
    """Return the path of a built-in task's policy, `<task>.<agent>.npz`, or None if it has none."""
    paths = (_DATA_DIRECTORY / "assets" / "policies").glob("*.npz")
    return next((path for path in paths if path.name.split(".")[0] == task), None)


def register_with_gymnasium() -> None:
    """Register each built-in task as `SafeMujoco/<name>`, without importing its entry points."""
    for name in list_built_in_tasks():
        gym.register(
            f"SafeMujoco/{name}",
            entry_point="safe_mujoco.gymnasium_envs:TaskEnv",
            vector_entry_point="safe_mujoco.gymnasium_envs:TaskVectorEnv",
            kwargs={"name": name},
        )
