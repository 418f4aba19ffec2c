"""Files that a released version wrote. They are never edited: later versions must open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU
from safe_mujoco.training.checkpoint import Checkpoint
from safe_mujoco.training.runner_factory import build_runner
from safe_mujoco.utils.archive import read_archive
from safe_mujoco.utils.state import export_state

FIXTURES = Path(__file__).parent
DIRECTORIES = sorted(FIXTURES.glob("[0-9]*"))
for_each_format = pytest.mark.parametrize(
    "directory", DIRECTORIES, ids=lambda directory: directory.name
)


@for_each_format
def test_stored_run_reproduces_saved_evaluation(directory):
    saved = json.loads((directory / "run/evaluation.json").read_text())
    report = sm.load(directory / "run").evaluate(saved["episodes"])
    assert report.reward == pytest.approx(saved["reward"], rel=1e-3)
    for name, cost in saved["costs"].items():
        # Format 1 measured torque without the implicit part of a servo's damping.
        tolerance = 0.01 if (directory.name, name) == ("1", "energy") else 1e-3
        assert report.costs[name].mean == pytest.approx(cost["mean"], rel=tolerance)


@for_each_format
def test_stored_task_file_matches_stored_run(directory):
    config, run = load_config(directory / "task.toml"), sm.load(directory / "run")
    assert config.env_factory.costs == run.config.env_factory.costs
    assert config.env_factory.build_model().nu == 12


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.trace")), ids=lambda path: path.parent.name
)
def test_stored_trace_renders_saved_events(path):
    sm.render(path, "still.png")
    saved = json.loads(path.with_suffix(".json").read_text())
    assert json.loads(Path("still.png.json").read_text()) == saved != []


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/stopped-*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_stopped_run_or_experiment_resumes(path):
    assert main(["train", "--resume", str(shutil.copytree(path, "copy"))]) in (0, 3)
    for run in Path("copy").rglob("run.json"):
        rows = sm.load(run.parent).read_metrics()
        assert [row["update"] for row in rows] == [1, 2, 3]


@pytest.mark.parametrize("name", ["stopped-run", "stopped-sweep/budget-5-seed-0"])
def test_format_1_checkpoint_migration_keeps_every_array(name):
    directory = FIXTURES / "1" / name
    runner = build_runner(sm.load(directory).config, CPU)
    Checkpoint.from_directory(directory).restore_runner(runner, CPU)
    state = export_state(
        {"learner": runner.get_learner_state(), "episodes": runner.get_episode_state()}
    )
    stored = read_archive(directory / "checkpoint.npz")
    stored["worlds"]["cpu"]["env"]["task"].pop("commands")  # a constant that format 1 included
    restored = {np.asarray(leaf, float).tobytes() for leaf in iterate_leaves(state)}
    for leaf in iterate_leaves({key: stored[key] for key in ("trainer", "worlds")}):
        assert np.asarray(leaf, float).tobytes() in restored
    observation = np.linspace(-1, 1, 49)
    assert (runner.build_policy()(observation) == sm.load(directory).policy(observation)).all()


def iterate_leaves(state):
    for value in state.values():
        yield from iterate_leaves(value) if isinstance(value, dict) else [value]
