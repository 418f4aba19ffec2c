import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.evaluation.episodes import CostSpec, Episode, Episodes
from safe_mujoco.physics.devices import choose_device
from safe_mujoco.training import selection
from safe_mujoco.training.runner_factory import build_runner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ACCELERATED = ["warp-cpu", pytest.param("cuda", marks=needs_gpu)]
OBSERVATION = np.linspace(-1, 1, 61)


@pytest.mark.parametrize("device", ACCELERATED)
@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
def test_warp_back_end_trains(short_task, agent, device, capsys):
    run = sm.train(short_task, agent=agent, device=device, updates=4)
    assert "MuJoCo Warp" in capsys.readouterr().err
    for row in run.read_metrics():
        assert 0 < row["kl"] < 1 and row["costs"]["energy"] > 0 and not row["physics_failures"]
    assert run.report.episodes == 8


@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
@pytest.mark.parametrize("device", ["cpu", *ACCELERATED])
@pytest.mark.parametrize("field", ["qvel", "qacc_warmstart"])
def test_nan_in_one_world_never_reaches_learner(short_task, agent, device, field):
    runner = build_runner(
        load_config(short_task, {"train": {"agent": agent}}), choose_device(device)
    )
    runner.run_update()
    runner.env.physics.state[field][3, 7] = float("nan")
    rows = [runner.run_update(), runner.run_update()]
    # A solver may discard a bad warm start; then the physics has not failed.
    assert rows[0]["physics_failures"] in ((1,) if field == "qvel" else (0, 1))
    assert rows[1]["physics_failures"] == 0
    json.dumps(rows, allow_nan=False)
    assert all(tensor.isfinite().all() for tensor in runner.networks.state_dict().values())


def test_same_seed_reproduces_run(short_task, short_run):
    repeated, other = sm.train(short_task), sm.train(short_task, seed=1)
    assert repeated.report == short_run.report != other.report
    assert [str(run.path) for run in (repeated, other)] == ["runs/short-rcpo", "runs/short-rcpo-2"]


def test_moved_run_needs_no_task_file_or_model(short_task, tmp_path):
    shutil.copytree(short_task.parent, "source")
    run = sm.train("source/short.toml", out="first", costs={"spare": sm.Energy(joints="*knee")})
    shutil.rmtree("source")
    moved = sm.load(run.path.rename(tmp_path / "dé placé"))
    assert moved.evaluate(8) == run.report
    assert moved.evaluate(8, seed=1) != run.report
    assert json.loads((moved.path / "evaluation.json").read_text()) == run.report.to_dict()
    assert 0 < run.report.costs["spare"].mean < run.report.costs["energy"].mean


def test_policy_accepts_extreme_observations(short_run):
    policy = sm.load(short_run.path).policy
    batch = np.stack([OBSERVATION, 1e30 * OBSERVATION, np.full(61, np.inf)])
    actions = policy(batch)
    assert actions.shape == (3, 12) and (abs(actions) <= 1).all()
    policy.reset()
    assert policy(OBSERVATION) == pytest.approx(actions[0], abs=1e-6)
    for invalid in (np.zeros(3), np.full(61, np.nan)):
        with pytest.raises(sm.InputError):
            policy(invalid)


def test_selection_keeps_best_passing_policy(short_task, monkeypatch):
    outcomes = iter([(10, 0.5, False), (30, 0.9, False), (99, 1.1, False), (50, 0.1, True)])
    checked_actions = []

    def collect_scripted_episodes(factory, policy, episodes, seed):
        reward, budget_fraction, terminated = next(outcomes)
        checked_actions.append(policy(OBSERVATION).tolist())
        specs = {name: CostSpec("", budget) for name, budget in factory.get_budgets().items()}
        totals = {name: budget_fraction * spec.budget.total for name, spec in specs.items()}
        episode = Episode(reward, 50, terminated, False, totals)
        return Episodes([episode] * episodes, specs)

    monkeypatch.setattr(selection, "collect_episodes", collect_scripted_episodes)
    monkeypatch.setattr(selection, "CHECK_FRACTIONS", (0.25, 0.5, 0.75, 1))
    monkeypatch.setattr(selection, "MAX_CHECK_STEP_RATIO", 10)
    selected = sm.train(short_task, updates=4).policy(OBSERVATION).tolist()
    assert [selected == action for action in checked_actions[:4]] == [False, True, False, False]


def test_plain_rule_multipliers_match_metrics(short_task):
    costs = {"energy": {"budget": 25}}
    run = sm.train(short_task, costs=costs, price_rule="plain", price_rate=0.01, updates=5)
    price = 0
    for row in run.read_metrics():
        price = max(0, price + 0.01 * (row["costs"]["energy"] - 25))
        assert row["prices"]["energy"] == pytest.approx(price)
    assert sm.load(run.path).evaluate(2).prices["energy"] == pytest.approx(price) != 0
    assert "shadow price of energy" in str(run.report)


@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
def test_chance_and_discounted_budgets_train_and_evaluate(short_task, agent):
    every_step = sm.Reported(key="turn_error", limit=-1, budget=20, discount=0.5, chance=0.5)
    run = sm.train(short_task, agent=agent, costs={"always": every_step}, updates=3)
    assert {"always", "always.chance"} < set(run.read_metrics()[-1]["aims"])
    cost = sm.load(run.path).evaluate(8).costs["always"]
    assert (cost.mean, cost.chance, cost.within_budget) == (pytest.approx(2, rel=1e-3), 1, False)


def test_aim_table_sets_target_per_cost(short_task):
    run = sm.train(short_task, aim={"energy": 0.5}, ease=0, updates=1)
    assert run.read_metrics()[0]["aims"] == pytest.approx(
        {"collision": 84.15, "torque": 21.25, "energy": 250}
    )
    with pytest.raises(sm.InputError, match="closest: energy"):
        sm.train(short_task, aim={"enrgy": 0.5})


def test_stored_model_equals_trained_model_exactly(short_task):
    xml = (short_task.parent / "robot.xml").read_text()
    Path("robot.xml").write_text(
        xml.replace("</worldbody>", '<geom size="0.0123456789" pos="9 9 9"/></worldbody>')
    )
    Path("task.toml").write_text(short_task.read_text())
    actual = sm.train("task.toml", updates=1).config.env_factory.build_model()
    expected = load_config("task.toml").env_factory.build_model()
    for field in ("geom_size", "geom_quat", "body_inertia", "body_ipos", "jnt_range", "key_qpos"):
        assert (getattr(actual, field) == getattr(expected, field)).all(), field
