"""The factory of every native task kind."""

import contextlib
import math
from functools import cached_property
from pathlib import Path
from typing import Any, override

import mujoco
from packaging.version import Version

from safe_mujoco.costs import CostSet
from safe_mujoco.costs.torque import compute_peak_torque
from safe_mujoco.envs.factory import (
    MAX_BATCH_SIZE,
    BatchedEnvFactory,
    MemoryFootprint,
    build_observation_layout,
)
from safe_mujoco.envs.native.env import NativeEnv
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.loading import find_model, load_spec
from safe_mujoco.mjcf.names import get_joint_names
from safe_mujoco.mjcf.servos import Servos
from safe_mujoco.physics.callbacks import check_callbacks
from safe_mujoco.physics.devices import CPU, Device
from safe_mujoco.tasks.robot import find_scalar_joints
from safe_mujoco.utils.files import atomic_write

MODEL_FILE = "model.mjz"
PROBE_WORLD_COUNT = 16
MAX_BATCH_FORCES = 10**7  # pairs x substeps x worlds


class NativeEnvFactory(BatchedEnvFactory):
    """Builds training envs on any device, and evaluation envs in C MuJoCo."""

    @cached_property
    def spec(self) -> mujoco.MjSpec:
        """The robot's model, without the task's scene."""
        if Version(mujoco.__version__) < Version("4.2"):
            raise InputError(
                f"native tasks need mujoco.batch of MuJoCo 4.2, not {mujoco.__version__};"
                ' pip install "mujoco>=4.2"'
            )
        check_callbacks()
        return load_spec(find_model(self.task.model, self.directory))

    @cached_property
    def batch_size(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The maximum world count of an evaluation env, which many contact pairs lower."""
        model = self.build_model()
        contacts = CostSet(self.costs, model, CPU.to_tensor, self.task.task_type.metrics).contacts
        force_count = len(contacts) * self.task.count_substeps(model)
        return max(1, min(MAX_BATCH_SIZE, MAX_BATCH_FORCES // (1 + force_count)))

    @override
    def build_model(self) -> mujoco.MjModel:
        return self.task.build_scene(self.spec).compile()

    @override
    def make_training_env(self, world_count: int, device: Device, seed: int) -> NativeEnv:
        return NativeEnv(self.spec, self.task, self.costs, world_count, device, seed)

    @override
    def make_episode_env(self, world_count: int, seed: int = 0) -> NativeEnv:
        return NativeEnv(self.spec, self.task, self.costs, world_count, CPU, seed, False)

    @override
    def get_control_period(self) -> float:
        model = self.build_model()
        return model.opt.timestep * self.task.count_substeps(model)

    @override
    def estimate_memory_footprint(self, device: Device) -> MemoryFootprint:
        env = self.make_training_env(PROBE_WORLD_COUNT, device, 0)
        simulation_bytes = env.physics.estimate_bytes() // PROBE_WORLD_COUNT
        return MemoryFootprint(sum(env.observation_sizes.values()), simulation_bytes)

    @override
    def describe_interface(self, spaces: Spaces) -> dict[str, Any]:
        env = self.make_episode_env(1)
        task, model = env.task, env.physics.model
        metadata = super().describe_interface(spaces) | {
            "timestep": model.opt.timestep,
            "substeps": env.physics.substep_count,
            "home": task.home.tolist(),
            "observation": build_observation_layout(env.observation_model.term_sizes),
        }
        return metadata | {"servos": _describe_servos(model)} | task.describe_controls()

    @override
    def export_model(self, path: Path) -> None:
        input_model = find_model(self.task.model, self.directory)
        is_input = path.exists() and (path.samefile(input_model) or _is_run_model(path))
        if path.suffix != ".mjz" or path.is_dir() or is_input:
            raise InputError(
                f"cannot export the model to {path}; give a new name that ends in .mjz"
            )
        _write_model(self.task.build_scene(self.spec), path)

    @override
    def save_files(self, run_directory: Path) -> dict[str, Any]:
        _write_model(self.spec.copy(), run_directory / MODEL_FILE)
        return {"model": MODEL_FILE}


def _describe_servos(model: mujoco.MjModel) -> list[dict[str, Any]]:
    """Return the joint, `ctrl` index, gains and peak torque of each position servo."""
    descriptions, joint_names = [], get_joint_names(model)
    for joint_id in find_scalar_joints(model):
        with contextlib.suppress(InputError, IndexError):  # the joint has no position servo
            servos = Servos(model, [joint_id])
            if servos.stiffness[0]:
                peak_torque = compute_peak_torque(model, joint_id)
                descriptions.append(
                    {
                        "joint": joint_names[joint_id],
                        "ctrl_index": servos.control_indices.item(),
                        "control_per_radian": servos.control_per_radian.item(),
                        "stiffness": servos.stiffness.item(),
                        "damping": servos.damping.item(),
                        "peak_torque": peak_torque if math.isfinite(peak_torque) else None,
                    }
                )
    return descriptions


def _is_run_model(path: Path) -> bool:
    """Return whether `path` is the model file of a run directory."""
    path = path.resolve()
    return path.name.lower() == MODEL_FILE and path.with_name("run.json").exists()


def _write_model(spec: mujoco.MjSpec, path: Path) -> None:
    spec.compiler.savecompiled = False  # compiled values would be rounded to six digits
    with atomic_write(path) as temp_path:
        spec.encode(str(temp_path), spec.compile())
