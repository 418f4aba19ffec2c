"""The costs of a batch of worlds, with the rule that failed physics is never safe."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from safe_mujoco.costs import Cost, CostSet, Readings
from safe_mujoco.costs.failure import detect_failure
from safe_mujoco.costs.states import CostStates
from safe_mujoco.envs.vec_env import Observations
from safe_mujoco.errors import InputError
from safe_mujoco.physics.devices import Device


class CostResult(NamedTuple):
    """The fields of a `Step` that failed physics overrides. Every value is finite."""

    cost: Tensor
    reward: Tensor
    observations: Observations
    failed: Tensor


class CostEvaluator:
    """The base of a `MeasuredVecEnv`: the attributes that come from its costs.

    Args:
        costs: The costs, by name.
        model: The model to bind them to.
        device: Where the readings are.
        reported_keys: The keys of `Readings.reported`.
        pools_contacts: Whether one sensor may watch many pairs of geoms.
    """

    def __init__(
        self,
        costs: Mapping[str, Cost],
        model: mujoco.MjModel,
        device: Device,
        reported_keys: Collection[str] = (),
        pools_contacts: bool = False,
    ) -> None:
        if not costs:
            raise InputError(
                'there are no costs; add a table such as [costs.energy], kind = "energy"'
            )
        self.device = device.torch_device
        self.cost_set = CostSet(costs, model, device.to_tensor, reported_keys, pools_contacts)
        self.costs, self.budgets = costs, self.cost_set.budgets
        self.substep_dt: float = model.opt.timestep
        self._hfield_masks: dict[str, Tensor] = {}  # `[pair]`, for each cost counted in steps
        hfields = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD))
        for name, bound_cost in self.cost_set.bound_costs.items():
            if len(hfields) and bound_cost.pairs and bound_cost.rate_function is None:
                is_hfield_pair = np.isin(bound_cost.pairs, hfields).any(axis=1)
                self._hfield_masks[name] = device.to_tensor(is_hfield_pair)
        self._to_tensor, self._cost_states = device.to_tensor, CostStates()
        self.measurements: dict[str, Tensor] = {}
        failure_costs = list(self.cost_set.failure_costs.values())
        self._failure_costs = torch.tensor(failure_costs, device=self.device)

    def allocate_cost_states(self, world_count: int) -> None:
        """Allocate the values that costs keep between steps. Call this once, before any step."""
        self._cost_states = CostStates(self._to_tensor, (world_count,))
        for name, bound_cost in self.cost_set.bound_costs.items():
            if bound_cost.state_size:
                self._cost_states.ensure_array(name, bound_cost)

    def reset_cost_states(self, world_mask: Tensor) -> None:
        """Clear the cost states of the worlds in `world_mask`, `[world]`, in place."""
        for state in self._cost_states.arrays.values():
            state.masked_fill_(world_mask[:, None, None], 0)

    def get_cost_states(self) -> dict[str, dict[str, Tensor]]:
        """Return the checkpoint's entry for the cost states; it is empty if no cost has state."""
        return {"cost_states": arrays} if (arrays := self._cost_states.arrays) else {}

    def compute_costs(
        self,
        readings: Readings,
        engine_failed: Tensor,
        reward: Tensor,
        observations: Observations,
        truncated_contacts: Tensor | None = None,
    ) -> CostResult:
        """Measure one control step, and apply the rule for failed physics.

        Args:
            readings: Of the step.
            engine_failed: The worlds that the physics back end has flagged, `[world]`.
            reward: The task's reward, `[world]`.
            observations: The task's observations after the step.
            truncated_contacts: The worlds whose forces against a height field are incomplete. There
                any such force counts as a violation, whatever the cost's threshold.
        """
        costs, self.measurements = self.cost_set.measure_costs(readings, self._cost_states)
        if truncated_contacts is not None:
            for name, hfield_mask in self._hfield_masks.items():
                is_touching = ((self.measurements[name] > 0) & hfield_mask).flatten(1).any(1)
                costs[name] = costs[name] | (truncated_contacts & is_touching)
        cost = torch.stack([values.float() for values in costs.values()], dim=1)
        sums = [values.sum(1) for values in (*observations.values(), cost)]
        sums += [values.sum((1, 2)) for values in self.measurements.values()]
        failed = detect_failure(engine_failed, reward, *sums)
        self.reset_cost_states(failed)  # they may contain NaN
        return CostResult(
            torch.where(failed[:, None], self._failure_costs, cost),
            reward.masked_fill(failed, 0),
            {group: each.masked_fill(failed[:, None], 0) for group, each in observations.items()},
            failed,
        )
