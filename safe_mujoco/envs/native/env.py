"""A task, its costs and a physics back end, as a `VecEnv`."""

from collections.abc import Mapping
from typing import Any

import mujoco
import torch
from torch import Tensor

from safe_mujoco.costs import Cost
from safe_mujoco.envs.cost_evaluator import CostEvaluator
from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.envs.vec_env import ACTOR_GROUP, CRITIC_GROUP, Observations, Step
from safe_mujoco.physics.devices import CPU, Device
from safe_mujoco.physics.sensors import compile_with_contact_sensors
from safe_mujoco.tasks.observations import ObservationModel
from safe_mujoco.tasks.randomization import DomainRandomizer
from safe_mujoco.tasks.rewards import RewardModel
from safe_mujoco.tasks.sampling import BatchGenerator
from safe_mujoco.tasks.task import TaskSettings
from safe_mujoco.tasks.terms import check_user_terms_finite
from safe_mujoco.tasks.validation import check_outcome
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction
from safe_mujoco.utils.state import export_state, restore_state

MAX_STAGGER_INTERVAL = 5  # control steps between the truncations of staggered episodes
MIN_STAGGER_PHASES = 10


class NativeEnv(CostEvaluator):
    """A `MeasuredVecEnv` whose step never reads a value back from a GPU.

    Args:
        spec: The robot's model, to which `task` adds its scene.
        task: The settings of the `[task]` table.
        costs: The costs, by name.
        world_count: The number of worlds.
        device: The physics back end.
        seed: The seed of the task's random numbers.
        is_training: With False, ended episodes are not reset, every element is measured, and there
            is no critic group.
    """

    def __init__(
        self,
        spec: mujoco.MjSpec,
        task: TaskSettings,
        costs: Mapping[str, Cost],
        world_count: int,
        device: Device = CPU,
        seed: int = 0,
        is_training: bool = True,
    ) -> None:
        spec = task.build_scene(spec, device.uses_warp)
        # Training reads only each cost's total. Warp reads its contacts without sensors.
        pools_contacts = is_training and not device.uses_warp
        super().__init__(costs, spec.compile(), device, task.task_type.metrics, pools_contacts)
        self.world_count, self.episode_steps = world_count, task.episode_steps
        contacts = () if device.uses_warp else self.cost_set.contacts
        point_pairs = () if device.uses_warp else self.cost_set.point_pairs
        model = compile_with_contact_sensors(spec, contacts, point_pairs)
        self.allocate_cost_states(world_count)
        self.physics = device.make_physics(
            model, self.cost_set, world_count, task.count_substeps(model), task.derived_fields
        )
        self.generator = BatchGenerator(self.device)
        self.generator.manual_seed(seed)
        self.task = task.make_task(self.physics, self.generator)
        self._randomizer = DomainRandomizer(
            task, self.physics, self.generator, self.task.pushed_body
        )
        self._is_training, self._can_branch = is_training, not device.uses_warp
        self.observation_model = ObservationModel(self.task, task, self.generator, is_training)
        self._user_term_names = task.list_user_terms()
        self._reward_model = RewardModel(self.task, task.rewards)
        self.observation_sizes = {ACTOR_GROUP: self.observation_model.actor_size}
        if (critic_size := self.observation_model.critic_size) is not None:
            self.observation_sizes[CRITIC_GROUP] = critic_size
        self.spaces = Spaces.from_sizes(
            self.observation_sizes[ACTOR_GROUP], self.task.action_size, self.task.action_limit
        )
        self._episode_ages = torch.zeros(world_count, dtype=torch.long, device=self.device)
        self._all_worlds = torch.ones_like(self._episode_ages, dtype=torch.bool)
        self._action_graph = CudaGraphFunction(self._apply_action, self.device, self.generator)
        self._result_graph = CudaGraphFunction(self._build_step, self.device, self.generator)
        self._model_graph = CudaGraphFunction(
            self._randomizer.resample_model, self.device, self.generator
        )
        self._start_graph = CudaGraphFunction(self._start_episodes, self.device, self.generator)
        self._observation_graph = CudaGraphFunction(
            self._observe_after_reset, self.device, self.generator
        )

    def reset(self, stagger: bool = False) -> Observations:
        """Reset every world. `stagger` gives the first episodes random time limits."""
        observations = self.reset_worlds(self._all_worlds)
        check_user_terms_finite(self._user_term_names, self.task)
        if stagger:
            # Truncations then come every `interval` steps, and a CPU skips resetting in between.
            limit = self.episode_steps
            interval = max(n for n in range(1, MAX_STAGGER_INTERVAL + 1) if limit % n == 0)
            interval = interval if limit >= MIN_STAGGER_PHASES * interval else 1
            self._episode_ages.random_(limit // interval, generator=self.generator).mul_(interval)
        return observations

    def reset_worlds(self, world_mask: Tensor) -> Observations:
        """Reset the worlds of `world_mask`, and return the observations of every world."""
        self._start_worlds(world_mask, updates_constants=True)
        return self._observe_after_reset(world_mask)

    def step(self, action: Tensor) -> Step:
        """Apply `action`, `[world, action]` in [-1, 1], for one control step."""
        self._action_graph(action)
        self.physics.step()
        step = self._result_graph()
        if not self._is_training:
            return step
        dones = step.terminated | step.truncated
        if self._can_branch and not dones.any():
            return step
        self._start_worlds(dones, updates_constants=self._can_branch)
        return step._replace(observations=self._observation_graph(dones))

    def set_state(self, qpos: Tensor, qvel: Tensor) -> None:
        """Set every world's `qpos` and `qvel`, and continue its episode from there."""
        state = self.physics.state
        mocap = {name: state[name].clone() for name in state.keys() & {"mocap_pos", "mocap_quat"}}
        self.physics.reset(self._all_worlds, qpos, qvel)
        for name, values in mocap.items():
            state[name].copy_(values)
        self.task.sync_with_physics()
        self.physics.compute_derived()
        self.physics.copy_derived_after_reset()

    def get_state(self) -> dict[str, Any]:
        """Return the values that a checkpoint stores, by their keys."""
        return {
            "physics": self.physics.get_state(),
            "task": self.task.get_state(),
            "generator": self.generator,
            "age": self._episode_ages,
            "randomization": self._randomizer.parameters,
            "observation_delay": self.observation_model.get_state(),
            **self.get_cost_states(),
        }

    def apply_restored_state(self) -> None:
        """Update each world's model after the tensors of `get_state` were overwritten."""
        self._randomizer.apply_parameters(self._all_worlds)
        self._randomizer.update_constants(self._all_worlds)

    def get_episode_state(self) -> dict[str, Any]:
        """Return all that `set_episode_state` needs to continue the episodes in a new env."""
        generators = self.generator.world_generators
        return {
            "checkpoint": export_state(self.get_state()),
            "world_generators": {world: each.get_state() for world, each in generators.items()},
        }

    def set_episode_state(self, state: Mapping[str, Any]) -> None:
        """Continue the episodes of an env that has the same settings."""
        restore_state(self.get_state(), state["checkpoint"])
        self.apply_restored_state()
        self.generator.world_generators = {
            world: torch.Generator().set_state(values)
            for world, values in state["world_generators"].items()
        }

    def handle_overflow(self) -> None:
        """Grow any physics buffer that overflowed, or raise."""
        self.physics.handle_overflow()
        if not self._can_branch:  # Warp can update only all worlds, which is too slow for each step
            self._randomizer.update_constants(self._all_worlds)

    def close(self) -> None:
        """Do nothing, since the env holds only memory."""

    def _apply_action(self, action: Tensor) -> None:
        self.task.apply_action(action.clamp(-1, 1))
        self._randomizer.adapt_controls()
        self._randomizer.apply_random_push()

    def _start_worlds(self, world_mask: Tensor, updates_constants: bool) -> None:
        if self._randomizer.parameters:
            self._model_graph(world_mask)
            if updates_constants:
                self._randomizer.update_constants(world_mask)
        self._start_graph(world_mask)
        self.physics.compute_derived()

    def _start_episodes(self, world_mask: Tensor) -> None:
        self.task.start(world_mask)
        self._episode_ages.masked_fill_(world_mask, 0)
        self.reset_cost_states(world_mask)

    def _compute_observations(self, reset_mask: Tensor | None = None) -> Observations:
        actor, critic = self.observation_model.compute_observations(reset_mask)
        return {ACTOR_GROUP: actor} | ({} if critic is None else {CRITIC_GROUP: critic.float()})

    def _observe_after_reset(self, world_mask: Tensor) -> Observations:
        self.physics.copy_derived_after_reset()
        return self._compute_observations(world_mask)

    def _build_step(self) -> Step:
        physics, outcome = self.physics, self.task.score()
        check_outcome(outcome, self.world_count)
        reward = self._reward_model.compute_reward(outcome.reward)
        self.task.move_on()
        cost, reward, observations, failed = self.compute_costs(
            physics.get_readings(outcome.metrics),
            physics.find_failed_worlds(),
            reward,
            self._compute_observations(),
            physics.find_truncated_contacts(),
        )
        self._episode_ages += 1
        terminated = failed if outcome.terminated is None else outcome.terminated | failed
        truncated = (self._episode_ages >= self.episode_steps) & ~terminated
        metrics = {name: values.masked_fill(failed, 0) for name, values in outcome.metrics.items()}
        if "success" in metrics:
            metrics["success"] = metrics["success"] * (terminated | truncated)
        return Step(
            observations, reward, cost, terminated, truncated, observations, failed, metrics
        )
