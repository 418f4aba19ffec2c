"""The built-in algorithms on an env whose optimum is known."""

import numpy as np
import pytest
import torch
from quadratic_env import QuadraticEnv, get_output_bias, make_runner
from torch.distributions import Normal, kl_divergence
from torch.nn.utils import parameters_to_vector

from safe_mujoco.costs.budget import Budget
from safe_mujoco.utils.threads import limit_torch_threads

for_constrained_agents = pytest.mark.parametrize("agent", ["cpo", "rcpo"])


def run_training(runner):
    """Return the final mean action, and the metrics of every update."""
    rows = [runner.run_update() for _ in range(runner.settings.updates)]
    features = runner.networks.compute_features("actor", torch.zeros(1))
    return runner.networks.actor(features).tolist(), rows


@for_constrained_agents
def test_agent_finds_optimum_under_two_budgets(agent):
    options = {"aim": 1, "horizon": 8, "epochs": 2, "minibatches": 2, "gae_lambda": 0.1}
    runner = make_runner(agent, updates=200, rcpo={"price_rate": 0.1}, **options)
    action, rows = run_training(runner)
    assert action == pytest.approx([0.4, 0.7], abs=0.03)
    if agent == "rcpo":  # at the optimum, reward per cost is 1 / (2 action)
        multipliers = np.mean([list(row["prices"].values()) for row in rows[-20:]], axis=0)
        assert multipliers == pytest.approx([1.25, 0.71], rel=0.1)


def test_ppo_ignores_budgets():
    action, rows = run_training(make_runner("ppo", horizon=8, epochs=2, minibatches=2, updates=60))
    assert min(action) > 0.95
    assert rows[-1]["aims"] == {} and "prices" not in rows[-1]


@for_constrained_agents
def test_update_is_invariant_to_cost_unit(agent):
    small, large = (
        run_training(make_runner(agent, QuadraticEnv(unit), noise=0.5, updates=3))[0]
        for unit in (1, 1000)
    )
    assert large == pytest.approx(small, abs=1e-4)
    assert max(map(abs, small)) > 0.01


@for_constrained_agents
def test_update_is_invariant_to_thread_count(agent):
    results = []
    for thread_count in (1, 2):
        with limit_torch_threads(thread_count):
            runner = make_runner(agent, updates=5)
            run_training(runner)
            assert torch.get_num_threads() == thread_count
        results.append(parameters_to_vector(runner.networks.parameters()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@for_constrained_agents
def test_first_update_estimates_episodes_longer_than_rollout(agent):
    with torch.no_grad():  # the caller's mode must not reach the algorithm
        row = make_runner(agent, QuadraticEnv(episode_steps=1000)).run_update()
    assert row["length"] == 1000
    assert list(row["costs"].values()) == pytest.approx([90, 1000, 90], rel=0.1)  # noise 0.3
    assert 0 < row["kl"] < 0.1


@for_constrained_agents
def test_action_bound_loss_pulls_mean_back(agent):
    env = QuadraticEnv()
    env.budgets = dict.fromkeys(env.budgets, Budget(1000))  # so that no constraint moves the mean
    runner = make_runner(agent, env, horizon=8, final_noise=0.3, updates=40)
    get_output_bias(runner).fill_(3.0)
    assert max(run_training(runner)[0]) < 2.8


@pytest.mark.parametrize("learning_rate", [1e-6, 1e-2])
def test_ppo_first_step_has_size_of_learning_rate(learning_rate):
    options = {"epochs": 1, "minibatches": 1, "adaptive_learning_rate": False}
    runner = make_runner("ppo", learning_rate=learning_rate, **options)
    runner.run_update()
    # Adam's first step is the learning rate times the sign of the gradient.
    assert get_output_bias(runner).tolist() == pytest.approx([learning_rate] * 2, rel=1e-3)
    assert runner.run_update()["learning_rate"] == pytest.approx(learning_rate)


def test_ppo_adaptive_learning_rate_follows_target_kl():
    low, high = (run_training(make_runner("ppo", kl=kl, updates=4))[1][-1] for kl in (1e-5, 1.0))
    assert (low["learning_rate"], high["learning_rate"]) == pytest.approx(
        [1e-3 * 0.7**3, 1e-3 * 1.3**3]
    )


def test_ppo_clip_range_limits_kl():
    options = {"learning_rate": 3e-3, "epochs": 10}
    small, large = (
        make_runner("ppo", clip_range=clip, **options).run_update() for clip in (0.02, 0.5)
    )
    assert small["kl"] < large["kl"] / 10


def test_cpo_applies_parameters_that_line_search_accepted():
    runner = make_runner("cpo", kl=0.01)
    actor, batch = runner.networks.actor, runner.storage.batch
    for _ in range(5):
        row = runner.run_update()
        old, new = (
            Normal(means, actor.action_std) for means in (batch.action_means, actor(batch.features))
        )
        kl = kl_divergence(old, new).sum(1).mean().item()
        assert kl == pytest.approx(row["kl"], rel=1e-3)
        assert 0.004 < kl <= 0.01


def test_cpo_rejected_step_leaves_actor_unchanged(monkeypatch):
    monkeypatch.setattr("safe_mujoco.algorithms.cpo.BACKTRACKING_FRACTIONS", [100.0])
    runner = make_runner("cpo")
    expected = parameters_to_vector(runner.networks.actor.parameters()).clone()
    assert runner.run_update()["step"] == "rejected"
    assert torch.equal(parameters_to_vector(runner.networks.actor.parameters()), expected)


def test_cpo_logs_step_kind_and_cost_changes():
    runner = make_runner("cpo", aim=1, ease=0, noise=0.2, gae_lambda=0.1)
    rows = [runner.run_update() for _ in range(12)]
    assert (rows[0]["step"], rows[-1]["step"]) == ("free", "constrained")
    actual = [row["actual_change"]["left"] for row in rows[1:]]
    assert actual == pytest.approx(np.diff([row["costs"]["left"] for row in rows]))
    assert [row["predicted_change"]["left"] for row in rows[:-1]] == pytest.approx(actual, abs=1.5)


def test_cpo_takes_recovery_steps_when_infeasible():
    runner = make_runner("cpo", ease=0, gae_lambda=0.1, updates=4)
    get_output_bias(runner).fill_(0.8)
    (left, _), rows = run_training(runner)
    assert {row["step"] for row in rows} == {"recovery"}
    assert left < 0.75
