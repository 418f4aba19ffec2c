"""A policy with state: its history is the same in training, evaluation, rendering and export."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from training_runs import read_results, train_until_interrupted

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU
from safe_mujoco.training.runner_factory import build_runner

OBSERVATIONS = np.random.default_rng(0).normal(size=(6, 2, 61)).astype(np.float32)


@pytest.fixture(scope="module")
def history_run(short_task, tmp_path_factory):
    return sm.train(short_task, out=tmp_path_factory.mktemp("run"), observation_history=3)


def test_policy_reproduces_training_actions_across_resets(short_task):
    overrides = {"task": {"episode_steps": 7}, "train": {"observation_history": 3}}
    runner = build_runner(load_config(short_task, overrides), CPU)
    torch.nn.init.normal_(runner.networks.actor.network[-1].weight, std=0.1)
    policy, storage = runner.build_policy(), runner.storage
    runner.collect_rollout()
    assert storage.truncated.any(0).all()
    for step in range(storage.horizon):
        action = policy(storage.observations["actor"][step, :, -61:].numpy())
        assert action == pytest.approx(storage.action_means[step].clamp(-1, 1).numpy(), abs=1e-5)
        policy.reset((storage.terminated | storage.truncated)[step].numpy())


def test_export_passes_history_between_calls(history_run):
    policy, history = sm.load(history_run.path).policy, np.zeros((2, 2 * 61), np.float32)
    model = ReferenceEvaluator(str(history_run.export("policy.onnx")))
    assert model.output_names == ["action", "ctrl", "next_history"]
    for observation in OBSERVATIONS:
        action, _, history = model.run(None, {"observation": observation, "history": history})
        assert action == pytest.approx(policy(observation), abs=1e-5)
    assert history == pytest.approx(policy.state["history"])


def test_evaluation_and_rendering_leave_caller_state_unchanged(history_run):
    run = sm.load(history_run.path)
    run.policy(OBSERVATIONS[0])
    expected = run.policy.state["history"].copy()
    assert run.evaluate() == history_run.report
    energy = run.trace(history_run.report.costs["energy"].worst_episode).costs[2]
    assert energy.records["amount"].sum() == pytest.approx(history_run.report.costs["energy"].worst)
    assert (run.policy.state["history"] == expected).all()
    with pytest.raises(sm.InputError, match=r"call policy\.reset\(\)"):
        run.policy(OBSERVATIONS[0, 0])


def test_gymnasium_evaluation_resets_history_each_episode():
    costs = {"energy": sm.Energy(budget=9)}
    options = {"worlds": 2, "updates": 2, "episodes": 4, "observation_history": 2}
    run = sm.train("Reacher-v5", costs=costs, **options)
    assert (
        sm.evaluate(gym.make("Reacher-v5"), run.policy, 4, costs=costs).reward == run.report.reward
    )


def test_resume_restores_history(short_task, history_run):
    path = train_until_interrupted(short_task, 1, observation_history=3)
    sm.resume(path)
    assert read_results(path) == read_results(history_run.path)
