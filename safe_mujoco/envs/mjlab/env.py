"""An mjlab env as a `MeasuredVecEnv`: its task and its physics, with this package's costs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
import warp as wp
from torch import Tensor

from safe_mujoco.costs import Cost, Readings
from safe_mujoco.costs.readings import uses_rk4
from safe_mujoco.envs.cost_evaluator import CostEvaluator
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import ACTOR_GROUP, CRITIC_GROUP, Observations, Step
from safe_mujoco.errors import InputError, SimulationError, make_unknown_name_error
from safe_mujoco.measurement.applied_torque import PARAMETER_FIELDS
from safe_mujoco.physics.base import (
    find_diverged_worlds,
    list_recorded_fields,
    select_torque_correction,
)
from safe_mujoco.physics.devices import Device
from safe_mujoco.physics.warp_forces import (
    WarpContactPointReader,
    WarpContactReader,
    allocate_contact_points,
)


class MjlabEnv(CostEvaluator):
    """A `MeasuredVecEnv` around mjlab's `ManagerBasedRlEnv`.

    Args:
        env: The mjlab env.
        costs: The costs, by name.
        actor_group: The mjlab observation group that the policy reads.
        action_limit: The mjlab action at a normalized action of 1.
        critic_group: The mjlab observation group that the critic reads, if it has its own.
    """

    def __init__(
        self,
        env: Any,
        costs: Mapping[str, Cost],
        actor_group: str = "actor",
        action_limit: float = 3.0,
        critic_group: str | None = None,
    ) -> None:
        device = Device(env.device, torch.device(env.device), True)
        super().__init__(costs, env.sim.mj_model, device)
        self._groups = {ACTOR_GROUP: actor_group} | (
            {CRITIC_GROUP: critic_group} if critic_group else {}
        )
        spaces = env.single_observation_space.spaces
        for name in set(self._groups.values()) - spaces.keys():
            raise make_unknown_name_error("observation group", name, spaces)
        self.env, self._action_limit = env, action_limit
        self.world_count, self.episode_steps = env.num_envs, env.max_episode_length
        self.allocate_cost_states(self.world_count)
        self.observation_sizes = {key: spaces[name].shape[0] for key, name in self._groups.items()}
        self.spaces = Spaces.from_sizes(
            self.observation_sizes[ACTOR_GROUP], env.single_action_space.shape[0], action_limit
        )
        env.cfg.auto_reset = False  # or the last observation of an episode would be lost

        model, pairs, point_pairs = env.sim.mj_model, self.cost_set.pairs, self.cost_set.point_pairs
        self._torque, is_inexact = select_torque_correction(model, self.cost_set, device.to_tensor)
        if is_inexact or (pairs and uses_rk4(model)):
            raise InputError(
                "in mjlab, contacts cannot be measured under RK4, nor the torque of actuators other"
                " than motors and joint servos; change the task's integrator or its costs"
            )
        self._fields = list_recorded_fields(self.cost_set, self._torque)
        with wp.ScopedDevice(env.sim.wp_device):
            self._contacts = WarpContactReader(model, pairs, env.sim.wp_data) if pairs else None
            self._point_reader = (
                WarpContactPointReader(model, point_pairs, env.sim.wp_data) if point_pairs else None
            )
        self._records: dict[str, list[Tensor]] = defaultdict(list)
        self._has_overflowed = torch.zeros((), dtype=torch.bool, device=self.device)
        self._take_substep, env.sim.step = env.sim.step, self._take_recorded_substep

    def reset(self, stagger: bool = False) -> Observations:
        """Reset every world. `stagger` gives the first episodes random time limits."""
        observations, _ = self.env.reset()
        self._cost_states.clear_arrays()
        if stagger:
            self.env.episode_length_buf.random_(self.episode_steps)
        return self._select_groups(observations)

    def step(self, action: Tensor) -> Step:
        """Apply `action`, `[world, action]` in [-1, 1], for one control step."""
        self._records.clear()
        observations, reward, terminated, truncated, _ = self.env.step(
            self._action_limit * action.clamp(-1, 1)
        )
        records = {name: torch.stack(values, dim=1) for name, values in self._records.items()}
        engine_failed = find_diverged_worlds(records["qvel"].flatten(1)) | self._has_overflowed
        cost, reward, final, failed = self.compute_costs(
            self._build_readings(records), engine_failed, reward, self._select_groups(observations)
        )

        terminated = terminated | failed
        truncated = truncated & ~terminated
        dones, observations = terminated | truncated, final
        if dones.any():
            self.reset_cost_states(dones)
            initial = self._select_groups(self.env.reset(env_ids=dones.nonzero()[:, 0])[0])
            observations = {k: torch.where(dones[:, None], initial[k], final[k]) for k in final}
        return Step(observations, reward, cost, terminated, truncated, final, failed, {})

    def handle_overflow(self) -> None:
        """Raise `SimulationError` if a contact or constraint buffer has overflowed."""
        if self._has_overflowed:
            raise SimulationError(
                "mjlab ran out of room for contacts; raise nconmax and njmax in cfg.sim"
            )

    def close(self) -> None:
        """Close the mjlab env."""
        self.env.close()

    def _select_groups(self, observations: Observations) -> Observations:
        return {key: observations[name] for key, name in self._groups.items()}

    def _build_readings(self, records: Mapping[str, Tensor]) -> Readings:
        before, after, torque = records["initial_qvel"], records["qvel"], records["qfrc_actuator"]
        if self._torque is not None:
            model = self.env.sim.wp_model  # mjlab randomizes each world's gains and limits
            self._torque.set_parameters(
                {name: wp.to_torch(getattr(model, name))[:, None] for name in PARAMETER_FIELDS}
            )
            torque = self._torque.compute_torque(records, before, after)
        fields: dict[str, Any] = {name: records[name] for name in self.cost_set.fields}
        return Readings(
            self.env.sim.mj_model,
            self.substep_dt,
            torque=torque + records["qfrc_applied"],
            velocity=(before + after) / 2,
            qvel=after,
            contact_force=records["contact_vector"].norm(dim=-1),
            contact_vector=records["contact_vector"],
            contact_points=records.get("contact_points"),
            **fields,
        )

    def _take_recorded_substep(self) -> None:
        sim, records = self.env.sim, self._records
        data = sim.wp_data
        records["initial_qvel"].append(wp.to_torch(data.qvel).clone())
        self._take_substep()
        for name in (*self._fields, "qfrc_applied"):
            records[name].append(wp.to_torch(getattr(data, name)).clone())
        forces = torch.zeros(self.world_count, len(self.cost_set.contacts), 3, device=self.device)
        if self._contacts is not None:
            with wp.ScopedDevice(sim.wp_device):
                self._contacts.add_forces(sim.wp_model, wp.from_torch(forces, dtype=wp.vec3))
        records["contact_vector"].append(forces)
        if self._point_reader is not None:
            with wp.ScopedDevice(sim.wp_device):
                points = allocate_contact_points(self.world_count, len(self.cost_set.point_pairs))
                self._point_reader.write_points(sim.wp_model, points)
            records["contact_points"].append(wp.to_torch(points))
        contact_count = torch.maximum(wp.to_torch(data.nacon)[0], wp.to_torch(data.ncollision)[0])
        self._has_overflowed |= (contact_count > data.naconmax) | (
            wp.to_torch(data.nefc).max() > data.njmax
        )
