"""Losses and their derivatives, against hand calculations and `torch.distributions`."""

from functools import partial

import pytest
import torch
from quadratic_env import get_output_bias, make_runner
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.distributions import Normal, kl_divergence
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

from safe_mujoco.algorithms.losses import (
    ACTION_BOUND_WEIGHT,
    compute_action_bound_loss,
    compute_clipped_surrogate_loss,
)
from safe_mujoco.algorithms.optimization import (
    compile_gradient_step,
    make_adam,
    take_gradient_step,
    unflatten_like,
)
from safe_mujoco.utils.linear_algebra import solve_conjugate_gradient


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected_loss", "expected_gradient"),
    [(1.1, 2, -2.2, -2), (1.5, 2, -2.4, 0), (0.5, 2, -1, -2), (1.5, -2, 3, 2), (0.5, -2, 1.6, 0)],
)
def test_clipped_surrogate_loss_matches_hand_calculation(
    ratio, advantage, expected_loss, expected_gradient
):
    ratios = torch.tensor([ratio], requires_grad=True)
    loss = compute_clipped_surrogate_loss(ratios, torch.tensor([float(advantage)]), 0.2)
    loss.backward()
    assert (loss.item(), ratios.grad.item()) == pytest.approx((expected_loss, expected_gradient))


def test_action_bound_loss_is_mean_squared_excess():
    loss = compute_action_bound_loss(torch.tensor([[0.9, -1.5], [3.0, 0.0]]))
    assert loss.item() == pytest.approx(ACTION_BOUND_WEIGHT * (0.25 + 4) / 2)


def test_gradient_step_equals_adam_on_clipped_gradients():
    torch.manual_seed(0)
    actual, expected, inputs = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(20, 4)
    expected.load_state_dict(actual.state_dict())
    optimizer, reference = make_adam(actual, 0.01), torch.optim.Adam(expected.parameters(), 0.01)
    for scale in (1.0, 1e-4, 3.0):
        take_gradient_step(optimizer, scale * actual(inputs).square().sum())
        reference.zero_grad()
        (scale * expected(inputs).square().sum()).backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 1.0)
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_cpo_linearization_matches_jacobian_and_kl_hessian(monkeypatch):
    monkeypatch.setattr("safe_mujoco.algorithms.cpo.CG_DAMPING", 1e-6)
    monkeypatch.setattr("safe_mujoco.utils.threads.CHUNK_SIZE", 99)  # several uneven chunks
    runner = make_runner("cpo", horizon=5)
    get_output_bias(runner)[0] = 1.2  # outside the action bounds
    runner.run_update()
    runner.advantage_estimator.estimate_advantages(runner.collect_rollout().costs)
    algorithm, actor, batch = runner.algorithm, runner.networks.actor, runner.storage.batch
    directions, (gradients, kl_hessian) = algorithm._linearize_problem()
    parameters = dict(actor.named_parameters())
    old_policy = Normal(batch.action_means, actor.action_std)

    def build_policy(step):
        vector = parameters_to_vector(parameters.values()) + step @ directions
        values = dict(zip(parameters, unflatten_like(vector, [*parameters.values()]), strict=True))
        return Normal(functional_call(actor, values, batch.features), actor.action_std)

    def compute_surrogates(step):
        policy = build_policy(step)
        ratios = (policy.log_prob(batch.actions) - old_policy.log_prob(batch.actions)).sum(1).exp()
        penalty = ACTION_BOUND_WEIGHT * (policy.mean.abs() - 1).relu().square().sum(1).mean()
        assert penalty > 0
        reward, *costs = ratios @ batch.advantages / len(ratios)
        return torch.stack([reward - algorithm._reward_advantage_std * penalty, *costs])

    def compute_kl(step):
        return kl_divergence(old_policy, build_policy(step)).sum(1).mean()

    origin = torch.zeros(len(directions))
    torch.testing.assert_close(
        gradients, jacobian(compute_surrogates, origin), atol=1e-4, rtol=1e-3
    )
    torch.testing.assert_close(kl_hessian, hessian(compute_kl, origin), atol=0.01, rtol=0.01)


def test_conjugate_gradient_solves_each_row():
    generator = torch.Generator().manual_seed(0)
    root, targets = torch.randn(2, 6, 6, generator=generator, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(6)
    targets[0] = 0
    solution, product = solve_conjugate_gradient(lambda rows: rows @ matrix, targets, 10)
    torch.testing.assert_close(solution, torch.linalg.solve(matrix, targets.T).T)
    torch.testing.assert_close(product, targets)


@pytest.mark.parametrize("is_traceable", [False, True])
def test_compiled_step_equals_eager_step_after_in_place_changes(is_traceable):
    torch.manual_seed(0)
    actual, expected, inputs, scale = (
        nn.Linear(4, 3),
        nn.Linear(4, 3),
        torch.randn(20, 4),
        torch.ones(()),
    )
    expected.load_state_dict(actual.state_dict())

    def compute_loss(module, indices):
        return (module(inputs[indices]) - scale).square().mean()

    loss_function, reference = partial(compute_loss, actual), make_adam(expected, 0.1)
    take_step = compile_gradient_step(make_adam(actual, 0.1), loss_function, 5, is_traceable)
    for indices in torch.randperm(20).view(4, 5):
        inputs.normal_(), scale.normal_()
        take_step(indices)
        take_gradient_step(reference, compute_loss(expected, indices))
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)
