"""Two ranks under torchrun. Run as a script, this file is what each rank does."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from quadratic_env import make_runner

import safe_mujoco as sm
from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.utils import distributed

WORLDS, HORIZON, UPDATES = 20, 8, 3
LATE_THREADS = """
import os, pathlib, sys
from safe_mujoco.utils import distributed

distributed.init_process_group()
import torch.distributed.nn  # it keeps the default group alive
distributed.broadcast_object(0)
for thread in pathlib.Path("/proc/self/task").iterdir():
    if "gloo" in (thread / "comm").read_text():
        os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
sys.setswitchinterval(100)
distributed.broadcast_object(1)
"""


def run_torchrun(*arguments):
    loopback = ["--nnodes=1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback]
    return subprocess.run(
        [*command, "--local-addr=127.0.0.1", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
    )


def run_updates(agent, world_slice):
    """Return metrics and weights after some updates on `world_slice` of synthetic rollouts."""
    world_count, generator = len(range(WORLDS)[world_slice]), torch.Generator().manual_seed(0)
    env = SimpleNamespace(
        world_count=world_count,
        spaces=Spaces.from_sizes(5, 2),
        observation_sizes={"actor": 5},
        episode_steps=30,
        device=torch.device("cpu"),
        budgets={"first": Budget(10), "second": Budget(40, 0.95)},
        reset=lambda stagger: {"actor": torch.zeros(world_count, 5)},
    )
    # With one buffered rollout and one minibatch, no update depends on which samples are drawn.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("safe_mujoco.algorithms.critic_fitter.MAX_BUFFER_ROLLOUTS", 1)
        runner = make_runner(agent, env, horizon=HORIZON, minibatches=1, ease=0, updates=9)
    storage, networks, results = runner.storage, runner.networks, []
    observations, features = storage.observations["actor"], storage.features["actor"]
    buffers = [observations, storage.final_observations["actor"], storage.actions, storage.rewards]
    for _ in range(UPDATES):
        for buffer in (*buffers, storage.costs, storage.terminated):
            values = torch.rand(HORIZON, WORLDS, *buffer.shape[2:], generator=generator)
            values[:, WORLDS // 2 :] *= 1.5  # the ranks get different distributions
            buffer.copy_(
                (values < 0.02 if buffer is storage.terminated else values)[:, world_slice]
            )
        features.copy_(networks.compute_features("actor", observations))
        storage.action_means.copy_(networks.actor(features).detach())
        storage.finish_rollout()
        estimate = runner.episode_estimator.estimate_episode(env.episode_steps)
        results += [estimate.length, *estimate.costs, runner.learn_from_rollout(estimate)["kl"]]
    return results + torch.cat([each.flatten() for each in networks.state_dict().values()]).tolist()


def test_two_ranks_match_single_rank_on_joined_batch():
    result = run_torchrun(__file__)
    assert result.returncode == 0, result.stderr
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second
    for name, values in first.items():
        assert values == pytest.approx(run_updates(name, slice(None)), abs=2e-4, rel=1e-4)
        assert values != pytest.approx(run_updates(name, slice(WORLDS // 2)), abs=1e-2)


@pytest.mark.skipif(sys.platform != "linux", reason="it slows threads through /proc")
def test_ranks_exit_cleanly_with_pending_gloo_message():
    Path("late.py").write_text(LATE_THREADS)
    result = run_torchrun("late.py")
    assert result.returncode == 0, result.stderr


def test_two_rank_run_learns_and_resumes_on_one_rank():
    arguments = [
        "--worlds=64",
        "--updates=30",
        "--episodes=40",
        "--task.episode_steps=100",
        "--json",
    ]
    result = run_torchrun(
        "-m", "safe_mujoco", "train", "halfcheetah-velocity", "--device=cpu", *arguments
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["within_budget"] and result.stderr.count("2 ranks") == 1
    (path,) = Path("runs").iterdir()
    rewards = [row["reward"] for row in sm.resume(path, updates=31).read_metrics()]
    assert len(rewards) == 31 and min(rewards[-5:]) > max(rewards[:5]) + 20


if __name__ == "__main__":
    distributed.init_process_group()
    world_slice = slice(
        distributed.get_rank() * WORLDS // 2, (distributed.get_rank() + 1) * WORLDS // 2
    )
    results = {name: run_updates(name, world_slice) for name in ("cpo", "rcpo")}
    Path(f"rank{distributed.get_rank()}.json").write_text(json.dumps(results))
