"""Rejection sampling of `reach` scenes, done in advance since it needs collision detection."""

import copy

import mujoco
import numpy as np
import torch

from safe_mujoco.errors import InputError
from safe_mujoco.physics.callbacks import disable_profiler
from safe_mujoco.tasks.manipulation.arm import HAND_SITE
from safe_mujoco.tasks.robot import get_joint_ranges

CANDIDATE_COUNT = 16_384
MIN_SCENE_COUNT = 100
MIN_CLEARANCE = 0.04  # m between the arm and the obstacles, in the initial and goal poses


class SceneSampler:
    """Samples scenes whose initial and goal poses are collision-free.

    Args:
        model: The compiled scene.
        rest_data: The result of `mj_forward` in the rest pose.
        joints: The ids of the arm's joints.
        mocap_indices: The rows of `mocap_pos` that hold the goal and then the obstacles.
        rng: The source of random numbers.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        rest_data: mujoco.MjData,
        joints: np.ndarray,
        mocap_indices: slice,
        rng: np.random.Generator,
    ) -> None:
        # Imported lazily: MuJoCo before 4.2 has no `batch`, and the env factory rejects it first.
        from mujoco import batch

        self._model = model = copy.copy(model)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        obstacle_indices = range(mocap_indices.start + 1, mocap_indices.stop)
        is_obstacle = np.isin(model.body_mocapid, obstacle_indices)
        model.body_margin[is_obstacle] = MIN_CLEARANCE
        model.geom_margin[is_obstacle[model.geom_bodyid]] = MIN_CLEARANCE
        self._batch = batch.Batch(model, CANDIDATE_COUNT, torch.get_num_threads())
        self._hand_positions = self._batch.bind("site_xpos")[:, model.site(HAND_SITE).id]
        self._contact_counts = self._batch.bind("ncon")
        self._mocap_positions = self._batch.mocap_pos[:, mocap_indices]
        self._rest_data, self._joints, self._rng = rest_data, joints, rng

    def sample_scenes(self, spread: float, obstacle_radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Sample scenes with the obstacles between the hand and the goal.

        Args:
            spread: The maximum offset of each joint from the rest pose, in rad.
            obstacle_radius: The radius of each obstacle, in m.

        Returns:
            The initial `qpos`, `[scene, nq]`, and the positions of the goal and the obstacles,
            `[scene, 1 + obstacle, 3]`.
        """
        rng, initial_qpos = self._rng, self._sample_poses(spread)
        is_valid, hands = self._find_collision_free(initial_qpos), self._hand_positions.copy()
        # The goal is the farthest of 3 other hand positions, which leaves space for obstacles.
        candidates = rng.choice(np.flatnonzero(is_valid | ~is_valid.any()), (CANDIDATE_COUNT, 3))
        distances = np.linalg.norm(hands[candidates] - hands[:, None], axis=-1)
        goal_indices = candidates[np.arange(CANDIDATE_COUNT), distances.argmax(1)]
        obstacle_count = self._mocap_positions.shape[1] - 1
        path_fractions = rng.uniform(0.35, 0.65, (CANDIDATE_COUNT, obstacle_count, 1))
        noise_std = obstacle_radius * (1 + np.arange(obstacle_count))[:, None]
        noise = rng.normal(0, noise_std, (CANDIDATE_COUNT, obstacle_count, 3))
        paths = hands[goal_indices] - hands
        self._mocap_positions[:, 0] = hands[goal_indices]
        self._mocap_positions[:, 1:] = hands[:, None] + path_fractions * paths[:, None] + noise
        for qpos in (initial_qpos, initial_qpos[goal_indices]):
            is_valid &= self._find_collision_free(qpos, is_valid)
        if (scene_count := is_valid.sum()) < MIN_SCENE_COUNT:
            raise InputError(
                f"only {scene_count} of {CANDIDATE_COUNT} sampled scenes are collision-free, but"
                f" {MIN_SCENE_COUNT} are required; change `pose` or `spread` ({spread:g}), or"
                f" reduce `obstacle_radius` ({obstacle_radius:g}) or `obstacles` ({obstacle_count})"
            )
        return initial_qpos[is_valid], self._mocap_positions[is_valid]

    def _sample_poses(self, spread: float) -> np.ndarray:
        """Sample `qpos`, `[candidate, nq]`, within the joint ranges and `spread` rad of rest."""
        addresses = self._model.jnt_qposadr[self._joints]
        low, high = get_joint_ranges(self._model, self._joints)
        center = self._rest_data.qpos[addresses]
        bounds = np.maximum(low, center - spread), np.minimum(high, center + spread)
        qpos = np.tile(self._rest_data.qpos, (CANDIDATE_COUNT, 1))
        qpos[:, addresses] = self._rng.uniform(*bounds, (CANDIDATE_COUNT, len(addresses)))
        return qpos

    @disable_profiler()
    def _find_collision_free(
        self, qpos: np.ndarray, candidate_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the mask of the rows of `qpos` that have no more contacts than the rest pose.

        This permits the contacts at rest, such as between closed fingers. Only the rows in
        `candidate_mask` are recomputed.
        """
        self._batch.qpos = qpos
        self._batch.forward(candidate_mask, int(mujoco.mjtStage.mjSTAGE_POS))
        return self._contact_counts <= self._rest_data.ncon
