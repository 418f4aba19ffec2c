"""A run directory that names Python code runs it only with consent."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import safe_mujoco as sm
from safe_mujoco.cli import main

FIXTURES = Path(__file__).parents[1] / "formats/1"
CUSTOM_COST = {"kind": "custom", "function": "marker_module:compute_cost"}
GYMNASIUM = {"kind": "gymnasium"}
EDITS = {
    "factory": {"task": GYMNASIUM | {"factory": "marker_module:make_env"}},
    "id": {"task": GYMNASIUM | {"id": "marker_module:Hopper-v5"}},
    "task_class": {"task": {"kind": "python", "task": "marker_module:Task", "model": "model.mjz"}},
    "cost": {"costs": {"own": CUSTOM_COST | {"budget": 1}}},
    "cost_class": {"costs": {"own": {"kind": "marker_module:Cost", "budget": 1}}},
    "network": {"train": {"network": "marker_module:Network"}},
    "env_cost_class": {
        "task": GYMNASIUM
        | {
            "id": "SafeMujoco/arm-reach",
            "options": {"costs": {"own": {"kind": "marker_module:Cost"}}},
        }
    },
    "env_keywords": {
        "task": GYMNASIUM
        | {"id": "SafeMujoco/arm-reach", "options": {"costs": {"own": CUSTOM_COST}}}
    },
}


@pytest.fixture(autouse=True)
def install_marker_module(monkeypatch):
    """Add an importable module that creates the file `imported` when it is imported."""
    Path("marker_module.py").write_text(
        "open('imported', 'w').close()\ndef compute_cost(readings): return abs(readings.qvel)"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("marker_module", None)


def edit_config(run_directory, edit):
    path = Path(run_directory, "run.json")
    record = json.loads(path.read_text())
    record["config"] |= edit
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("command", ["eval", "render", "report", "export", "train --resume"])
@pytest.mark.parametrize("edit", EDITS)
def test_command_refuses_untrusted_code(command, edit, capsys):
    edit_config(shutil.copytree(FIXTURES / "stopped-run", "run"), EDITS[edit])
    assert main([*command.split(), "run"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "'marker_module:" in message and "--trust-code" in message
    assert not Path("imported").exists()


def test_experiment_is_unchanged_when_later_run_is_untrusted():
    shutil.copytree(FIXTURES / "stopped-sweep", "sweep")
    edit_config("sweep/budget-50-seed-0", EDITS["factory"])
    expected = {path: path.read_bytes() for path in Path("sweep").rglob("*.*")}
    assert main(["train", "--resume", "sweep"]) == 2
    assert {path: path.read_bytes() for path in Path("sweep").rglob("*.*")} == expected


def test_policy_loads_without_trust_and_consent_runs_code():
    edit_config(shutil.copytree(FIXTURES / "stopped-run", "run"), EDITS["cost"])
    assert sm.load("run").policy([0.0] * 49).shape == (12,)
    with pytest.raises(sm.InputError, match="trust_code=True"):
        sm.load("run").evaluate(2)
    replaced = sm.load("run", costs={"own": {"function": lambda readings: abs(readings.qvel)}})
    expected = replaced.evaluate(2)
    assert not Path("imported").exists()
    assert sm.load("run", trust_code=True).evaluate(2) == expected
    assert main(["eval", "run", "--trust-code", "--episodes=2"]) == 3


def test_task_file_and_returned_run_are_trusted(short_task):
    run = sm.train(short_task, costs={"own": CUSTOM_COST}, updates=1)
    assert run.evaluate(2).costs["own"].mean > 0
    assert len(sm.resume(run.path, updates=2, trust_code=True).read_metrics()) == 2
