"""Measure the throughput and memory usage for docs/performance.md, on the CPU or a GPU."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

import safe_mujoco as sm
from safe_mujoco.training.run_directory import METRICS_FILE

TASKS = ("halfcheetah-velocity", "ant-velocity", "quadruped-walk", "arm-reach")
GPU_WORLD_COUNTS, MEMORY_WORLD_COUNTS = (4096, 16_384), (1024, 4096, 16_384, 65_536)
SHORT_RUN_FLAGS = ("--agent=rcpo", "--checks=0", "--kl=0.05", "--updates=320")
COMMAND = [sys.executable, "-m", "safe_mujoco"]


def run_json_command(*arguments: object) -> Any:
    """Run `safe-mujoco` with `arguments` and `--json`, and return its parsed output."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True
    )
    return json.loads(process.stdout or sys.exit(process.stderr))


def measure_duration(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call of `function`, in s."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_training_throughput(device: str) -> None:
    """Print each agent's steps per second on `device`, and those of the physics alone."""
    flag_lists = (
        [[]] if device == "cpu" else [["--worlds", world_count] for world_count in GPU_WORLD_COUNTS]
    )
    for task, world_flags in itertools.product(TASKS, flag_lists):
        result = run_json_command("bench", task, "--device", device, "--seconds", 4, *world_flags)
        for agent, measurements in result["agents"].items():
            print(task, agent, measurements)


def measure_learning_time(device: str) -> None:
    """Print the reward and the training time of a short HalfCheetah run on `device`."""
    for seed in range(3):
        with tempfile.TemporaryDirectory() as run_directory:
            arguments = ["--device", device, "--seed", seed, "--out", run_directory]
            report = run_json_command("train", TASKS[0], *SHORT_RUN_FLAGS, *arguments)
            duration = sm.load(run_directory).read_metrics()[-1]["seconds"]
        verdict = "within" if report["within_budget"] else "not shown within"
        print(f"seed {seed}: {report['reward']:.0f} in {duration:.1f} s, {verdict} budget")


def measure_startup_time(device: str) -> None:
    """Print the latency of `--help`, and the time to the first update on `device`."""
    help_durations = [
        measure_duration(lambda: subprocess.run([*COMMAND, "--help"], capture_output=True))
        for _ in range(5)
    ]
    print(f"--help: {statistics.median(help_durations):.2f} s")
    for task in TASKS:
        with tempfile.TemporaryDirectory() as run_directory:
            start, metrics_path = time.perf_counter(), Path(run_directory, METRICS_FILE)
            arguments = ["train", task, "--device", device, "--out", run_directory]
            with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
                while process.poll() is None and not (
                    metrics_path.exists() and metrics_path.stat().st_size
                ):
                    time.sleep(0.02)
                process.kill()
            print(f"{task}: first update after {time.perf_counter() - start:.1f} s")


def measure_peak_memory(device: str) -> None:
    """Print the peak memory of a new process on `device`, by world count and update count."""
    run_sizes = [*((count, 1) for count in MEMORY_WORLD_COUNTS), (1024, 5), (1024, 50)]
    for world_count, update_count in run_sizes:
        script = f"""
import tempfile, safe_mujoco as sm
from safe_mujoco.training.bench import measure_memory
with tempfile.TemporaryDirectory() as run_directory:
    sm.train({TASKS[0]!r}, device={device!r}, worlds={world_count}, updates={update_count},
             episodes=2, checks=0, out=run_directory,
             callback=lambda row: print(measure_memory({device!r})))
"""
        process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        print(
            f"{world_count} worlds, {update_count} updates:",
            (process.stdout or process.stderr).splitlines()[-1],
        )


def measure_interface_throughput(_: str) -> None:
    """Print the steps per second of the Gymnasium envs and of evaluation, which use C MuJoCo."""
    for task in TASKS:
        rates = {"single": _measure_step_rate(gym.make(f"SafeMujoco/{task}"), 300)}
        for world_count in (16, 1024):
            envs = gym.make_vec(f"SafeMujoco/{task}", world_count)
            call_rate = _measure_step_rate(envs, 10 + 3000 // world_count)
            rates[f"vector of {world_count}"] = world_count * call_rate
        run = sm.load(task)
        step_count = 100 * run.config.env_factory.task.episode_steps
        rates["evaluation"] = step_count / measure_duration(lambda run=run: run.evaluate(100))
        print(task, {name: round(rate) for name, rate in rates.items()})
    with tempfile.TemporaryDirectory() as run_directory:
        costs = {"energy": sm.Energy(budget=4000)}
        run = sm.train("Ant-v5", costs=costs, updates=10, episodes=2, out=run_directory)
        last_metrics = run.read_metrics()[-1]
    print(f"training on a wrapped Ant-v5: {last_metrics['steps'] / last_metrics['seconds']:.0f}")


def _measure_step_rate(env: Any, step_count: int) -> float:
    """Return the `env.step` calls per second over `step_count` random actions."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(step_count)]
    return step_count / measure_duration(lambda: [env.step(action) for action in actions])


BENCHMARKS = {
    "training": measure_training_throughput,
    "learning": measure_learning_time,
    "startup": measure_startup_time,
    "memory": measure_peak_memory,
    "interfaces": measure_interface_throughput,
}


def main() -> None:
    """Run the selected benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        print(f"# {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name](arguments.device)


if __name__ == "__main__":
    main()
