"""Runs that start from the policy of another run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from quadratic_env import QuadraticEnv, make_runner
from training_runs import read_results, train_until_interrupted

import safe_mujoco as sm
from safe_mujoco.algorithms.schedules import CostTargetSchedule
from safe_mujoco.cli import main
from safe_mujoco.config.task_file import build_overrides
from safe_mujoco.config.train_table import resolve_train_table
from safe_mujoco.costs.budget import Budget
from safe_mujoco.training.launch import train_with_overrides

FIXTURES = Path(__file__).parents[1] / "formats"
SHORT_SETTINGS = {"updates": 1, "episodes": 2, "critic_warmup": 2}
FROZEN_ACTOR_SETTINGS = {"learning_rate": 1e-12, "adaptive_learning_rate": False}


class TanhNetwork(torch.nn.Sequential):
    def __init__(self, input_size, output_size, hidden_sizes):
        super().__init__(torch.nn.Linear(input_size, output_size), torch.nn.Tanh())


def assert_actions_match(policy, source, tolerance):
    observations = np.random.default_rng(0).normal(size=(20, source.spaces.observation_size))
    size = observations.shape[1]
    observations = source.mean[-size:] + source.std[-size:] * observations
    policy.reset()
    source.reset()
    expected = source(observations)
    assert expected.std() > 5 * tolerance
    assert abs(policy(observations) - expected).mean() < tolerance


@pytest.mark.parametrize(
    "source", ["quadruped-walk", *sorted(FIXTURES.glob("*/run"))], ids=lambda path: str(path)[-14:]
)
def test_actor_and_normalizer_survive_warmup_and_first_update(short_task, source):
    source_run = sm.load(source)
    overrides = build_overrides(
        None, {"init_from": source, **SHORT_SETTINGS, **FROZEN_ACTOR_SETTINGS}
    )
    overrides["task"] = {"observations": source_run.config.env_factory.task.observations}
    run, expected = train_with_overrides(short_task, overrides, None), source_run.policy
    np.testing.assert_allclose(run.policy.network.layers[0], expected.network.layers[0], atol=1e-8)
    assert_actions_match(run.policy, expected, 0.001 if isinstance(source, Path) else 0.02)
    assert json.loads((run.path / "run.json").read_text())["config"]["train"]["init_from"] == str(
        source
    )


@pytest.mark.parametrize("agent", ["rcpo", "cpo"])
def test_short_run_under_tighter_budget_keeps_reward(agent):
    def run_updates(runner):
        return [runner.run_update() for _ in range(runner.settings.updates)]

    source = make_runner("cpo", updates=40, ease=0, aim=1.0)
    run_updates(source)
    env = QuadraticEnv()
    env.budgets["left"] = Budget(9.0)
    options = {"updates": 4, "hidden": (8,), "aim": 1.0, "kl": 0.01}
    scratch_rows = run_updates(make_runner(agent, env, **options))
    runner = make_runner(agent, env, init_from="source", critic_warmup=5, **options)
    runner.load_policy(source.build_policy())
    rows = run_updates(runner)
    # The optimal episode reward is 100 * (0.4 + 0.7) for the source, and 100 * (0.3 + 0.7) here.
    assert min(row["reward"] for row in rows) > 85
    assert max(row["reward"] for row in scratch_rows) < 50


def test_warmup_fits_critic_and_leaves_actor_unchanged():
    source = make_runner("ppo").build_policy()
    source.network.layers[-1][-1] = [0.3, 0.2]
    runner = make_runner("ppo", init_from="source", hidden=(8,), discount=0.9)
    runner.load_policy(source)
    runner.run_update()
    assert runner.storage.action_means.mean((0, 1)).tolist() == pytest.approx([0.3, 0.2])
    value = runner.networks.critic(torch.zeros(1, 1)).item()
    assert value == pytest.approx((0.3 + 0.2) / (1 - 0.9), rel=0.05)


def test_cost_target_starts_at_cost_of_initial_policy():
    schedule = CostTargetSchedule(np.array([0.8, 0.8]), 0.5, is_pretrained=True)
    assert schedule.update_cost_targets(0, np.array([2.0, 0.1])) == pytest.approx([2, 0.8])
    assert schedule.update_cost_targets(0.01, np.array([5.0, 5.0]))[0] < 2
    assert schedule.update_cost_targets(0.5, np.array([5.0, 5.0])) == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize(
    ("file_table", "overrides", "expected"),
    [
        ({}, {"init_from": "run"}, (0.2, 0.3)),
        ({}, {"init_from": "run", "noise": 0.5, "ease": 0}, (0.5, 0)),
        ({"init_from": "run"}, {}, (0.8, 0.7)),
        ({"init_from": "run"}, {"init_from": None}, (0.8, 0.7)),
    ],
)
def test_noise_and_ease_of_earlier_layers_are_replaced(file_table, overrides, expected):
    file_table = {"noise": 0.8, "final_noise": 0.05, "ease": 0.7} | file_table
    settings, algorithm = resolve_train_table({}, file_table, overrides)
    assert (settings.noise, algorithm.settings.ease) == pytest.approx(expected)


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_resume_without_source_equals_uninterrupted_run(short_task, short_run, has_checkpoint):
    settings = SHORT_SETTINGS | {"updates": 2, "init_from": "source"}
    shutil.copytree(short_run.path, "source")
    expected = read_results(sm.train(short_task, **settings).path)
    path = train_until_interrupted(short_task, 1, **settings)
    shutil.rmtree("source")
    if not has_checkpoint:
        for name in ("checkpoint.npz", "policy.npz", "metrics.jsonl"):
            (path / name).unlink()
    sm.resume(path)
    assert read_results(path) == expected


def test_sweep_takes_architecture_and_network_of_trusted_source(short_task):
    architecture = {"network": TanhNetwork, "hidden": (5,), "observation_history": 2}
    source = sm.train(short_task, agent="cpo", **architecture, **SHORT_SETTINGS)
    settings = SHORT_SETTINGS | FROZEN_ACTOR_SETTINGS | {"init_from": source.path}
    with pytest.raises(sm.InputError, match=r"TanhNetwork.*--trust-code"):
        sm.train(short_task, **settings)
    sweep = sm.sweep(short_task, "energy", [40], trust_code=True, **settings)
    for run in (*sweep.runs, sm.train(short_task, network=TanhNetwork, **settings)):
        assert (run.config.train.hidden, run.config.train.observation_history) == ((5,), 2)
        assert_actions_match(run.policy, source.policy, 0.01)


def test_path_in_task_file_is_relative_to_that_file(short_task, short_run):
    directory = shutil.copytree(short_task.parent, Path("project"))
    shutil.copytree(short_run.path, directory / "source")
    (path := directory / "task.toml").write_text(short_task.read_text() + "init_from = 'source'\n")
    run = sm.train(path, **SHORT_SETTINGS)
    with np.load(run.path / "initial_policy.npz") as arrays:
        assert (arrays["layer0"] == short_run.policy.network.layers[0]).all()


@pytest.mark.parametrize(
    ("flags", "messages"),
    [
        ("quadruped-walk --hidden [7]", ["hidden = [64, 64]", "hidden = [7]"]),
        ("quadruped-walk --observation-history 3", ["history = 2", "history = 3"]),
        ("quadruped-walk --network module:Class", ["network = None", "'module:Class'"]),
        ("hopper-velocity", ["observation size 11", "this task has 61"]),
        ("hopper-velocity --seeds 0 1", ["observation size 11", "this task has 61"]),
        (str(FIXTURES / "1/run"), ['set observations = ["command", "trunk_velocity", ']),
        ("missing", ["init_from = 'missing'", "not a run directory"]),
    ],
)
def test_mismatch_is_refused_before_writing_files(short_task, flags, messages, capsys):
    assert main(["train", str(short_task), "--init-from", *flags.split()]) == 2
    error = capsys.readouterr().err
    assert all(message in error for message in messages), error
    assert not list(Path().iterdir())


def test_resume_refuses_init_from(short_run, capsys):
    assert main(["train", "--resume", str(short_run.path), "--init-from", "quadruped-walk"]) == 2
    assert "init_from cannot change in a resumed run" in capsys.readouterr().err
