"""A native task as a Gymnasium vector env, simulated in C MuJoCo."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from safe_mujoco.config.task_file import load_config
from safe_mujoco.costs.info import build_cost_info
from safe_mujoco.envs.native.factory import NativeEnvFactory
from safe_mujoco.envs.vec_env import ACTOR_GROUP
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.evaluation.world_recording import WorldRecording
from safe_mujoco.gymnasium_envs.spec import SerializableSpecMixin
from safe_mujoco.utils.options import MAX_EPISODE_STEPS

RENDER_MODES = ["rgb_array"]


class TaskVectorEnv(SerializableSpecMixin, VectorEnv):  # pyright: ignore[reportIncompatibleVariableOverride]
    """A batch of worlds of one task. A world resets on the step after its episode ends.

    Args:
        name: A built-in task or the path of a task file.
        num_envs: The number of worlds.
        render_mode: None or "rgb_array".
        max_episode_steps: Replaces the task's `episode_steps`; -1 selects the maximum.
        tables: Overrides of the task file's tables, as in `costs={"torque": {"limit": 10}}`.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(
        self,
        name: str | Path,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **tables: Any,
    ) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise make_unknown_name_error("render_mode", str(render_mode), RENDER_MODES)
        if max_episode_steps is not None:
            step_count = MAX_EPISODE_STEPS if max_episode_steps == -1 else max_episode_steps
            tables["task"] = {**tables.get("task", {}), "episode_steps": step_count}
        config = load_config(name, tables)
        if not isinstance(env_factory := config.env_factory, NativeEnvFactory):
            raise InputError(f"{name} has kind {config.kind!r}; give a native task")
        self._constructor_arguments, self._title = (
            (name, num_envs, render_mode, tables),
            config.name,
        )
        self.costs, self.num_envs, self.render_mode = dict(env_factory.costs), num_envs, render_mode
        self.native_env = env_factory.make_episode_env(num_envs)
        self.metadata = self.metadata | {"render_fps": 1 / self.native_env.physics.control_dt}
        self._observation = self.native_env.observation_model.compute_observations()[0].numpy()
        self._action_limit = self.native_env.task.action_limit
        self.single_observation_space = gym.spaces.Box(
            -np.inf, np.inf, self._observation.shape[1:], self._observation.dtype.type
        )
        self.single_action_space = gym.spaces.Box(
            -self._action_limit, self._action_limit, (self.native_env.spaces.action_size,)
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._done_mask = np.zeros(num_envs, bool)
        self._episode_costs = np.zeros((num_envs, len(self.costs)))
        self._recordings: dict[
            int, WorldRecording
        ] = {}  # by world index; empty without a `render_mode`
        self._renderer = None

    @override
    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset the worlds selected by `options["reset_mask"]` (default: all).

        With a list of `num_envs` seeds, each world gets the same initial state as a `TaskEnv`
        with that seed. Return the observations, `[num_envs, observation_size]`, and `info`.
        """
        world_mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if world_mask.shape != (self.num_envs,) or world_mask.dtype != bool:
            raise InputError(
                f"reset_mask must be a boolean array of shape ({self.num_envs},);"
                f" got {world_mask.dtype} of shape {world_mask.shape}"
            )
        self._seed_worlds(seed, world_mask)
        self._reset_worlds(world_mask)
        self._done_mask = self._done_mask & ~world_mask
        zero_costs = np.zeros_like(self._episode_costs)
        info = self._build_info(zero_costs, np.zeros_like(world_mask), {})
        return self._observation.copy(), self._format_info(info, world_mask)

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if np.shape(actions) != self.action_space.shape:
            raise InputError(
                f"actions have shape {np.shape(actions)}, not {self.action_space.shape}"
            )
        result = self.native_env.step(
            torch.from_numpy(np.asarray(actions, float) / self._action_limit)
        )
        self.native_env.handle_overflow()
        self._observation, active_mask = result.observations[ACTOR_GROUP].numpy(), ~self._done_mask
        reward, terminated, truncated, failed = (
            values.numpy() * active_mask
            for values in (result.reward, result.terminated, result.truncated, result.failed)
        )
        cost = result.cost.double().numpy() * active_mask[:, None]
        self._episode_costs = self._episode_costs + cost
        for recording in self._recordings.values():
            recording.add_step(self.native_env, result)
        if self._done_mask.any():
            self._reset_worlds(self._done_mask)
        self._done_mask = terminated | truncated
        metrics = {name: values.numpy() * active_mask for name, values in result.metrics.items()}
        info = self._format_info(self._build_info(cost, failed, metrics), np.ones_like(active_mask))
        return self._observation.copy(), reward, terminated, truncated, info

    @override
    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return one frame for each world, with its violations highlighted."""
        if self.render_mode is None:
            gym.logger.warn('render() returns None unless the env has render_mode="rgb_array"')
            return None
        if not self._recordings:
            raise gym.error.ResetNeeded("call reset() before render()")
        from safe_mujoco.rendering.live import LiveRenderer

        self._renderer = self._renderer or LiveRenderer()
        physics, frames = self.native_env.physics, []
        duration = physics.control_dt * self.native_env.episode_steps
        for recording in self._recordings.values():
            trace = replace(recording.build_trace(self.native_env), title=self._title)
            frames.append(self._renderer.render_last_step(trace, duration))
        return tuple(frames)

    @override
    def close_extras(self, **kwargs: Any) -> None:
        if self._renderer is not None:
            self._renderer.close()

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Set `qpos` (`[nq]`) and `qvel` (`[nv]`) in every world, without resetting its episode."""
        self.native_env.set_state(torch.tensor(qpos), torch.tensor(qvel))
        for recording in self._recordings.values():
            recording.replace_last_state(self.native_env)

    def __getstate__(self) -> dict[str, Any]:
        """Return the episode state without the physics, which `__setstate__` rebuilds."""
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name not in ("native_env", "_renderer")
        }
        recordings = cloudpickle.dumps(self._recordings)  # bound costs contain closures
        return attributes | {
            "_recordings": recordings,
            "native_env": self.native_env.get_episode_state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, num_envs, render_mode, tables = state["_constructor_arguments"]
        TaskVectorEnv.__init__(self, name, num_envs, render_mode, **tables)
        self.native_env.set_episode_state(state.pop("native_env"))
        vars(self).update(state, _recordings=cloudpickle.loads(state["_recordings"]))

    def _seed_worlds(self, seed: Any, world_mask: np.ndarray) -> None:
        generators = self.native_env.generator.world_generators
        if np.ndim(seed) == 0:
            super().reset(seed=seed)
            if seed is not None:
                generators.clear()
        elif len(seed) != self.num_envs:
            raise InputError(f"seed has {len(seed)} elements; give num_envs = {self.num_envs}")
        else:
            for world_index in np.flatnonzero(world_mask).tolist():
                if seed[world_index] is not None:
                    vector_seed = sample_seed(seeding.np_random(int(seed[world_index]))[0])
                    torch_seed = sample_seed(seeding.np_random(vector_seed)[0])
                    generators[world_index] = torch.Generator().manual_seed(torch_seed)
        self.native_env.generator.manual_seed(sample_seed(self.np_random))

    def _reset_worlds(self, world_mask: np.ndarray) -> None:
        observations = self.native_env.reset_worlds(torch.from_numpy(world_mask))
        initial_observation = observations[ACTOR_GROUP].numpy()
        self._observation = np.where(world_mask[:, None], initial_observation, self._observation)
        self._episode_costs = self._episode_costs * ~world_mask[:, None]
        for world_index in np.flatnonzero(world_mask).tolist() if self.render_mode else ():
            self._recordings[world_index] = WorldRecording(self.native_env, world_index)

    def _build_info(
        self, cost: np.ndarray, failed: np.ndarray, metrics: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        costs, totals = (
            dict(zip(self.costs, array.T.copy(), strict=True))
            for array in (cost, self._episode_costs)
        )
        return build_cost_info(self.costs, costs, totals, failed) | metrics

    def _format_info(self, info: dict[str, Any], world_mask: np.ndarray) -> dict[str, Any]:
        """Add `world_mask` as `_key` for each key of `info`, as Gymnasium's vector envs do."""
        nested = {
            key: self._format_info(value, world_mask) if isinstance(value, dict) else value
            for key, value in info.items()
        }
        return nested | {f"_{key}": world_mask.copy() for key in info}


def sample_seed(generator: np.random.Generator) -> int:
    """Return a random 63-bit seed from `generator`."""
    return int(generator.integers(2**63))
