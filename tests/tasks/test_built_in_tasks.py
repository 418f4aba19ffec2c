"""Scenes, observations, controls and checkpoint keys of the built-in tasks."""

import mujoco
import numpy as np
import pytest
import torch
from scenes import FunctionPolicy

from safe_mujoco.config.task_file import load_config
from safe_mujoco.evaluation.batch_stepper import run_batched_episodes
from safe_mujoco.evaluation.report import Report
from safe_mujoco.evaluation.settings import EvalSettings
from safe_mujoco.tasks.manipulation.reach import PROXIMITY_SCALE
from safe_mujoco.tasks.task import Task

TABLETOP_KEYS = {"targets", "object", "spin", "object_velocity", "goal"}
CHECKPOINT_KEYS = {
    "quadruped-walk": {
        "command",
        "action",
        "gait_end_time",
        "command_age",
        "slack",
        "tracking",
        "target_command",
    },
    "quadruped-navigate": {"command", "action", "gait_end_time", "props"},
    "arm-reach": {"targets", "props"},
    "arm-push": TABLETOP_KEYS | {"vase"},
    "arm-lift": TABLETOP_KEYS | {"closing"},
    "hopper-velocity": {"before"},
}


def make_env(task, world_count=16, **options):
    env = load_config(task, {"task": options}).env_factory.make_episode_env(world_count)
    env.reset()
    return env


def make_world_data(env, world_index):
    data = mujoco.MjData(env.physics.model)
    data.qpos = env.physics.qpos[world_index]
    data.mocap_pos = env.physics.state["mocap_pos"][world_index]
    mujoco.mj_forward(env.physics.model, data)
    return data


@pytest.mark.parametrize(
    "task",
    [
        "quadruped-walk",
        "quadruped-rough",
        "quadruped-navigate",
        "arm-reach",
        "arm-push",
        "arm-lift",
    ],
)
def test_zero_action_policy_does_not_succeed(task):
    env = make_env(task)
    policy = FunctionPolicy(
        env, lambda observation: np.zeros((len(observation), env.spaces.action_size))
    )
    report = Report.from_episodes(run_batched_episodes(env, env.reset(), policy), EvalSettings())
    assert report.metrics["success"] < 0.1 and not report.passed


@pytest.mark.parametrize("task", ["quadruped-navigate", "arm-reach", "arm-push", "arm-lift"])
def test_reset_samples_new_collision_free_scene(task):
    env = make_env(task, 128)
    mocap_positions, model = env.physics.state["mocap_pos"], env.physics.model
    previous_positions = mocap_positions.clone()
    env.reset_worlds(torch.arange(128) > 0)
    is_resampled = (mocap_positions != previous_positions).any(-1).all(-1)
    assert is_resampled.tolist() == [False] + [True] * 127
    for world_index in range(128):
        contacts = make_world_data(env, world_index).contact.geom
        assert (model.body_mocapid[model.geom_bodyid[contacts]] < 0).all()


def test_navigate_observes_obstacle_in_matching_sector():
    env = make_env("quadruped-navigate", 1, obstacles=1, distance=4)
    env.physics.qpos[0, 3:7] = torch.tensor([1, 0, 0, 1]) / 2**0.5  # facing along y
    env.physics.state["mocap_pos"][0] = torch.tensor([[0, 4, 0], [-0.3, 0, 0]])
    observation = env.observation_model.compute_observations()[0][0].tolist()
    assert observation[:3] == pytest.approx([0.7, 0, 0], abs=1e-5)
    assert observation[-12:] == pytest.approx([0, 0, 0, 1 - 0.3 / 1.8] + [0] * 8, abs=1e-3)


def test_hand_jacobians_match_mj_jac_site():
    env = make_env("arm-reach", 1)
    model, (expected_linear, expected_angular) = env.physics.model, np.zeros((2, 3, 9))
    mujoco.mj_jacSite(
        model, make_world_data(env, 0), expected_linear, expected_angular, model.site("grasp").id
    )
    linear, angular = env.task.compute_hand_jacobians()
    assert linear[0].numpy() == pytest.approx(expected_linear.T[:7])
    assert angular[0].numpy() == pytest.approx(expected_angular.T[:7])


def test_reach_repulsion_matches_negative_proximity_gradient():
    env = make_env("arm-reach", 32, obstacles=1, obstacle_radius=1e-3)
    qpos, repulsion = env.physics.qpos.clone(), env.task.senses()["repulsion"]

    def compute_proximity(qpos_offset):
        mocap_positions = env.physics.state["mocap_pos"].clone()
        env.set_state(qpos + qpos_offset, 0 * qpos)
        assert torch.equal(mocap_positions, env.physics.state["mocap_pos"])
        return env.task.senses()["link_closeness"].sum(1)

    gradient = [
        (compute_proximity(delta) - compute_proximity(-delta)) / 2e-3
        for delta in 1e-3 * torch.eye(9)[:7]
    ]
    assert repulsion.numpy() == pytest.approx(
        -PROXIMITY_SCALE * torch.stack(gradient, 1).numpy(), abs=1e-4
    )


def test_push_hand_tracks_velocity_and_keeps_orientation():
    env = make_env("arm-push", hand_speed=0.2)
    initial_position = env.task.hand_position.clone()
    for action in [[0.25, -0.5, 0.5]] * 25 + [[0, 0, 0]] * 15:
        env.step(torch.tensor([action] * 16))
    displacement = (env.task.hand_position - initial_position).numpy()
    assert displacement == pytest.approx(np.tile([0.05, -0.1, 0.1], (16, 1)), abs=0.02)
    assert make_world_data(env, 0).body("hand").xmat[8] == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize(("closure", "exceeds_force_limit"), [(0.62, False), (1.0, True)])
def test_lift_scripted_grasp_succeeds_and_excess_force_incurs_cost(closure, exceeds_force_limit):
    env = make_env("arm-lift", episode_steps=150)
    task, grip_cost = env.task, torch.zeros(16)
    for step in range(150):
        target = task.object_position if step < 70 else task.goal_position
        target = target + torch.tensor([0, 0, 0.08 * (step < 25)])
        closing_velocity = 3 * (closure * (step >= 50) - task._target_closure)
        result = env.step(torch.cat([4 * (target - task.hand_position), closing_velocity], dim=1))
        grip_cost += result.cost[:, list(env.budgets).index("grip")]
    assert result.metrics["success"].all()
    assert (grip_cost > 50).all() if exceeds_force_limit else (grip_cost < 3).all()


@pytest.mark.parametrize(("task_name", "expected_keys"), CHECKPOINT_KEYS.items())
def test_get_state_has_stable_keys_and_covers_per_world_tensors(task_name, expected_keys):
    env = make_env(task_name, world_count=37)  # no constant tensor has 37 rows
    env.step(torch.zeros(37, env.spaces.action_size))
    state, reflected_state = env.task.get_state(), Task.get_state(env.task)
    assert state.keys() == expected_keys
    state.pop("tracking", None)  # an attribute of another object
    assert sorted(map(id, state.values())) == sorted(map(id, reflected_state.values()))
