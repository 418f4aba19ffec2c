import json
import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from scenes import SelfReportingEnv, XmlEnv, build_rotor_xml
from waiting import list_worker_processes

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.config.inspection import generate_task_file
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU

SHORT_RUN = {"worlds": 4, "horizon": 8, "updates": 2, "episodes": 3}


class NestedEnv(XmlEnv):
    """An env with `Dict` observations, and actions from 2 to 6."""

    def __init__(self):
        super().__init__(build_rotor_xml())
        speed = gym.spaces.Dict(speed=self.observation_space, gear=gym.spaces.Discrete(3))
        self.observation_space = gym.spaces.Dict(wheel=speed, map=gym.spaces.Box(0, 1, (2, 3)))
        self.action_space = gym.spaces.Box(2, 6, (1,))

    def nest_observation(self, speed):
        return {"map": np.ones((2, 3)), "wheel": {"speed": speed, "gear": 2}}

    def reset(self, *, seed=None, options=None):
        return self.nest_observation(super().reset(seed=seed)[0]), {}

    def step(self, action):
        speed, *rest = super().step(action)
        return self.nest_observation(speed), *rest


def make_nested_env():
    return gym.wrappers.TimeLimit(sm.CostWrapper(NestedEnv(), {"energy": sm.Energy(budget=99)}), 5)


def test_vec_env_matches_single_envs_and_autoresets():
    vec_env = load_config(make_nested_env).env_factory.make_training_env(3, CPU, seed=0)
    vec_env.reset()
    steps = [vec_env.step(torch.tensor([[-1.0], [0], [5]])) for _ in range(6)]
    vec_env.close()
    speeds = 25 * np.array([2, 4, 6]) * 0.008 * 5
    assert steps[4].truncated.all()
    expected = np.array(
        [
            vec_env.spaces.flatten_observation(NestedEnv().nest_observation([speed]))
            for speed in speeds
        ]
    )
    assert steps[4].final_observations["actor"].numpy() == pytest.approx(expected)
    assert sum(step.cost[:, 0] for step in steps[:5]).numpy() == pytest.approx(speeds**2 / 2)
    assert torch.equal(steps[5].cost, steps[0].cost)
    assert not list_worker_processes()


def test_policy_accepts_dict_observations_and_scales_actions():
    run = sm.train(make_nested_env, **SHORT_RUN)
    policy, env = sm.load(run.path).policy, make_nested_env()
    observation = env.reset()[0]
    assert env.action_space.contains(policy(observation))
    batch = gym.vector.SyncVectorEnv([make_nested_env] * 2).reset()[0]
    assert policy(batch).tolist() == [policy(observation).tolist()] * 2
    assert sm.evaluate(env, policy, episodes=3) == replace(run.report, prices={})
    with pytest.raises(sm.InputError, match="no numbers at"):
        policy({"map": np.ones((2, 3))})


@pytest.mark.parametrize(("agent", "six_values"), [("cpo", False), ("rcpo", True)])
def test_training_meets_reported_cost_budget(agent, six_values):
    Path("task.toml").write_text(f"""
        [task]
        kind = "gymnasium"
        factory = "scenes:SelfReportingEnv"
        options = {{ six_values = {str(six_values).lower()} }}
        episode_steps = 10
        [costs.effort]
        kind = "reported"
        budget = 2.5  # a steady action of 0.5
    """)
    run = sm.train("task.toml", agent=agent, worlds=8, horizon=20, updates=100, episodes=3)
    assert run.report.within_budget
    assert 3.5 < run.report.reward <= 5


def test_gymnasium_id_trains_evaluates_and_renders_from_cli(capsys):
    costs = ["--costs.torque.kind", "joint_torque", "--costs.torque.limit", "1"]
    size_flags = [f"--{name}={value}" for name, value in SHORT_RUN.items()]
    assert main(["train", "Reacher-v5", *costs, *size_flags]) == 2
    assert "rcpo needs a budget on one of: torque" in capsys.readouterr().err
    assert main(["train", "Reacher-v5", *costs, *size_flags, "--costs.torque.budget", "50"]) == 0
    assert main(["eval", "runs/Reacher-v5-rcpo", "--episodes", "2"]) == 0
    for episode in ("typical", "1"):
        out = f"{episode}.mp4"
        main(["render", "runs/Reacher-v5-rcpo", "--episodes=3", "--episode", episode, "--out", out])
        assert imageio_ffmpeg.count_frames_and_secs(out)[0] in range(25, 39)


def test_load_accepts_unimportable_functions_again():
    make_env, costs = (
        (lambda: make_nested_env()),
        {"spin": sm.Custom(function=lambda r: abs(r.qvel))},
    )
    run = sm.train(make_env, costs=costs, **SHORT_RUN)
    assert list(run.report.costs) == ["energy", "spin"]
    with pytest.raises(sm.InputError, match=r"pass it again to sm\.load"):
        sm.load(run.path, trust_code=True).evaluate(3)
    assert sm.load(run.path, env=make_env, costs=costs).evaluate(3) == run.report


@pytest.mark.skipif(os.cpu_count() == 1, reason="one core has no workers")
@pytest.mark.parametrize(
    ("cause_failure", "error"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(1), "process died")],
)
def test_worker_failure_stops_training_with_cause(cause_failure, error):
    parent_pid = os.getpid()

    def make_env():
        def transform_reward(reward):
            is_failing = os.getpid() != parent_pid and Path("started").exists()
            return cause_failure() if is_failing else reward

        return gym.wrappers.TransformReward(make_nested_env(), transform_reward)

    with pytest.raises(RuntimeError, match=error):
        sm.train(make_env, callback=lambda _: Path("started").touch(), **SHORT_RUN | {"updates": 2})
    assert not list_worker_processes()


def test_invalid_task_is_refused_before_creating_directory():
    with pytest.raises(sm.InputError, match="give a function that makes one"):
        sm.train(make_nested_env())
    with pytest.raises(sm.InputError, match="shows no time limit"):
        sm.train(lambda: gym.Wrapper(SelfReportingEnv()), costs={"c": sm.Reported(budget=1)})
    with pytest.raises(sm.InputError, match="unknown task 'Ant-v50'; closest: Ant-v5"):
        sm.train("Ant-v50")
    assert not Path("runs").exists()


def test_factory_builds_one_env_to_read_properties(monkeypatch):
    envs = []

    def make_env():
        envs.append(make_nested_env())
        return envs[-1]

    monkeypatch.setattr("safe_mujoco.envs.gymnasium.env.GymnasiumVecEnv", lambda *_: None)
    factory = load_config(make_env, {}).env_factory
    assert list(factory.get_budgets()) == ["energy"]
    assert factory.estimate_memory_footprint(CPU)[0] > 0
    factory.make_training_env(4, CPU, seed=0)
    assert len(envs) == 1


def test_saturated_actions_lie_within_float64_box():
    class StrictBounds(XmlEnv):
        def __init__(self):
            super().__init__(build_rotor_xml())
            self.action_space = gym.spaces.Box(-0.1, 0.3, (1,), np.float64)

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action)

    costs = {"energy": sm.Energy(budget=9)}
    run = sm.train(
        lambda: gym.wrappers.TimeLimit(StrictBounds(), 5), costs=costs, noise=9, **SHORT_RUN
    )
    actions = run.policy.spaces.scale_action(np.array([[-1.0], [1.0]]))[:, 0].tolist()
    assert -0.1 <= actions[0] < -0.0999999 and 0.2999999 < actions[1] <= 0.3


def test_vector_reward_is_input_error_and_one_element_reward_is_accepted():
    def make_env(size):
        return gym.wrappers.TransformReward(make_nested_env(), lambda _: np.ones(size))

    assert sm.evaluate(make_env(1), lambda _: [2], episodes=2).reward == 5
    with pytest.raises(sm.InputError, match=r"reward must be one number.*\(3,\)"):
        sm.evaluate(make_env(3), lambda _: [2], episodes=2)
    with pytest.raises(sm.InputError, match=r"reward must be one number.*\(3,\)"):
        sm.train(lambda: make_env(3), **SHORT_RUN)


def test_running_observation_normalizer_is_refused_unless_frozen():
    def make_env(is_updating):
        env = gym.wrappers.NormalizeObservation(gym.make("Reacher-v5"))
        env.update_running_mean = is_updating
        return env

    costs = {"energy": sm.Energy(budget=999)}
    with pytest.raises(sm.InputError, match="NormalizeObservation cannot be saved"):
        sm.train(lambda: make_env(True), costs=costs, **SHORT_RUN)
    assert sm.train(lambda: make_env(False), costs=costs, **SHORT_RUN).report.length == 50


def test_options_that_json_lacks_survive_saving():
    Path("task.toml").write_text("""
        [task]
        kind = "gymnasium"
        id = "Hopper-v5"
        options = { healthy_z_range = [0.7, inf], healthy_state_range = [-inf, inf] }
        [costs.energy]
        kind = "energy"
        budget = 9999
    """)
    run = sm.train("task.toml", **SHORT_RUN)
    json.loads((run.path / "run.json").read_text(), parse_constant=pytest.fail)
    Path("starter.toml").write_text(generate_task_file("task.toml"))
    expected = load_config("task.toml").env_factory.task.options
    for config in (sm.load(run.path).config, load_config("starter.toml")):
        assert config.env_factory.task.options == expected
