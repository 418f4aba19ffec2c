"""Constrained Policy Optimization (Achiam, Held, Tamar and Abbeel, 2017), for several budgets."""

from collections.abc import Callable
from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from safe_mujoco.algorithms.base import Algorithm, UpdateContext
from safe_mujoco.algorithms.fisher import make_fisher_product
from safe_mujoco.algorithms.losses import compute_action_bound_loss
from safe_mujoco.algorithms.optimization import (
    copy_flat_values,
    find_used_parameters,
    flatten_tensors,
)
from safe_mujoco.algorithms.settings import CPOSettings
from safe_mujoco.algorithms.storage import Batch
from safe_mujoco.algorithms.trust_region import plan_step
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction
from safe_mujoco.utils.distributed import all_gather, all_reduce_mean, get_world_size
from safe_mujoco.utils.linear_algebra import solve_conjugate_gradient
from safe_mujoco.utils.tracing import trace_closure

CG_DAMPING = 0.01
MARGIN_RATE = 0.1  # fraction of a cost's excess that is added to its margin at each update
RECOVERY_RADIUS_RANGE = (0.6, 0.98)  # fraction of the trust region's radius for lowering costs
RECOVERY_RADIUS_RATE = 0.02  # added after a recovery step, and subtracted after any other
BACKTRACKING_FRACTIONS = 0.8 ** np.arange(12)


class CPO(Algorithm):
    """Takes the best linearized step in a KL trust region that meets the linearized constraints."""

    Settings = CPOSettings
    reads_critic = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._parameters: list[Tensor] = find_used_parameters(
            self.actor, self.storage.batch.features[:2]
        )
        self._margins, self._previous_costs = np.zeros((2, len(self.storage.constraints)))
        self._has_previous_costs = np.zeros((), bool)
        self._recovery_radius = np.array(RECOVERY_RADIUS_RANGE[0])
        # With more parameters per sample, more of a predicted change is sampling noise.
        parameter_count = sum(parameter.numel() for parameter in self._parameters)
        self._excess_scale = max(
            1, parameter_count / (self.storage.sample_count * get_world_size())
        )
        self._reward_advantage_std = torch.zeros_like(self.actor.action_std)
        self._make_fisher_product = self._differentiate_actor
        if self.networks.has_default_actor and self.env.device.type == "cpu":
            example = flatten_tensors(self._parameters).detach()
            self._make_fisher_product = trace_closure(self._differentiate_actor, example)
        self._linearize_problem = CudaGraphFunction(
            self._compute_natural_gradients, self.env.device, uses_collectives=True, needs_grad=True
        )
        self._evaluate_step = CudaGraphFunction(self._compute_kl_and_changes, self.env.device)

    @override
    def update_actor(self, context: UpdateContext) -> dict[str, Any]:
        costs, cost_targets, episode_length, step_size_scale = context
        max_kl, constraints = step_size_scale * self.settings.kl, self.storage.constraints
        self._reward_advantage_std.copy_(all_gather(self.storage.batch.advantages[:, 0]).std())
        directions, products = self._linearize_problem()
        gradients, kl_hessian = products.cpu().double().numpy()
        # In this basis of the span of `directions`, the trust region is the unit ball.
        eigenvalues, eigenvectors = np.linalg.eigh((kl_hessian + kl_hessian.T) / 2)
        is_kept = eigenvalues > 1e-5 * eigenvalues.max()
        basis = eigenvectors[:, is_kept] * np.sqrt(2 * max_kl / eigenvalues[is_kept])
        gradients = gradients @ basis

        # The surrogates are per step, so the constraints are divided by the episode length.
        excess = self._excess_scale * (costs - cost_targets + self._margins) / episode_length
        step, kind = plan_step(gradients[0], gradients[1:], excess, float(self._recovery_radius))
        self._adapt_margins(costs - cost_targets, is_recovering=kind == "recovery")
        limits = np.maximum(cost_targets, constraints.normalized_budgets)
        result = self._search_line(
            directions.new_tensor(basis @ step) @ directions,
            max_kl,
            constraint_slack=np.maximum(limits - costs, 0) / episode_length,
            needs_improvement=not (excess > 0).any(),
        )
        kl, changes = result or (0.0, np.zeros_like(costs))
        predicted_changes = changes * episode_length * constraints.scales
        metrics = {
            "kl": kl,
            "step": kind if result else "rejected",
            "predicted_change": constraints.label_values(predicted_changes),
        }
        if self._has_previous_costs:  # the effect of the previous update
            actual_changes = (costs - self._previous_costs) * constraints.scales
            metrics["actual_change"] = constraints.label_values(actual_changes)
        self._previous_costs[:], self._has_previous_costs[...] = costs, True
        return metrics

    @override
    def get_state(self) -> dict[str, Any]:
        return {
            "margins": self._margins,
            "recovery_radius": self._recovery_radius,
            "previous_costs": self._previous_costs,
            "has_previous_costs": self._has_previous_costs,
        }

    def _compute_surrogates(self, batch: Batch, action_means: Tensor) -> Tensor:
        """Return the surrogate advantage of the reward and of each cost, `[1 + constraint]`."""
        ratios = (self.actor.compute_log_prob(action_means, batch.actions) - batch.log_probs).exp()
        surrogates = (ratios - 1) @ batch.advantages / len(ratios)
        penalty = compute_action_bound_loss(action_means) - compute_action_bound_loss(
            batch.action_means
        )
        return torch.cat([surrogates[:1] - self._reward_advantage_std * penalty, surrogates[1:]])

    def _compute_natural_gradients(self) -> tuple[Tensor, Tensor]:
        """Return each surrogate's natural gradient, and the derivatives along those directions.

        The derivatives, `[2, n, n]`, are the Jacobian of the surrogates and the Hessian of the KL.
        """
        thread_pool, batch = self.storage.thread_pool, self.storage.batch
        chunk_gradients = thread_pool.map_chunks(self._compute_gradients, len(batch.actions))
        gradients = all_reduce_mean(torch.stack(chunk_gradients).sum(0))
        multiply_vector = self._make_fisher_product()

        def multiply_rows(vectors: Tensor) -> Tensor:
            products = torch.stack(thread_pool.map_items(multiply_vector, vectors))
            return all_reduce_mean(products) + CG_DAMPING * vectors

        unit_gradients = gradients / gradients.norm(dim=1, keepdim=True).clamp(min=1e-20)
        directions, fisher_products = solve_conjugate_gradient(
            multiply_rows, unit_gradients, self.settings.cg_iterations
        )
        kl_hessian = fisher_products @ directions.T / self.actor.action_std.square()
        return directions, torch.stack([gradients @ directions.T, kl_hessian])

    def _differentiate_actor(self) -> Callable[[Tensor], Tensor]:
        """Return the product with the Fisher matrix of the current actor and rollout."""
        features = self.storage.batch.features[:: self.settings.fisher_stride].contiguous()
        return make_fisher_product(self.actor(features), self._parameters)

    def _compute_gradients(self, chunk: slice) -> Tensor:
        """Return the contribution of `chunk` to each surrogate's gradient, `[n, parameter]`."""
        batch = self.storage.batch.select_samples(chunk)
        surrogates = self._compute_surrogates(batch, self.actor(batch.features))
        gradients = [
            flatten_tensors(torch.autograd.grad(surrogate, self._parameters, retain_graph=True))
            for surrogate in surrogates
        ]
        return torch.stack(gradients) * (len(batch.actions) / self.storage.sample_count)

    def _compute_kl_and_changes(self) -> Tensor:
        """Return the KL divergence from the rollout's policy, and then the surrogates."""
        batch = self.storage.batch
        chunks = self.storage.thread_pool.map_chunks(
            lambda chunk: self.actor(batch.features[chunk]), len(batch.features)
        )
        action_means = torch.cat(chunks)
        kl = self.actor.compute_kl(batch.action_means, action_means)
        return torch.cat([kl[None], self._compute_surrogates(batch, action_means)])

    def _search_line(
        self, step: Tensor, max_kl: float, constraint_slack: np.ndarray, needs_improvement: bool
    ) -> tuple[float, np.ndarray] | None:
        """Apply the largest acceptable fraction of `step`; return its KL and its cost changes.

        If no fraction is acceptable, leave the actor unchanged and return None.
        """
        initial = flatten_tensors(self._parameters).detach()
        for fraction in BACKTRACKING_FRACTIONS:
            copy_flat_values(initial + fraction * step, self._parameters)
            kl, improvement, *changes = all_reduce_mean(self._evaluate_step()).tolist()
            is_feasible = kl <= max_kl and (changes <= constraint_slack).all()
            if is_feasible and (improvement > 0 or not needs_improvement):
                return kl, np.array(changes)
        copy_flat_values(initial, self._parameters)
        return None

    def _adapt_margins(self, excess: np.ndarray, is_recovering: bool) -> None:
        """Tighten the constraints while the costs stay `excess` above their targets.

        A step partly fits the noise of its batch, so it lowers a cost by less than it predicts.
        Once the margins are infeasible, the costs get more of the trust region instead.
        """
        change = MARGIN_RATE * (excess.clip(max=0) if is_recovering else excess)
        self._margins = np.maximum(0, self._margins + change)
        radius = self._recovery_radius + RECOVERY_RADIUS_RATE * (1 if is_recovering else -1)
        self._recovery_radius[...] = np.clip(radius, *RECOVERY_RADIUS_RANGE)
