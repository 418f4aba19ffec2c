import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.networks.actor_critic import ActorCritic
from safe_mujoco.networks.elu import ELU
from safe_mujoco.networks.normalizer import RunningNormalizer


@pytest.fixture
def networks():
    networks = ActorCritic({"actor": 5}, 2, 1, (8, 8), (8,), action_std=0.3, seed=0)
    torch.manual_seed(0)
    for parameter in networks.parameters():
        parameter.detach().normal_(std=0.3)
    return networks.requires_grad_(False)


def test_policy_equals_clipped_actor_mean(networks):
    observations = 20 * torch.randn(50, 5)
    networks.update_normalizers({"actor": torch.randn(3, 3, 5)})
    expected = networks.actor(networks.compute_features("actor", observations)).clamp(-1, 1)
    policy = networks.build_policy(Spaces.from_sizes(5, 2, action_limit=3))
    assert policy(observations) == pytest.approx(3 * expected.numpy(), abs=1e-5)


def test_log_prob_ratio_and_kl_match_torch_distributions(networks):
    (old, new, actions), actor = torch.randn(3, 20, 2), networks.actor
    expected = (Normal(new, 0.3).log_prob(actions) - Normal(old, 0.3).log_prob(actions)).sum(1)
    actual = actor.compute_log_prob(new, actions) - actor.compute_log_prob(old, actions)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    expected_kl = kl_divergence(Normal(old, 0.3), Normal(new, 0.3)).sum(1).mean()
    torch.testing.assert_close(actor.compute_kl(old, new), expected_kl)


def test_rescaling_critic_keeps_predictions(networks):
    features = torch.randn(5, 5)
    expected = networks.critic(features)
    networks.critic.rescale_outputs(30 * torch.rand(100, 2))
    torch.testing.assert_close(networks.critic(features), expected)


def test_construction_leaves_global_generator_unchanged():
    expected = torch.get_rng_state()
    ActorCritic({"actor": 5}, 2, 1, (8,), (8,), action_std=0.3, seed=1)
    assert torch.equal(torch.get_rng_state(), expected)


def test_running_moments_equal_those_of_concatenated_batches():
    batches = torch.randn(5, 50, 2, generator=torch.Generator().manual_seed(0)).cumsum(0)
    normalizer = RunningNormalizer(2, window=math.inf, min_std=0)
    for batch in batches:
        normalizer.update_moments(batch)
    std, mean = torch.std_mean(batches.flatten(0, 1), dim=0, correction=0)
    torch.testing.assert_close((normalizer.mean, normalizer.std), (mean, std))


def test_elu_matches_torch_up_to_second_derivative():
    values, results = torch.linspace(-20, 5, 1000, requires_grad=True), []
    for activation in (ELU(), torch.nn.ELU()):
        outputs = activation(values.clone())
        (first,) = torch.autograd.grad(outputs.sum(), values, create_graph=True)
        results.append((outputs, first, *torch.autograd.grad(first.sum(), values)))
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)
