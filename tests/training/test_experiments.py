import json
from pathlib import Path
from statistics import fmean

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.training.runner import Runner


def test_seeds_produce_one_summary(short_task, short_run, capsys):
    assert main(["train", str(short_task), "--seeds", "0", "5", "--out", "both", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads(Path("both/summary.json").read_text())
    ((first, second),) = [group["runs"] for group in summary["groups"]]
    assert first == short_run.report.to_dict() | {"path": "seed-0", "seed": 0}
    assert second["reward"] == sm.load("both/seed-5").evaluate(8).reward != first["reward"]
    assert summary["groups"][0]["reward"] == fmean([first["reward"], second["reward"]])


def test_experiment_fails_when_any_seed_fails(short_task, capsys):
    flags = ["--seeds", "0", "1", "--costs.energy.budget", "0.01"]
    assert main(["train", str(short_task), *flags]) == 3
    assert capsys.readouterr().out.count("NOT PASSED") == 2


def test_interrupted_sweep_resumes_and_plots(short_task, monkeypatch, capsys):
    update = Runner.run_update

    def interrupt_second_run(runner):
        if runner.env.budgets["energy"].total == 400:
            raise KeyboardInterrupt
        return update(runner)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run_update", interrupt_second_run)
        flags = ["--cost", "energy", "--budgets", "0.5", "400", "--out", "sweep"]
        assert main(["sweep", str(short_task), *flags]) == 130
    assert "train --resume sweep\n" in capsys.readouterr().err
    main(["train", "--resume", "sweep"])
    groups = json.loads(Path("sweep/summary.json").read_text())["groups"]
    assert [(group["budget"], group["within_budget"]) for group in groups] == [(0.5, 0), (400, 1)]
    assert Image.open("sweep/sweep.png").size == (900, 600)


@pytest.mark.parametrize(
    "cost, budgets, message",
    [("enrgy", [1], "closest: energy"), ("energy", [1, 1], "each once"), ("energy", [1, -1], "-1")],
)
def test_invalid_sweep_is_refused_before_training(short_task, cost, budgets, message):
    with pytest.raises(sm.InputError, match=message):
        sm.sweep(short_task, cost, budgets)
    assert not Path("runs").exists()


def test_metrics_reach_file_callback_and_tensorboard(short_task):
    rows = []
    run = sm.train(short_task, callback=rows.append, tensorboard=True)
    assert rows == run.read_metrics()
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    points = [(point.step, point.value) for point in events.Scalars("costs/energy")]
    assert points == [(row["steps"], pytest.approx(row["costs"]["energy"])) for row in rows]
