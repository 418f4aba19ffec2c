"""Compare the steps per second of OmniSafe and safe_mujoco on HalfCheetah velocity.

Run it in OmniSafe's virtual environment, with the path of `safe-mujoco` as its argument. The
measurements alternate, so that both libraries run under the same system load.
"""

import contextlib
import csv
import io
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import omnisafe

STEPS_PER_EPOCH = 20_000  # OmniSafe's default, which allows at most 20 envs of 1,000 steps
ENV_AND_THREAD_COUNTS = [(10, 1), (20, 1), (20, 2)]
ROUND_COUNT = 3


def measure_omnisafe_rate(agent: str, env_count: int, thread_count: int) -> float:
    """Return OmniSafe's steps per second over one epoch of `agent`."""
    with tempfile.TemporaryDirectory() as log_directory, contextlib.redirect_stdout(io.StringIO()):
        settings = {
            "train_cfgs": {
                "total_steps": STEPS_PER_EPOCH,
                "vector_env_nums": env_count,
                "torch_threads": thread_count,
            },
            "logger_cfgs": {"use_wandb": False, "use_tensorboard": False, "log_dir": log_directory},
        }
        omnisafe.Agent(agent, "SafetyHalfCheetahVelocity-v1", custom_cfgs=settings).learn()
        (log_path,) = Path(log_directory).rglob("progress.csv")
        (epoch,) = csv.DictReader(log_path.read_text().splitlines())
    return float(epoch["Time/FPS"])


def measure_safe_mujoco_rate(command: str, agent: str) -> float:
    """Return the training steps per second of `agent` that `command bench` reports."""
    arguments = [
        "bench",
        "halfcheetah-velocity",
        "--device=cpu",
        f"--agent={agent.lower()}",
        "--json",
    ]
    stdout = subprocess.check_output([command, *arguments, "--seconds=3"])
    return json.loads(stdout)["train_steps_per_s"]


def compare_rates(command: str, agent: str) -> None:
    """Print both libraries' median steps per second with `agent`, and their ratio."""
    omnisafe_rates, safe_mujoco_rates = {setting: [] for setting in ENV_AND_THREAD_COUNTS}, []
    for _ in range(ROUND_COUNT):
        for setting, rates in omnisafe_rates.items():
            rates.append(measure_omnisafe_rate(agent, *setting))
            safe_mujoco_rates.append(measure_safe_mujoco_rate(command, agent))
    rows = {
        f"OmniSafe, {env_count} envs, {thread_count} threads": rates
        for (env_count, thread_count), rates in omnisafe_rates.items()
    }
    for name, rates in (rows | {"safe_mujoco": safe_mujoco_rates}).items():
        range_text = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{agent}, {name}: median {statistics.median(rates):,.0f} steps/s ({range_text})")
    ratio = statistics.median(safe_mujoco_rates) / max(
        map(statistics.median, omnisafe_rates.values())
    )
    print(f"{agent}: {ratio:.1f} times OmniSafe's best setting", flush=True)


if __name__ == "__main__":
    for agent in ("RCPO", "CPO"):
        compare_rates(sys.argv[1], agent)
