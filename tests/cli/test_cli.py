import json
import shutil
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from waiting import PROCESS_TIMEOUT

from safe_mujoco.cli import main


def get_error_line(capsys, *argv):
    """Run the CLI, assert exit status 2 and empty stdout, and return the only stderr line."""
    assert main([str(argument) for argument in argv]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    (line,) = output.err.splitlines()
    return line


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("trian", "unknown command 'trian'; closest: train"),
        ("train quadruped-wlak", "unknown task 'quadruped-wlak'; closest: quadruped-walk"),
        ("train gone.toml", "no task file at gone.toml"),
        ("train quadruped-walk --agnet cpo", "unknown option '--agnet'; closest: --agent"),
        ("train quadruped-walk --agent cop", "unknown agent 'cop'; closest: cpo"),
        ("train quadruped-walk --steps -5", "steps = -5"),
        ("train quadruped-walk --steps", "--steps requires an argument"),
        ("train quadruped-walk --device cuda:99", "'cuda:99' is absent"),
        ("train quadruped-walk --costs.torque.budgte 1", "'budgte'; closest: budget"),
        ("train quadruped-walk --costs.torqe.budget 1", "unknown cost 'torqe'; closest: torque"),
        ("train quadruped-walk --costs.torque.budget=nan", "[costs.torque] budget = nan"),
        ("train quadruped-walk --costs.torque.budget true", "cannot be true or false"),
        ("train quadruped-walk --costs.torque.kind torque", "closest: rms_torque, joint_torque"),
        ("train quadruped-walk --costs.torque.joints rear_left_kne", "closest: rear_left_knee"),
        ("train quadruped-walk --costs.collision.geoms trnk", "matches 'trnk'; closest: trunk"),
        ("train quadruped-walk --tsk.substeps 2", "unknown table 'tsk'; closest: task"),
        ("train quadruped-walk --task.model gone.xml", "gone.xml"),
        ("train quadruped-walk --hidden [64,99999999]", "quadruped-walk: [train] hidden = "),
        ("train quadruped-walk --task.episode_steps 1e12", "[task] episode_steps = "),
        ("train quadruped-walk --worlds 262144 --horizon 9999", "GB are free; use --worlds"),
        ("train quadruped-walk --seeds 1 1", "each once"),
        ("train quadruped-walk --seeds 1 2.5", 'unable to convert "2.5" into int'),
        ("train quadruped-walk --jso", "unknown option '--jso'; closest: --json"),
        ("train quadruped-walk --costs 3", "'3' is not a table; use --costs.KEY VALUE"),
        ("train quadruped-walk --seed 1 --train.seed 2", "--train.seed conflicts with --seed"),
        ("train quadruped-walk --task.pose 1 --task.pose.hip 2", "--task.pose"),
        ("eval arm-lift --task.substeps 2", "unknown option '--task.substeps'"),
        ("train", "either a task or --resume"),
        ("train --resume gone", "gone is not a run directory"),
        ("train --resume gone --costs.energy.budget 9", "keeps its task, costs and directory"),
        ("eval arm-lift --episodes 999999999", "from 1 to 100,000"),
        ("eval nowhere", "nowhere is not a run directory"),
        ("eval nowhere --episode 3", "unknown option '--episode'; closest: --episodes"),
    ],
)
def test_invalid_input_prints_one_line_and_creates_no_run(capsys, argv, expected):
    assert expected in get_error_line(capsys, *argv.split())
    assert not Path("runs").exists()


def test_train_does_not_overwrite_existing_run_directory(capsys, short_task, short_run):
    expected = {path: path.read_bytes() for path in short_run.path.iterdir()}
    assert "already exists" in get_error_line(capsys, "train", short_task, "--out", short_run.path)
    assert {path: path.read_bytes() for path in short_run.path.iterdir()} == expected


@pytest.mark.parametrize("name", ["run.json", "policy.npz", "model.mjz"])
def test_eval_error_names_corrupt_file(capsys, short_run, name):
    path = Path(shutil.copytree(short_run.path, "copy"), name)
    path.write_bytes(path.read_bytes()[:200])
    assert name in get_error_line(capsys, "eval", "copy")


def test_train_exceeded_budget_exits_with_status_3(capsys, short_task):
    assert main(["train", str(short_task), "--costs.energy.budget", "0.001", "--out", "run"]) == 3
    output = capsys.readouterr()
    assert "Budget not met: energy." in output.out
    assert "Device: cpu" in output.err and "/0.001" in output.err
    assert main(["eval", "run", "--episodes", "4"]) == 3


def test_eval_prints_one_json_object(short_run):
    command = [
        sys.executable,
        "-m",
        "safe_mujoco",
        "eval",
        short_run.path,
        "--episodes=8",
        "--json",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PROCESS_TIMEOUT)
    assert result.returncode == 0
    report = json.loads(result.stdout)
    assert report["reward"] == pytest.approx(short_run.report.reward)
    assert report["within_budget"] is True
    energy = report["costs"]["energy"]
    assert 0 < energy["mean"] < energy["upper_bound"] < energy["budget"]


def test_train_accepts_task_file_with_bom_and_crlf(short_task, short_run, capsys):
    shutil.copytree(short_task.parent, "tâche")
    text = short_task.read_text().replace("\n", "\r\n")
    Path("tâche/short.toml").write_bytes(text.encode("utf-8-sig"))
    main(["train", "tâche/short.toml", "--json"])
    assert json.loads(capsys.readouterr().out) == short_run.report.to_dict()


def test_render_writes_episode_at_real_time_speed(capsys, short_run):
    assert main(["render", str(short_run.path), "--episode", "3", "--out", "new/walk.mp4"]) == 0
    assert imageio_ffmpeg.count_frames_and_secs("new/walk.mp4")[0] == 25
    assert sorted(path.name for path in Path("new").iterdir()) == ["walk.mp4", "walk.mp4.json"]
    capsys.readouterr()
    assert "closest: worst" in get_error_line(
        capsys, "render", short_run.path, "--episode", "wrost"
    )
    assert "0 to 7" in get_error_line(capsys, "render", short_run.path, "--episode", "100")
    assert ".mp4" in get_error_line(capsys, "render", short_run.path, "--out", "walk.txt")


def test_render_compares_runs_from_same_state_and_saves_trace(capsys, short_run):
    run, flags = str(short_run.path), ["--episodes", "3", "--size", "[320, 240]"]
    assert main(["render", run, run, *flags, "--out", "both.png", "--time", "0.5"]) == 0
    left, right = np.hsplit(np.asarray(Image.open("both.png"))[20:], 2)
    assert (left == right).all()
    assert main(["render", "quadruped-walk", *flags[:2], "--out", "walk.trace"]) == 0
    assert main(["render", "walk.trace", "--reel", "1", *flags[2:]]) == 0
    assert Path("walk-reel.mp4").is_file()
    capsys.readouterr()
    assert "does not start where" in get_error_line(capsys, "render", run, "arm-lift", *flags)
    assert "takes no runs" in get_error_line(capsys, "render", "walk.trace", "--episode", "1")


def test_demo_prints_report_and_renders_two_videos(capsys):
    main(["demo", "--worlds=8", "--steps=1000", "--episodes=4", "--task.episode_steps=10"])
    assert "4 episodes: reward" in capsys.readouterr().out
    for name in ("early", "final"):
        assert imageio_ffmpeg.count_frames_and_secs(f"runs/demo/{name}.mp4")[0] >= 5


def test_eval_and_render_use_pretrained_policy(capsys):
    assert main(["eval", "arm-lift", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["success"] >= 0.8
    assert main(["render", "arm-lift", "--episodes", "2"]) == 0
    assert Path("arm-lift-episode-worst.mp4").stat().st_size > 10_000


def test_tasks_lists_budgets(capsys):
    assert main(["tasks"]) == 0
    assert "\nquadruped-walk  (budgets: collision 15," in capsys.readouterr().out


def test_bench_prints_consistent_throughput(capsys, short_task):
    assert main(["bench", str(short_task), "--seconds", "0.01", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    for physics in ("physics", "unprofiled_physics"):
        throughput_ratio = result["train_steps_per_s"] / result[f"{physics}_steps_per_s"]
        assert result[f"share_of_{physics}"] == pytest.approx(throughput_ratio, abs=0.01)
    assert list(result["agents"]) == ["rcpo", "cpo"]
    assert sum(result["stages"].values()) == pytest.approx(1, abs=0.01)
