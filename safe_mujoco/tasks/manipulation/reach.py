"""The task kind `reach`: an arm moves its hand to a goal and avoids spherical obstacles."""

from typing import Annotated, ClassVar, override

import mujoco
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from safe_mujoco.mjcf import scenery
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.geometry import clip_norm, compute_exp_reward, move_world_axis_last
from safe_mujoco.tasks.manipulation.arm import ArmSettings, ArmTask
from safe_mujoco.tasks.manipulation.reach_scenes import MIN_CLEARANCE, SceneSampler
from safe_mujoco.tasks.task import Outcome, Task

PROXIMITY_SCALE = 0.1  # m of clearance at which the proximity to an obstacle decays to 1/e
MAX_SCENE_JITTER = MIN_CLEARANCE / 4  # m along each axis, on the goal and obstacles at a reset


class ReachSettings(ArmSettings):
    """The `[task]` table of kind `reach`."""

    train_defaults: ClassVar = {
        **ArmSettings.train_defaults,
        "noise": 0.35,
        "final_noise": 0.03,
        "updates": 700,
        "ease": 0.5,
        "aim": 0.85,
    }

    obstacles: Annotated[int, Field(ge=0, le=8)] = 2
    """Number of obstacles."""
    obstacle_radius: PositiveFloat = 0.05
    """Radius of each obstacle, in m."""
    spread: PositiveFloat = 0.9
    """Maximum offset of each joint from the rest pose in the initial and goal poses, in rad."""

    @property
    @override
    def task_type(self) -> type[Task]:
        return ReachTask

    @override
    def configure_scene(self, spec: mujoco.MjSpec, uses_warp: bool) -> None:
        super().configure_scene(spec, uses_warp)
        sphere = scenery.GEOM_TYPES.mjGEOM_SPHERE
        scenery.add_goal(spec, sphere, [self.tolerance / 2])
        for index in range(self.obstacles):
            size, color = [self.obstacle_radius], scenery.OBSTACLE_COLOR
            scenery.add_prop(spec, f"obstacle{index}", sphere, size, color)


class ReachTask(ArmTask):
    """Rewards a small distance from hand to goal. An action is a velocity for each joint."""

    metrics: ClassVar = ("distance",)

    def __init__(
        self, physics: Physics, generator: torch.Generator, settings: ReachSettings
    ) -> None:
        super().__init__(physics, generator, settings)
        joints, to_tensor = self.servos.joint_ids, self.home.new_tensor
        self._settings, self.action_size = settings, len(joints)
        mocap_indices = scenery.get_mocap_indices(physics.model, "goal", 1 + settings.obstacles)
        self._mocap_positions = physics.state["mocap_pos"][:, mocap_indices]
        """The goal, then the obstacles: `[world, 1 + obstacle, 3]`."""
        rng = np.random.default_rng(generator.initial_seed())
        sampler = SceneSampler(physics.model, self.rest_data, joints, mocap_indices, rng)
        scenes = sampler.sample_scenes(settings.spread, settings.obstacle_radius)
        self._scene_qpos, self._scene_mocap_positions = map(to_tensor, scenes)
        joint_ids = to_tensor(joints)
        self._ancestor_mask = (joint_ids[:, None] >= joint_ids).float()
        """1 where a joint moves a link, `[link, joint]`."""
        # A link ends at the next joint's anchor. The last ends at the hand, index `len(joints)`.
        end_indices = np.append(np.argsort(joints)[1:], len(joints))
        self._link_end_indices = to_tensor(end_indices[np.argsort(np.argsort(joints))]).long()

    @override
    def start(self, worlds: Tensor) -> None:
        scene_count, positions = len(self._scene_qpos), self._mocap_positions
        scene_indices = self.uniform(0, scene_count, 1)[:, 0].long().clamp(max=scene_count - 1)
        self.reset_arm(worlds, self._scene_qpos[scene_indices])
        jitter = self.uniform(-MAX_SCENE_JITTER, MAX_SCENE_JITTER, 3 * positions.shape[1])
        new_positions = self._scene_mocap_positions[scene_indices] + jitter.view_as(positions)
        assign_masked(positions, worlds, new_positions)

    @override
    def controls(self, action: Tensor) -> Tensor:
        return self.integrate_targets(action)

    @override
    def senses(self) -> dict[str, Tensor]:
        hand = self.hand_position[:, None]
        offsets = self._mocap_positions - hand
        terms = super().senses() | {"to_goal": offsets[:, 0], "to_obstacles": offsets[:, 1:]}

        # Joint torques of a potential field. The goal attracts the hand. An obstacle's repulsion
        # acts on a line through its center, so the Jacobian is evaluated there.
        anchors = move_world_axis_last(self.joint_anchors)[:, None]
        axes = move_world_axis_last(self.joint_axes)[:, None]
        points = torch.cat([hand, self._mocap_positions[:, 1:]], dim=1)
        points = move_world_axis_last(points)[:, :, None]
        anchor_offsets = points - anchors  # [3, point, joint, world]
        jacobians = self.compute_point_jacobian(axes, anchor_offsets, dim=0)
        attraction = (jacobians[:, 0] * move_world_axis_last(clip_norm(offsets[:, :1], 0.1))).sum(0)
        terms |= {"pull": attraction.T, "touch": self.observe_contact_torque()}
        if not self._settings.obstacles:
            return terms
        link_ends = torch.cat([anchors, points[:, :1]], 2).index_select(2, self._link_end_indices)
        proximity, forces = self._compute_repulsion(link_ends - anchors, anchor_offsets[:, 1:])
        repulsion = (jacobians[:, 1:] * (self._ancestor_mask.T @ forces)).sum((0, 1))
        return terms | {"link_closeness": proximity.amax(0).T, "repulsion": repulsion.T}

    @override
    def score(self) -> Outcome:
        distance = (self._mocap_positions[:, 0] - self.hand_position).norm(dim=1)
        tolerance = self._settings.tolerance
        coarse_reward = compute_exp_reward(distance, 8 * tolerance)
        reward = (coarse_reward + compute_exp_reward(distance, tolerance)) / 2
        metrics = {"distance": distance, "success": distance < tolerance}
        return Outcome(reward.float(), None, metrics)

    @override
    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {"props": self._mocap_positions}

    def _compute_repulsion(self, links: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the proximity of each link to each obstacle, and the repulsive force on the link.

        `links` are the segments from each joint's anchor to the next anchor, or to the hand.
        `offsets` point from the start of each segment to the obstacles. All vectors broadcast to
        `[3, obstacle, link, world]`.
        """
        link_fraction = (offsets * links).sum(0) / (links * links).sum(0).clamp_(min=1e-9)
        separation = link_fraction.clamp_(0, 1) * links - offsets
        distance = (separation * separation).sum(0).sqrt_().clamp_(min=1e-6)
        clearance = (distance - self._settings.obstacle_radius).clamp_(min=0)
        proximity = compute_exp_reward(clearance, PROXIMITY_SCALE)
        return proximity, separation.mul_(proximity / distance)
