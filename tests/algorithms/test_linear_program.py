"""Both agents against the exact optimum of a small constrained MDP."""

import numpy as np
import pytest
import torch
from quadratic_env import make_runner
from scipy.optimize import linprog

from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import Step
from safe_mujoco.training.selection import CHECK_FRACTIONS

# Three states, each with a slow and a fast choice. The fast choice in state 0 has no cost itself,
# but leads to the costly state 2. All arrays are [state, choice].
REWARD = np.array([[0.2, 1.3], [0.1, 1.5], [0.0, 0.2]])
COST = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 2.0]])
TRANSITIONS = np.array(
    [
        [[0.5, 0.5, 0.0], [0.2, 0.2, 0.6]],
        [[0.7, 0.3, 0.0], [0.6, 0.4, 0.0]],
        [[0.9, 0.0, 0.1], [0.5, 0.0, 0.5]],
    ]
)
SURVIVAL_PROBABILITY, INITIAL_DISTRIBUTION = 0.8, np.array([1.0, 0.0, 0.0])


class TabularEnv:
    """An action from -1 to 1 is the chance of going fast, so a mixed optimum needs no noise."""

    world_count, episode_steps, spaces, device = (
        512,
        1000,
        Spaces.from_sizes(3, 1),
        torch.device("cpu"),
    )

    def __init__(self, budget):
        self.budgets, self.random = {"risk": budget}, np.random.default_rng(0)
        self.observation_sizes = {"actor": 3}

    def reset(self, stagger=False):
        self.state = np.zeros(self.world_count, int)
        return {"actor": torch.eye(3)[self.state]}

    def step(self, action):
        fast = (action.numpy().clip(-1, 1) + 1) / 2
        probabilities, (transition_draw, termination_draw) = (
            np.hstack([1 - fast, fast]),
            self.random.random((2, self.world_count)),
        )
        choice = (self.random.random(self.world_count) < fast[:, 0]).astype(int)
        reward = torch.tensor((probabilities * REWARD[self.state]).sum(1))
        cost = torch.tensor(COST[self.state, choice, None])
        final = (transition_draw[:, None] > TRANSITIONS[self.state, choice].cumsum(1)[:, :2]).sum(1)
        terminated, false = (
            torch.tensor(termination_draw > SURVIVAL_PROBABILITY),
            torch.zeros(self.world_count, dtype=torch.bool),
        )
        self.state = np.where(terminated, 0, final)
        observations, final = ({"actor": torch.eye(3)[each]} for each in (self.state, final))
        return Step(observations, reward, cost, terminated, false, final, false, {})

    def handle_overflow(self):
        pass


def solve_linear_program(budget):
    """Return the best expected reward and its dual value, by a linear program on occupancies."""
    flow = np.repeat(np.eye(3), 2, axis=1) - SURVIVAL_PROBABILITY * TRANSITIONS.reshape(6, 3).T
    result = linprog(-REWARD.ravel(), COST.reshape(1, 6), [budget], flow, INITIAL_DISTRIBUTION)
    return -result.fun, -result.ineqlin.marginals[0]


def compute_expected_total(signal, policy, discount=1.0):
    """Return the exact episode total of `signal`, where each step has `discount`."""
    transitions = np.einsum("sa,sat->st", policy * discount, SURVIVAL_PROBABILITY * TRANSITIONS)
    return INITIAL_DISTRIBUTION @ np.linalg.solve(np.eye(3) - transitions, (policy * signal).sum(1))


def train_policies(agent, budget, updates=None, **options):
    """Return the policies at the updates where training would check them, and the metrics."""
    small = {"hidden": (8,), "critic_hidden": (16,), "horizon": 16, "epochs": 1}
    unbiased = {
        "aim": 1,
        "ease": 0,
        "discount": 0.999,
        "gae_lambda": 0.3,
        "check_episodes": 100_000,
    }
    stable = {"noise": 0.2, "final_noise": 0.2, "kl": 0.01, "rcpo": {"price_rate": 0.05}}
    updates = updates or {"cpo": 150, "rcpo": 600}[agent]
    options = small | unbiased | stable | options
    runner = make_runner(agent, TabularEnv(budget), updates=updates, **options)
    check_updates, policies, rows = {round(each * updates) for each in CHECK_FRACTIONS}, [], []
    for update in range(1, updates + 1):
        rows.append(runner.run_update())
        if update in check_updates:
            fast = (runner.build_policy()(np.eye(3)) + 1) / 2
            policies.append(np.hstack([1 - fast, fast]))
    return policies, rows


def find_best_feasible_reward(policies, compute_cost, budget):
    """Return the reward of the policy that training would select."""
    return max(
        compute_expected_total(REWARD, policy)
        for policy in policies
        if compute_cost(policy) <= budget
    )


@pytest.mark.parametrize("budget", [0.8, 2.0])  # the optimum is mixed in state 0, then state 1
@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
def test_agent_reaches_optimum_and_rcpo_multiplier_matches_dual(agent, budget):
    (policies, rows), (best, dual) = (
        train_policies(agent, Budget(budget)),
        solve_linear_program(budget),
    )
    reward = find_best_feasible_reward(
        policies, lambda policy: compute_expected_total(COST, policy), budget
    )
    assert reward == pytest.approx(best, rel=0.03)
    if agent == "rcpo":
        prices = [row["prices"]["risk"] for row in rows[-len(rows) // 5 :]]
        assert np.mean(prices) == pytest.approx(dual, rel=0.1)


def build_policy_grid():
    grid = np.linspace(0, 1, 201)
    fast = [np.array([[first], [second], [0]]) for first in (0, 0.5, 1) for second in grid]
    return [np.hstack([1 - chance, chance]) for chance in fast]


@pytest.mark.parametrize(
    ("budget", "limit", "compute_cost"),
    [
        (Budget(0.3, discount=0.7), 0.3, lambda policy: compute_expected_total(COST, policy, 0.7)),
        (
            Budget(chance=0.3),
            0.3,
            lambda policy: compute_expected_total(COST > 0, policy, COST == 0),
        ),
    ],
    ids=["discounted", "chance"],
)
@pytest.mark.parametrize("agent", ["cpo", "rcpo"])
def test_agent_meets_discounted_and_chance_budgets(agent, budget, limit, compute_cost):
    policies, _ = train_policies(agent, budget)
    # One policy oscillates by an eighth of the budget, as its multiplier does.
    assert np.mean([compute_cost(policy) for policy in policies]) == pytest.approx(limit, rel=0.07)
    assert find_best_feasible_reward(
        policies, compute_cost, limit
    ) > 0.95 * find_best_feasible_reward(build_policy_grid(), compute_cost, limit)


@pytest.mark.parametrize(("price", "fast"), [(0.1, [1, 1]), (1.7, [1, 0]), (3.0, [0, 0])])
def test_fixed_price_gives_optimal_penalized_policy(price, fast):
    policies, rows = train_policies("rcpo", Budget(0.8), updates=100, kl=0.05, fixed_price=price)
    assert policies[-1][:2, 1] == pytest.approx(fast, abs=0.05)
    assert [row["prices"]["risk"] for row in rows] == pytest.approx([price] * 100)
