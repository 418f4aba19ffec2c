"""The file `checkpoint.npz`: all that training needs to resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt, TypeAdapter, with_config

from safe_mujoco.config.migrations import migrate_checkpoint
from safe_mujoco.errors import InputError, make_format_version_error
from safe_mujoco.physics.devices import Device
from safe_mujoco.training.run_directory import (
    CHECKPOINT_FILE,
    EVALUATION_FILE,
    POLICY_FILE,
    truncate_metrics,
)
from safe_mujoco.training.runner import Runner
from safe_mujoco.training.selection import PolicyScore
from safe_mujoco.utils import distributed
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS, read_archive, write_archive
from safe_mujoco.utils.files import atomic_write
from safe_mujoco.utils.state import export_state, restore_state

FORMAT = 3


def save_checkpoint(
    run_directory: Path,
    runner: Runner,
    device: Device,
    best_score: PolicyScore | None,
    seconds: float,
) -> None:
    """Write the state of `runner` after `seconds` of training, with the current `policy.npz`."""
    episode_state = runner.get_episode_state() if distributed.get_world_size() == 1 else None
    policy_bytes = (run_directory / POLICY_FILE).read_bytes() if runner.update_count else b""
    values = {
        "format": FORMAT,
        "update_count": runner.update_count,
        "seconds": seconds,
        "learner": export_state(runner.get_learner_state()),
        "best_score": best_score,
        "policy": np.frombuffer(policy_bytes, np.uint8),
        "episodes": {device.name: export_state(episode_state)} if episode_state else {},
    }
    write_archive(run_directory / CHECKPOINT_FILE, values, compress=False)


@with_config(ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
@dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint. The fields after the first are its keys."""

    run_directory: Path
    update_count: NonNegativeInt
    seconds: NonNegativeFloat
    learner: dict[str, Any]
    best_score: PolicyScore | None
    policy: np.ndarray
    """The bytes of the best policy so far."""
    episodes: dict[str, Any]
    """The running episodes, by the name of their device. They are stored for a single rank only."""

    @classmethod
    def from_directory(cls, run_directory: Path) -> Self | None:
        """Return the checkpoint of `run_directory`, or None if its training has not started."""
        path = run_directory / CHECKPOINT_FILE
        if not path.exists():
            if (run_directory / POLICY_FILE).exists():
                raise InputError(f"{path} is missing, so the run cannot resume; restore it")
            return None
        try:
            values = migrate_checkpoint(read_archive(path))
            if (version := values.pop("format")) == FORMAT:
                return TypeAdapter(cls).validate_python(values | {"run_directory": run_directory})
        except CORRUPT_FILE_ERRORS:
            raise _make_corruption_error(path, "") from None
        raise make_format_version_error(path, version, FORMAT)

    def has_episodes(self, device: Device) -> bool:
        """Return whether the stored episodes can continue on `device`. If not, new ones start."""
        return distributed.get_world_size() == 1 and device.name in self.episodes

    def restore_runner(self, runner: Runner, device: Device) -> None:
        """Copy the stored state into a new `runner`, unless it precedes the first update."""
        if not self.update_count:
            return
        try:
            restore_state(runner.get_learner_state(), self.learner)
            if self.has_episodes(device):
                restore_state(runner.get_episode_state(), self.episodes[device.name])
                getattr(runner.env, "apply_restored_state", lambda: None)()
        except CORRUPT_FILE_ERRORS as error:
            path = self.run_directory / CHECKPOINT_FILE
            raise _make_corruption_error(path, f", or another run's ({error})") from None
        runner.update_count = self.update_count

    def roll_back_files(self) -> None:
        """Undo all later writes. The evaluation is deleted first, since its policy will change."""
        (self.run_directory / EVALUATION_FILE).unlink(missing_ok=True)
        truncate_metrics(self.run_directory, self.update_count)
        if self.policy.size:
            with atomic_write(self.run_directory / POLICY_FILE) as temp_path:
                temp_path.write_bytes(self.policy.tobytes())


def _make_corruption_error(path: Path, other_cause: str) -> InputError:
    return InputError(
        f"the checkpoint {path} is damaged{other_cause}; restore it from a copy, or train again"
    )
