import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training_runs import (
    CallbackError,
    make_stopping_callback,
    read_results,
    train_until_interrupted,
)
from waiting import PROCESS_TIMEOUT, wait_until

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.training import loop
from safe_mujoco.training.checkpoint import Checkpoint


def start_training_process(*arguments, **options):
    command = [sys.executable, "-m", "safe_mujoco", "train", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for_rows(path, count):
    metrics = Path(path, "metrics.jsonl")
    wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= count)


@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
def test_resume_matches_uninterrupted_run(short_task, agent, monkeypatch):
    monkeypatch.setattr("safe_mujoco.training.selection.CHECK_FRACTIONS", (0.3, 0.7, 1))
    monkeypatch.setattr("safe_mujoco.training.selection.MAX_CHECK_STEP_RATIO", 10)
    costs = {"torque": {"chance": 0.5}, "energy": {"budget": 20, "discount": 0.99}}
    settings = {"agent": agent, "updates": 10, "costs": costs}
    uninterrupted = sm.train(short_task, **settings)
    moved = train_until_interrupted(short_task, 5, **settings).rename("moved")
    assert len(sm.load(moved).read_metrics()) == 5
    assert sm.resume(moved).report == uninterrupted.report
    assert read_results(moved) == read_results(uninterrupted.path)


@pytest.mark.parametrize("task", ["quadruped-navigate", "arm-reach", "arm-lift", "ant-velocity"])
def test_resume_is_exact_for_each_kind_with_randomization(task):
    randomization_flags = [
        "--task.episode_steps=12",
        "--task.mass_scale=[0.8, 1.2]",
        "--task.push_impulse=1",
    ]
    size_flags = ["--worlds=5", "--horizon=9", "--episodes=2", "--device=cpu", "--updates=4"]
    saved = []
    with pytest.MonkeyPatch.context() as patch:
        save = loop.save_checkpoint

        def save_and_copy(path, runner, *rest):
            save(path, runner, *rest)
            saved.append(shutil.copytree(path, f"after-{runner.update_count}"))

        patch.setattr(loop, "save_checkpoint", save_and_copy)
        main(
            [
                "train",
                task,
                *randomization_flags,
                *size_flags,
                "--checkpoint-seconds=0",
                "--out=whole",
            ]
        )
    main(["train", "--resume", saved[2]])
    assert read_results(saved[2]) == read_results("whole")


def test_resume_after_signals_kill_and_full_disk_is_exact(short_task):
    uninterrupted = sm.train(short_task, updates=40)
    arguments, row_count = [short_task, "--updates=40", "--out=run"], 0
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143)):
        process = start_training_process(*arguments)
        wait_for_rows("run", row_count + 2)
        process.send_signal(number)
        assert (
            "train --resume run" in process.communicate(timeout=PROCESS_TIMEOUT)[1]
            and process.returncode == status
        )
        arguments, row_count = ["--resume=run"], len(sm.load("run").read_metrics())
        assert Checkpoint.from_directory(Path("run")).update_count == row_count

    process = start_training_process("--resume=run", "--checkpoint-seconds=0")
    wait_for_rows("run", row_count + 3)
    with pytest.raises(sm.InputError, match="another process is training"):
        sm.resume("run")
    process.kill()
    process.communicate(timeout=PROCESS_TIMEOUT)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = start_training_process("--resume=run", preexec_fn=limit_file_size)
    assert (
        "File too large" in process.communicate(timeout=PROCESS_TIMEOUT)[1]
        and process.returncode == 2
    )
    sm.resume("run")
    assert read_results("run") == read_results(uninterrupted.path)
    assert sorted(os.listdir("run")) == sorted(os.listdir(uninterrupted.path))  # noqa: PTH208


def test_corrupt_or_missing_checkpoint_is_refused_without_changes(short_task):
    path = train_until_interrupted(short_task, 2)
    checkpoint_path, expected_policy = path / "checkpoint.npz", (path / "policy.npz").read_bytes()
    content = checkpoint_path.read_bytes()
    middle = len(content) // 2
    for corrupt_content in (
        b"",
        content[:middle],
        content[:middle] + b"?" * 200 + content[middle + 200 :],
    ):
        checkpoint_path.write_bytes(corrupt_content)
        with pytest.raises(sm.InputError, match=r"checkpoint\.npz is damaged"):
            sm.resume(path)
    checkpoint_path.unlink()
    with pytest.raises(sm.InputError, match=r"checkpoint\.npz is missing"):
        sm.resume(path)
    assert (path / "policy.npz").read_bytes() == expected_policy and len(
        sm.load(path).read_metrics()
    ) == 2


def test_run_directory_is_never_unpickled(short_task):
    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (Path("unpickled").absolute(),)

    path = train_until_interrupted(short_task, 1)
    for name, opener in (("checkpoint", sm.resume), ("policy", sm.load)):
        np.savez(path / name, **dict.fromkeys(("header", "spaces"), np.array([PicklePayload()])))
        with pytest.raises(sm.InputError, match="damaged"):
            opener(path)
    assert not Path("unpickled").exists()


def test_resume_extends_finished_run_and_deletes_stale_evaluation(short_run):
    path = Path(shutil.copytree(short_run.path, "run"))
    with pytest.raises(CallbackError):
        sm.resume(path, updates=6, callback=make_stopping_callback(4))
    assert not (path / "evaluation.json").exists()
    assert [row["update"] for row in sm.resume(path).read_metrics()] == [1, 2, 3, 4, 5, 6]
    for settings, message in (({"updates": 2}, "has had 6"), ({"kl": 1}, "kl cannot change")):
        with pytest.raises(sm.InputError, match=message):
            sm.resume(path, **settings)
    with pytest.raises(sm.InputError, match="keeps its env and costs"):
        sm.resume(path, costs={"energy": {"budget": 9999}})
    assert json.loads((path / "evaluation.json").read_text())["episodes"] == 8


def test_resume_gymnasium_env_restores_agent_state():
    settings = {"costs": {"energy": sm.Energy(budget=0.1)}, "worlds": 2, "horizon": 25}
    path = train_until_interrupted("Reacher-v5", 2, updates=3, episodes=2, **settings)
    assert [row["update"] for row in sm.resume(path).read_metrics()] == [1, 2, 3]
    assert (
        Checkpoint.from_directory(path).learner["networks"]["normalizers"]["actor"]["batch_count"]
        == 3
    )


def test_resume_on_other_device(short_task):
    run = sm.resume(train_until_interrupted(short_task, 2), device="warp-cpu")
    assert len(run.read_metrics()) == 3 and "Warp" in (run.path / "run.json").read_text()


@pytest.mark.parametrize("lower", [0.25, {"energy": 0.25}])
def test_resume_applies_lower_aim_immediately(short_task, lower):
    costs = {"energy": {"budget": 1000}}
    path = sm.train(short_task, updates=2, aim=0.5, ease=0, costs=costs).path
    rows = sm.resume(path, updates=4, aim=lower).read_metrics()
    assert [row["aims"]["energy"] for row in rows] == pytest.approx([500, 500, 250, 250])
    with pytest.raises(sm.InputError, match="closest: energy"):
        sm.resume(path, aim={"enrgy": 0.5})
    assert sm.load(path).config.algorithm.settings.get_target_fractions(["energy"]) == {
        "energy": 0.25
    }
