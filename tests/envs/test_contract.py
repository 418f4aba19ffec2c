"""Contract tests that every built-in task must pass."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from synchronization_guards import NoDataDependence, NoReadBack

import safe_mujoco as sm
from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device

pytestmark = pytest.mark.parametrize("task", list_built_in_tasks())


def make_training_env(task, device="cpu", world_count=4, seed=0, **options):
    env_factory = load_config(task, {"task": options}).env_factory
    return env_factory.make_training_env(world_count, choose_device(device), seed)


def sample_actions(env, step_count, scale=1.0):
    shape = (step_count, env.world_count, env.spaces.action_size)
    return scale * torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_task_passes_check_env_and_steps_as_vector_env(task):
    env, envs = gym.make(f"SafeMujoco/{task}").unwrapped, gym.make_vec(f"SafeMujoco/{task}", 2)
    check_env(env)
    envs.reset(seed=0)
    observation, *_, info = envs.step(envs.action_space.sample())
    assert envs.observation_space.contains(observation)
    assert info["costs"].keys() >= env.costs.keys()


def test_seed_determines_trajectory(task):
    def collect_rewards(seed):
        env = make_training_env(task, seed=seed, episode_steps=4)
        env.reset()
        return [env.step(action).reward.tolist() for action in sample_actions(env, 10)]

    assert collect_rewards(1) == collect_rewards(1) != collect_rewards(2)


def test_extreme_actions_give_finite_values_without_failure(task):
    env = make_training_env(task, world_count=8)
    env.reset()
    for action in sample_actions(env, 12, 1e30).repeat_interleave(15, dim=0):
        step = env.step(action)
        assert not step.failed.any()
        assert all(
            values.isfinite().all()
            for values in (step.observations["actor"], step.reward, step.cost)
        )


def test_warp_matches_cpu_without_host_synchronization(task):
    cpu_env, warp_env = make_training_env(task), make_training_env(task, "warp-cpu")
    cpu_env.reset()
    for action in sample_actions(cpu_env, 20, 0.1):  # until the feet contact the ground
        cpu_env.step(action)
    warp_env.reset()
    for get_fields in (
        lambda env: env.physics.state,
        lambda env: env.physics.derived,
        lambda env: vars(env.task),
    ):
        for name, values in get_fields(cpu_env).items():
            if isinstance(values, torch.Tensor):
                get_fields(warp_env)[name].copy_(values.view_as(get_fields(warp_env)[name]))
    (action,) = sample_actions(cpu_env, 1, 0.3)
    with NoReadBack(), NoDataDependence():
        warp_result = warp_env.step(action)
    cpu_result = cpu_env.step(action)
    assert warp_result.reward.numpy() == pytest.approx(cpu_result.reward.numpy(), abs=0.02)
    # The two engines select different contact points on a height field.
    tolerance, observation_tolerance = (0.1, 0.5) if cpu_env.physics.model.nhfield else (0.02, 0.05)
    expected_cost = pytest.approx(cpu_result.cost.numpy(), rel=tolerance, abs=1e-3)
    assert warp_result.cost.numpy() == expected_cost
    observations = [step.final_observations["actor"].numpy() for step in (warp_result, cpu_result)]
    assert np.allclose(*observations, atol=observation_tolerance, rtol=0.05)


def test_pretrained_policy_solves_task_within_budget(task):
    reports_success = not task.endswith("velocity")
    report = sm.load(task).evaluate(seed=100)
    assert report.passed
    if reports_success:
        assert report.metrics["success"] >= 0.85
    else:  # more than half of the forward reward at the velocity limit
        env_factory = load_config(task).env_factory
        reward_at_limit = env_factory.task.forward_reward * env_factory.costs["velocity"].limit
        assert report.reward > 1000 * (env_factory.task.healthy_reward + reward_at_limit / 2)
