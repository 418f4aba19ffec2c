"""An env without physics whose optimum is known, and small runners for it."""

import torch

from safe_mujoco.config.train_table import resolve_train_table
from safe_mujoco.costs.budget import Budget
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import Step
from safe_mujoco.training.runner import Runner


class QuadraticEnv:
    """Two actions, each of which earns its value and costs its square.

    Over 100 steps, budgets of 16 and 49 allow actions of 0.4 and 0.7.
    """

    world_count, spaces, device = 64, Spaces.from_sizes(1, 2), torch.device("cpu")

    def __init__(self, unit=1.0, episode_steps=100):
        self.budgets = {"left": Budget(16 * unit), "monitored": Budget(), "right": Budget(49.0)}
        self.unit, self.episode_steps, self.step_count = unit, episode_steps, 0
        self.observation_sizes = {"actor": 1}

    def reset(self, stagger=False):
        return {"actor": torch.zeros(self.world_count, 1)}

    def step(self, action):
        left, right = action.clamp(-1, 1).T
        self.step_count += 1
        cost = torch.stack([self.unit * left**2, left + 1, right**2], dim=1)
        false = torch.zeros(self.world_count, dtype=torch.bool)
        truncated = false | (self.step_count % self.episode_steps == 0)
        return Step(self.reset(), left + right, cost, false, truncated, self.reset(), false, {})

    def handle_overflow(self):
        pass


def make_runner(agent, env=None, **options):
    """Return a runner with small networks, and with `options` as overrides of `[train]`."""
    defaults = {"hidden": (8,), "critic_hidden": (8,), "kl": 0.03, "updates": 10**8}
    settings, algorithm = resolve_train_table(defaults, {}, {"agent": agent, **options})
    return Runner(env or QuadraticEnv(), settings, algorithm, seed=0)


def get_output_bias(runner):
    return runner.networks.actor.network[-1].bias.detach()
