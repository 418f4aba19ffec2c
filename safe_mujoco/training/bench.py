"""The speed of training, beside that of bare physics."""

import contextlib
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from safe_mujoco.algorithms.settings import CPOSettings, RCPOSettings
from safe_mujoco.config.task_file import Config, load_config
from safe_mujoco.costs import CostSet
from safe_mujoco.envs.native.env import NativeEnv
from safe_mujoco.envs.native.factory import NativeEnvFactory
from safe_mujoco.errors import InputError
from safe_mujoco.physics.base import Physics
from safe_mujoco.physics.callbacks import disable_profiler
from safe_mujoco.physics.devices import Device, choose_device
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.training.initial_policy import apply_architecture, load_initial_policy
from safe_mujoco.training.runner import Runner
from safe_mujoco.training.runner_factory import build_runner
from safe_mujoco.utils.formatting import format_table
from safe_mujoco.utils.threads import limit_torch_threads

WARM_UP_UPDATES = 3  # in which graphs are captured
PROFILE_INTERVAL = 4  # updates; profiling synchronizes a GPU, so a profiled update is not counted
RCPO_ONLY_OPTIONS = RCPOSettings.model_fields.keys() - CPOSettings.model_fields.keys()


def run_benchmark(task: str | Path, overrides: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Train RCPO and CPO, or the agent in `overrides`, for `seconds` each; return their figures.

    Those of the first agent are also at the top level of the result.
    """
    if not 0 < seconds < 1e6:
        raise InputError(f"seconds = {seconds}: give a time above 0")
    config, train = load_config(task, overrides), overrides.get("train", {})
    if not isinstance(config.env_factory, NativeEnvFactory):
        raise InputError(f"bench compares with batched physics, which kind {config.kind!r} lacks")
    policy = load_initial_policy(task, overrides, config, trust_code=False)
    agent, device = config.train.agent, choose_device(config.train.device)
    results = {agent: _measure_training(config, device, seconds, policy)}
    if agent == "rcpo" and not train.keys() & {"agent", *RCPO_ONLY_OPTIONS}:
        cpo_config = load_config(task, {**overrides, "train": {**train, "agent": "cpo"}})
        results["cpo"] = _measure_training(cpo_config, device, seconds, policy)
    header = {"task": config.name, "agent": agent, "device": str(device)}
    memory = {"peak_memory_mb": measure_memory(device.name)["peak_memory_mb"]}
    return header | results[agent] | memory | {"agents": results}


def measure_memory(device_name: str) -> dict[str, int]:
    """Return this process's peak memory so far, and on a GPU the memory in use, in MB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # KiB, but bytes on macOS
    memory = {"peak_memory_mb": round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))}
    if (device := choose_device(device_name).torch_device).type == "cuda":
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        memory["gpu_memory_mb"] = round((total_bytes - free_bytes) / 1e6)
    return memory


def format_benchmark(result: Mapping[str, Any]) -> str:
    """Return a result of `run_benchmark` as a table."""
    columns = [figures | figures["stages"] for figures in result["agents"].values()]
    labels = {key: key.replace("_", " ") for key in columns[0] if key != "stages"}
    labels |= {key: f"share of time: {labels[key]}" for key in result["stages"]}
    rows = [[label, *(f"{each[key]:,}" for each in columns)] for key, label in labels.items()]
    title = f"{result['task']} on {result['device']}"
    return "\n".join([title, *format_table([["", *result["agents"]], *rows])])


class _Timer:
    """Sums wall time by name, synchronizing a GPU at both ends of each interval."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.seconds: dict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def measure_time(self, name: str) -> Generator[None]:
        start_time = self._read_clock()
        yield
        self.seconds[name] += self._read_clock() - start_time

    def _read_clock(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


@contextlib.contextmanager
def _wrap_step(target: Any, make_context: Callable[[], Any]) -> Generator[None]:
    """Run each call of `target.step` inside `make_context()`."""
    step = target.step

    def take_step(*arguments: Any) -> Any:
        with make_context():
            return step(*arguments)

    target.step = take_step
    yield
    del target.step


def _measure_training(
    config: Config, device: Device, seconds: float, initial_policy: ActorPolicy | None
) -> dict[str, Any]:
    """Train for `seconds`, and after each update replay its rollout's controls on bare physics.

    Bare physics is the model without contact sensors or recording, from the same states.
    Alternating gives both the same share of any other load on the machine. Training disables
    C MuJoCo's profiler, so bare physics is also timed without it.
    """
    config = apply_architecture(config, initial_policy)
    runner = build_runner(config, device, initial_policy=initial_policy)
    timer = _Timer(device.torch_device)
    env, model = runner.env, config.env_factory.build_model()
    assert isinstance(env, NativeEnv)
    bare = device.make_physics(
        model, CostSet({}, model), env.world_count, env.physics.substep_count
    )
    for _ in range(WARM_UP_UPDATES):
        _update_and_replay(runner, env.physics, bare, device, timer)
    timer.seconds.clear()
    update_count = profiled_count = 0
    while timer.seconds["training"] < seconds:
        if update_count % PROFILE_INTERVAL == 0:
            _profile_update(runner, env, timer)
            profiled_count += 1
        _update_and_replay(runner, env.physics, bare, device, timer)
        update_count += 1

    times, step_count = timer.seconds, update_count * runner.steps_per_update
    stages = {
        "physics": times["physics"],
        "costs_and_task": times["env"] - times["physics"],
        "acting": times["collection"] - times["env"],
        "learning": times["learning"],
    }
    unprofiled = times.get("unprofiled", times["bare"])
    return {
        "worlds": env.world_count,
        "physics_steps_per_s": round(step_count / times["bare"]),
        "unprofiled_physics_steps_per_s": round(step_count / unprofiled),
        "env_steps_per_s": round(profiled_count * runner.steps_per_update / times["env"]),
        "train_steps_per_s": round(step_count / times["training"]),
        "share_of_physics": round(times["bare"] / times["training"], 3),
        "share_of_unprofiled_physics": round(unprofiled / times["training"], 3),
        "stages": {name: round(each / sum(stages.values()), 3) for name, each in stages.items()},
    } | measure_memory(device.name)


def _profile_update(runner: Runner, env: NativeEnv, timer: _Timer) -> None:
    with (
        _wrap_step(env, lambda: timer.measure_time("env")),
        _wrap_step(env.physics, lambda: timer.measure_time("physics")),
        timer.measure_time("collection"),
    ):
        estimate = runner.collect_rollout()
    with timer.measure_time("learning"):
        runner.learn_from_rollout(estimate)


def _update_and_replay(
    runner: Runner, physics: Physics, bare: Physics, device: Device, timer: _Timer
) -> None:
    """Time one update, then its steps on `bare`, each from the state that it had in training."""
    inputs: list[list[Tensor]] = []

    def record_inputs() -> contextlib.nullcontext[None]:
        inputs.append([values.clone() for values in (physics.ctrl, physics.qpos, physics.qvel)])
        return contextlib.nullcontext()

    initial_state = {name: physics.state[name].clone() for name in bare.state}
    with _wrap_step(physics, record_inputs), timer.measure_time("training"):
        runner.run_update()

    def replay_steps() -> None:
        for name, values in bare.state.items():
            values.copy_(initial_state[name])
        for step_inputs in inputs:
            for values, recorded in zip(
                (bare.ctrl, bare.qpos, bare.qvel), step_inputs, strict=True
            ):
                values.copy_(recorded)
            bare.step_unrecorded()

    with limit_torch_threads(1):  # torch's idle threads would take cores from MuJoCo's
        with timer.measure_time("bare"):
            replay_steps()
        if not device.uses_warp:
            with disable_profiler(), timer.measure_time("unprofiled"):
                replay_steps()
    bare.handle_overflow()
