import mujoco
import numpy as np
import pytest
import torch

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device

for_each_back_end = pytest.mark.parametrize("device", ["cpu", "warp-cpu"])


def make_env(device="cpu", world_count=3, seed=0, **task):
    config = load_config("quadruped-walk", {"task": task})
    return config.env_factory.make_training_env(world_count, choose_device(device), seed)


def test_quadruped_has_documented_size_and_mass():
    model = load_config("quadruped-walk").env_factory.build_model()
    assert (model.nu, model.nv) == (12, 18)
    assert model.body_mass.sum() == pytest.approx(12)


def test_zero_action_tracks_no_command():
    env = make_env(world_count=64)
    env.reset()
    steps = [env.step(torch.zeros(64, 12)) for _ in range(100)]
    assert not any(step.terminated.any() for step in steps)
    assert steps[-1].metrics["velocity_error"].mean() > 0.35


def test_velocity_error_is_in_trunk_frame():
    env = make_env(world_count=1)
    env.reset()
    model, random = env.physics.model, np.random.default_rng(0)
    data = mujoco.MjData(model)
    data.qpos[3:7], data.qvel = random.normal(size=4), random.normal(size=model.nv)
    mujoco.mj_normalizeQuat(model, data.qpos)
    mujoco.mj_forward(model, data)
    local = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, local, 1)
    env.physics.qpos[0], env.physics.qvel[0] = torch.tensor(data.qpos), torch.tensor(data.qvel)

    metrics, command = env.task.score().metrics, env.task.command[0].numpy()
    assert metrics["velocity_error"].item() == pytest.approx(np.hypot(*local[3:5] - command[:2]))
    assert metrics["turn_error"].item() == pytest.approx(abs(local[2] - command[2]))


def test_episode_end_gives_final_and_initial_observations():
    env = make_env(episode_steps=2)
    env.reset()
    env.physics.qpos[1, 3:7] = torch.tensor([0.0, 1, 0, 0])  # on its back
    action = torch.full((3, 12), 0.25)
    first, second = env.step(action), env.step(action)
    assert first.terminated.tolist() == [False, True, False]
    assert second.truncated.tolist() == [True, False, True]
    assert (second.final_observations["actor"][:, -12:] == 0.25).all()  # the last action
    assert second.observations["actor"][:, -1].tolist() == [0, 0.25, 0]


@for_each_back_end
def test_failed_world_gets_failure_costs_and_resets_fully(device):
    failed_env, new_env = make_env(device), make_env(device)
    failed_env.reset()
    failed_env.physics.qvel[0, 8] = float("nan")
    step = failed_env.step(torch.ones(3, 12))
    assert step.failed.tolist() == step.terminated.tolist() == [True, False, False]
    assert step.cost[0].tolist() == [budget.total for budget in failed_env.budgets.values()]
    assert all(
        values.isfinite().all()
        for values in (step.observations["actor"], step.final_observations["actor"], step.reward)
    )

    failed_env.generator.manual_seed(0)
    assert torch.equal(failed_env.reset()["actor"], new_env.reset()["actor"])
    assert torch.equal(*(env.step(torch.ones(3, 12)).cost for env in (failed_env, new_env)))


def test_nan_action_is_physics_failure():
    env = make_env()
    env.reset()
    action = torch.zeros(3, 12)
    action[2, 0] = float("nan")
    step = env.step(action)
    assert step.failed.tolist() == [False, False, True]
    assert step.observations["actor"].isfinite().all()


def test_staggered_episodes_end_at_different_steps():
    env = make_env(world_count=64, episode_steps=10)
    env.reset(stagger=True)
    truncations = [int(env.step(torch.zeros(64, 12)).truncated.sum()) for _ in range(10)]
    assert sum(truncations) == 64 and max(truncations) < 20


def test_long_staggered_episodes_end_at_even_intervals():
    env = make_env(world_count=200, episode_steps=50)
    env.reset(stagger=True)
    steps = [env.step(torch.zeros(200, 12)) for _ in range(50)]
    truncations = torch.stack([step.truncated for step in steps])
    assert truncations.sum(0).tolist() == [1] * 200
    assert truncations[4::5].sum() == 200 and truncations[4::5].sum(1).min() > 8
    for step in steps:
        assert torch.equal(
            (step.observations["actor"] != step.final_observations["actor"]).any(1), step.truncated
        )


def test_unknown_keyframe_error_suggests_name():
    with pytest.raises(sm.InputError, match="unknown keyframe 'hom'; closest: home"):
        make_env(keyframe="hom")
