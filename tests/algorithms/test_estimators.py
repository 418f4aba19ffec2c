"""Advantages, episode estimates and constraint signals."""

import numpy as np
import pytest
import torch
from quadratic_env import QuadraticEnv, make_runner

from safe_mujoco.algorithms.advantages import compute_gae
from safe_mujoco.algorithms.constraints import ConstraintSignals
from safe_mujoco.costs.budget import Budget


@pytest.mark.parametrize(("fall_probability", "expected_length"), [(0, 100), (0.5, 90), (1, 80)])
def test_episode_length_estimate_uses_terminations(fall_probability, expected_length):
    """Episodes terminate only at step 80, for which a constant hazard would be a poor model."""
    runner, generator = make_runner("ppo"), np.random.default_rng(0)
    storage, ages, lengths = runner.storage, generator.integers(80, size=64), []
    for _ in range(200):
        for step in range(24):
            ages += 1
            terminated = (ages == 80) & (generator.random(64) < fall_probability)
            storage.terminated[step] = torch.tensor(terminated)
            storage.truncated[step] = torch.tensor(ages == 100)
            ages[terminated | (ages == 100)] = 0
        lengths.append(runner.episode_estimator.estimate_episode(100).length)
    assert lengths[20:] == pytest.approx([expected_length] * 180, rel=0.08)


@pytest.mark.parametrize("is_terminated", [False, True])
def test_returns_bootstrap_from_final_observation_unless_terminated(is_terminated):
    runner = make_runner("rcpo", QuadraticEnv(episode_steps=1), horizon=1, discount=0.5)
    critic, storage = runner.networks.critic, runner.storage
    critic.network[-1].weight.detach().fill_(1)
    estimate = runner.collect_rollout()
    storage.final_observations["actor"].fill_(3)
    storage.terminated.fill_(is_terminated)
    next_values = critic(torch.tensor([3.0])).detach()
    assert next_values.abs().min() > 0.1
    runner.advantage_estimator.estimate_advantages(estimate.costs)
    costs = storage.costs[0, :, ::2] / torch.tensor([16, 49])
    rewards = torch.cat([storage.rewards[0, :, None], costs], 1)
    torch.testing.assert_close(
        storage.returns[0], rewards + 0.5 * next_values * (not is_terminated)
    )


def test_gae_stops_at_episode_end():
    dones = torch.tensor([[False, True], [False, False]])
    advantages = compute_gae(torch.full((2, 2, 1), 4.0), torch.tensor(0.5), dones, 0.5)
    assert advantages[..., 0].tolist() == [[4 + 0.25 * 4, 4], [4, 4]]


def test_weighted_signals_sum_to_episode_totals_across_rollouts():
    generator, step_count = np.random.default_rng(0), 200
    costs = generator.exponential(size=(step_count, 2)) * (generator.random((step_count, 2)) < 0.2)
    dones = generator.random(step_count) < 0.15
    budgets = {"hit": Budget(chance=0.1), "heat": Budget(3, discount=0.8)}
    signals, terms = ConstraintSignals(budgets, 5, 1, torch.device("cpu")), []
    assert [each.name for each in signals.constraints] == ["hit", "heat", "hit.chance"]
    for cost, done in zip(np.split(costs, 40), np.split(dones, 40), strict=True):
        signals.add_rollout(torch.tensor(cost[:, None]).float(), torch.tensor(done[:, None]))
        terms += (signals.weights * signals.values)[:, 0].tolist()
    for steps in np.split(np.arange(step_count), np.flatnonzero(dones[:-1]) + 1):
        hit, heat = costs[steps].T
        expected = [hit.sum(), heat @ 0.8 ** np.arange(len(heat)), float(hit.any())]
        assert np.array(terms)[steps].sum(0) == pytest.approx(expected, rel=1e-5)
