"""PID Lagrangian (Stooke, Achiam and Abbeel, 2020), defined outside the package.

Run it from this directory:

    safe-mujoco train halfcheetah-velocity --agent pid_lagrangian:PIDLagrangian --train.kp 2
"""

from typing import Any, override

import torch

import safe_mujoco as sm


class PIDLagrangian(sm.Algorithm):
    """PPO on the Lagrangian, with a PID controller for each Lagrange multiplier."""

    class Settings(sm.Algorithm.Settings):
        """The options that this algorithm adds to `[train]`."""

        kp: float = 1.0
        ki: float = 0.05
        kd: float = 1.0
        learning_rate: float = 1e-3
        clip_range: float = 0.2

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.optimizer = torch.optim.Adam(self.actor.parameters())
        self.integrals = torch.zeros(len(self.storage.constraints), device=self.env.device)
        self.previous_costs = torch.zeros_like(self.integrals)

    @override
    def get_state(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer,
            "integrals": self.integrals,
            "previous_costs": self.previous_costs,
        }

    @override
    def update_actor(self, context: sm.UpdateContext) -> dict[str, Any]:
        settings, batch = self.settings, self.storage.batch
        costs = self.integrals.new_tensor(context.costs)  # each is divided by its budget
        targets = costs.new_tensor(context.cost_targets)
        errors = ((costs - targets) / targets.clamp(min=0.05)).clamp(max=2)
        increases = (costs - self.previous_costs).clamp(0, 1)
        self.integrals = (self.integrals + settings.ki * errors).relu()
        self.previous_costs = costs
        multipliers = (settings.kp * errors + self.integrals + settings.kd * increases).relu()

        standardized = batch.advantages / (batch.advantages.std(0) + 1e-8)
        advantages = standardized[:, 0] - standardized[:, 1:] @ multipliers
        advantages /= 1 + multipliers.sum()
        self.optimizer.param_groups[0]["lr"] = context.step_size_scale * settings.learning_rate
        for indices in self.storage.sample_minibatches():
            minibatch = batch.select_samples(indices)
            log_probs = self.actor.compute_log_prob(
                self.actor(minibatch.features), minibatch.actions
            )
            ratios = (log_probs - minibatch.log_probs).exp()
            clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)
            objective = torch.minimum(ratios * advantages[indices], clipped * advantages[indices])
            self.take_gradient_step(self.optimizer, -objective.mean())
        return {"multipliers": self.storage.constraints.label_values(multipliers.cpu().numpy())}
