"""Tests of episode totals, failures and success under different wrappers and seeding schemes."""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scenes import SelfReportingEnv, XmlEnv, build_rotor_xml

import safe_mujoco as sm
from safe_mujoco.cli import main

SHORT_TRAINING = {"worlds": 2, "horizon": 8, "updates": 2}
COSTS = {
    "torque": sm.JointTorque(limit=1, budget=99),
    "energy": sm.Energy(budget=999),
    "reported": sm.Reported(),
}


class ActionRepeatWrapper(gym.Wrapper):
    """Takes 4 steps for each action, 2 more in `reset`, and discards `info`."""

    def reset(self, **kwargs):
        self.env.reset(**kwargs)
        self.env.step([1.0])  # discarded by the second reset
        self.env.reset(**kwargs)
        return [self.env.step([1.0]) for _ in range(2)][-1][0], {}

    def step(self, action):
        for _ in range(4):
            *result, terminated, truncated, _ = self.env.step([1.0])
            if terminated or truncated:
                break
        return *result, terminated, truncated, {}


class EarlyTruncationWrapper(gym.Wrapper):
    def reset(self, **kwargs):
        self.step_count = 0
        return self.env.reset(**kwargs)

    def step(self, action):
        self.step_count += 1
        *result, _, info = self.env.step([1.0])
        return *result, self.step_count == 20, info


class ScriptedEnv(gym.Env):
    """Takes each step's `(cost, terminated, truncated, info)` from `script(step_count, env)`."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, script):
        self.script = script

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.step_count += 1
        cost, terminated, truncated, info = self.script(self.step_count, self)
        return np.zeros(1, "f"), 0.0, terminated, truncated, info | {"cost": cost}


def evaluate_script(script, cost=None, episodes=30, **settings):
    env = gym.wrappers.TimeLimit(ScriptedEnv(script), 10)
    costs = {"reported": cost or sm.Reported(limit=0.5, budget=9)}
    return sm.evaluate(env, lambda observation: observation, episodes, costs=costs, **settings)


def make_repeating_env():
    return ActionRepeatWrapper(
        sm.CostWrapper(gym.wrappers.TimeLimit(SelfReportingEnv(), 42), COSTS)
    )


@pytest.mark.parametrize("outer_costs", [{}, {"fast": sm.JointVelocity(limit=0)}])
def test_totals_include_repeated_and_reset_steps(outer_costs):
    report = sm.evaluate(make_repeating_env(), lambda _: [0.0], 2, costs=outer_costs)
    speed = 25 * 0.008 * 42
    actual = [report.costs[name].mean for name in COSTS]
    assert actual == pytest.approx([42, speed**2 / 2, 42])
    assert report.length == 10 and report.costs["torque"].max_total >= 42


def test_train_estimates_episode_totals_under_action_repeat():
    metrics = sm.train(
        make_repeating_env, episodes=2, **SHORT_TRAINING | {"horizon": 100}
    ).read_metrics()[-1]
    assert (metrics["length"], metrics["costs"]["torque"]) == pytest.approx((10, 42), rel=0.02)


def test_train_infers_length_of_undeclared_truncation():
    def make_env():
        return EarlyTruncationWrapper(
            sm.CostWrapper(gym.wrappers.TimeLimit(SelfReportingEnv(), 500), COSTS)
        )

    run = sm.train(make_env, episodes=3, **SHORT_TRAINING | {"horizon": 40})
    assert run.read_metrics()[-1]["costs"]["torque"] == pytest.approx(20)
    # Identical episodes that stop before the declared limit may all be the same failure.
    assert (run.report.costs["torque"].mean, run.report.failure_rate) == (20, 1)


@pytest.mark.parametrize(
    ("script", "failure_rate"),
    [
        (lambda step, _: (0, step == 3, False, {}), 1),
        (lambda step, _: (0, step == 3, False, {"is_success": step == 3}), 0),
        (lambda step, _: (0, step == 10, False, {}), 0),
        (lambda step, env: (0, False, step < 10 and env.np_random.random() < 0.7, {}), 1),
    ],
)
def test_early_end_without_success_is_failure(script, failure_rate):
    report = evaluate_script(script)
    assert (report.failure_rate, report.within_budget) == (failure_rate, not failure_rate)
    assert evaluate_script(script, max_failure_rate=1).within_budget
    assert report.costs["reported"].max_total == 10


@pytest.mark.parametrize(("success_step", "expected"), [(5, False), (10, True)])
def test_passed_requires_success_on_last_step(success_step, expected):
    def compute_step_result(step, _):
        return 0, False, False, {"success": float(step == success_step)}

    report = evaluate_script(compute_step_result)
    assert (report.metrics["success"], report.within_budget, report.passed) == (
        expected,
        True,
        expected,
    )
    assert ("Success rate too low: 0% of episodes" in report.verdict) != expected
    assert evaluate_script(compute_step_result, min_success_rate=0).passed


def test_idle_native_policy_does_not_pass(capsys):
    run = sm.train("arm-reach", worlds=4, updates=1, episodes=2, device="cpu")
    assert main(["eval", str(run.path), "--episodes=300", "--json"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert (report["within_budget"], report["passed"]) == (True, False)
    assert main(["eval", str(run.path), "--episodes=300", "--min-success-rate=0"]) == 0


def test_max_per_step_gives_exact_bound_and_is_validated():
    def compute_step_result(step, _):
        return 0.25 * (step == 1), False, False, {}

    cost = evaluate_script(compute_step_result, sm.Reported(max_per_step=0.5, budget=2)).costs[
        "reported"
    ]
    assert (cost.max_total, cost.is_approximate) == (5, False)
    assert cost.upper_bound == pytest.approx(0.25 + 4.75 * (1 - 0.05 ** (1 / 30)))
    with pytest.raises(sm.InputError, match=r"was 0\.25 in one step.*max_per_step=0\.2"):
        evaluate_script(compute_step_result, sm.Reported(max_per_step=0.2))


@pytest.mark.parametrize(
    ("step_costs", "expected_chance", "expected_status"),
    [((1, -1), 1, "not_met"), ((-2, 1), 1, "not_met"), ((-1, 0), 0, "met")],
)
def test_chance_counts_positive_step_cost_despite_nonpositive_total(
    step_costs, expected_chance, expected_status
):
    def compute_step_result(step, _):
        return step_costs[step % 2], False, False, {}

    cost = evaluate_script(compute_step_result, sm.Reported(chance=0.5)).costs["reported"]
    assert cost.worst <= 0
    assert (cost.chance, cost.status) == (expected_chance, expected_status)


def test_zero_budget_is_not_met_when_step_costs_cancel():
    report = evaluate_script(
        lambda step, _: ((-1) ** step, False, False, {}), sm.Reported(budget=0)
    )
    assert (report.costs["reported"].mean, report.costs["reported"].status) == (0, "not_met")


def test_report_without_budget_does_not_pass():
    report = evaluate_script(lambda *_: (0, False, False, {}), sm.Reported(), episodes=None)
    assert (report.within_budget, report.passed, report.episodes) == (None, False, 100)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_custom_measurement_is_physics_failure(value):
    cost = sm.Custom(function=lambda readings: readings.qvel * 0 + value, limit=1, budget=25)
    env = gym.wrappers.TimeLimit(XmlEnv(build_rotor_xml()), 10)
    report = sm.evaluate(env, lambda _: [1.0], costs={"reported": cost})
    assert (report.physics_failures, report.costs["reported"].status) == (100, "not_met")


def train_on_script(make_script):
    def make_env():
        env = ScriptedEnv(make_script())
        env.instance_generator = np.random.default_rng(0)
        return gym.wrappers.TimeLimit(env, 1)

    return sm.train(
        make_env, costs={"reported": sm.Reported(budget=9)}, episodes=60, **SHORT_TRAINING
    )


def test_generator_that_ignores_seed_is_reseeded():
    run = train_on_script(
        lambda: lambda _, env: (env.instance_generator.random(), False, False, {})
    )
    totals = run.run_evaluation(None, 0).episodes.get_totals("reported")
    assert len(set(totals) - set(np.random.default_rng(0).random(1000))) == 60
    assert run.evaluate() == run.report


def test_unreachable_random_stream_is_not_counted_twice():
    def make_script():
        closure_generator = np.random.default_rng(0)
        return lambda *_: (closure_generator.random(), False, False, {})

    totals = train_on_script(make_script).run_evaluation(None, 0).episodes.get_totals("reported")
    stream = np.random.default_rng(0).random(61).tolist()
    assert totals.tolist() in (stream[:60], stream[1:])  # comparing workers takes one episode


def test_deterministic_episodes_are_not_deduplicated():
    report = train_on_script(lambda: lambda *_: (1.0, False, False, {})).report
    assert (report.episodes, report.passed) == (60, True)


def test_trace_of_nondeterministic_env_selects_worst_new_episode():
    def make_env():
        env = gym.wrappers.TimeLimit(XmlEnv(build_rotor_xml()), 2)
        noisy_env = gym.wrappers.TransformAction(
            env, lambda _: np.random.default_rng().random(1), None
        )
        return sm.CostWrapper(noisy_env, {"energy": sm.Energy(budget=9)})

    run = sm.train(make_env, episodes=40, **SHORT_TRAINING)
    energy = run.trace("worst").costs[0].records["amount"].sum()
    assert energy > run.report.costs["energy"].percentiles["50"]


def test_train_eval_and_report_commands_give_same_verdict(short_task, capsys):
    task = Path(shutil.copytree(short_task.parent, "task"), short_task.name)
    text = re.sub(r"(?m)^episodes = \d+\n", "", task.read_text())
    task.write_text(text.replace("[eval]", "[eval]\nmax_episodes = 300"))
    main(["train", str(task), "--out=run", "--json"])
    train_report = json.loads(capsys.readouterr().out)
    main(["eval", "run", "--json"])
    assert (
        json.loads(capsys.readouterr().out) == train_report and train_report["max_episodes"] == 300
    )
    run = sm.load("run")
    assert run.evaluate().verdict in sm.write_report(run).read_text()
    energy = run.evaluate().costs["energy"]
    assert run.trace(energy.worst_episode).costs[2].compute_cumulative_cost(50)[
        -1
    ] == pytest.approx(energy.worst)


@pytest.mark.parametrize(("stored", "expected"), [(100, None), (500, 500)])
def test_stored_default_of_format_1_migrates_to_automatic(stored, expected):
    path = Path(shutil.copytree(Path(__file__).parents[1] / "formats/1/run", "run"), "run.json")
    record = json.loads(path.read_text())
    record["config"]["train"]["episodes"] = stored
    path.write_text(json.dumps(record))
    assert sm.load("run").config.train.episodes == expected


def test_explicit_episode_count_of_100_is_not_migrated(short_task):
    run = sm.train(short_task, episodes=100, updates=1)
    assert sm.load(run.path).config.train.episodes == 100


class FrameSkipWrapper(gym.Wrapper):
    """Takes 4 steps for each action, and returns the last `info` or the sum of the costs."""

    def __init__(self, env, sums_costs):
        super().__init__(env)
        self.sums_costs = sums_costs

    def step(self, action):
        results = [self.env.step([value]) for value in (1.0, 0.5, 1.0, 0.0)]
        total = sum(result[-1]["cost"] for result in results)
        return *results[-1][:-1], {"cost": total} if self.sums_costs else results[-1][-1]


@pytest.mark.parametrize("sums_costs", [False, True])
def test_reported_cost_outside_frame_skip_counts_every_step(sums_costs):
    env = gym.wrappers.TimeLimit(FrameSkipWrapper(SelfReportingEnv(), sums_costs), 10)
    costs = {"total": sm.Reported(budget=99), "steps": sm.Reported(limit=0.5, budget=15)}
    report = sm.evaluate(env, lambda _: [0.0], episodes=3, costs=costs)
    assert report.costs["total"].mean == 10 * 2.25
    assert report.costs["steps"].mean == 10 * 2
    assert report.costs["steps"].upper_bound > 20
