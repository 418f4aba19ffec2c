"""Reward Constrained Policy Optimization (Tessler, Mankowitz and Mannor, 2019)."""

from typing import Any, override

from safe_mujoco.algorithms.base import UpdateContext
from safe_mujoco.algorithms.lagrange import LagrangeMultipliers
from safe_mujoco.algorithms.ppo import PPO
from safe_mujoco.algorithms.settings import RCPOSettings
from safe_mujoco.utils.distributed import all_reduce_mean


class RCPO(PPO):
    """PPO on the Lagrangian: the reward less each cost times its Lagrange multiplier."""

    Settings = RCPOSettings

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.multipliers = LagrangeMultipliers(self.settings, self.storage.constraints)

    @override
    def update_actor(self, context: UpdateContext) -> dict[str, Any]:
        advantages, constraints = self.storage.batch.advantages, self.storage.constraints
        is_plain = self.settings.price_rule == "plain"
        cost_targets = constraints.normalized_budgets if is_plain else context.cost_targets
        stds = all_reduce_mean(advantages.square().mean(0)).sqrt().clamp(min=1e-8).cpu().numpy()
        multipliers = self.multipliers.update_values(
            context.costs, cost_targets, stds[0] / stds[1:]
        )
        lagrangian_advantages = advantages @ advantages.new_tensor([1.0, *-multipliers])
        return self.run_epochs(lagrangian_advantages, context) | {
            "aims": constraints.label_values(cost_targets * constraints.scales),
            "prices": constraints.label_values(multipliers / constraints.scales),
        }

    @override
    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"multiplier_integrals": self.multipliers.integrals}
