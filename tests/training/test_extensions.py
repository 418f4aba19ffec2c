"""A user's algorithm, network, cost and task: training, resuming, evaluation and export."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from quadratic_env import make_runner
from scenes import build_rotor_xml
from training_runs import read_results, train_until_interrupted

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU
from safe_mujoco.training.runner_factory import build_runner

EXAMPLE = Path(__file__).parents[2] / "examples/pid_lagrangian.py"
AGENT = "pid_lagrangian:PIDLagrangian"
USER_MODULE = """
import torch
import safe_mujoco as sm

open("imported", "w").close()


class ResidualNetwork(torch.nn.Module):
    def __init__(self, input_size, output_size, hidden_sizes):
        super().__init__()
        self.input = torch.nn.Linear(input_size, hidden_sizes[0])
        self.block = torch.nn.Sequential(torch.nn.LayerNorm(hidden_sizes[0]), torch.nn.Dropout(0.5))
        self.output = torch.nn.Linear(hidden_sizes[0], output_size)
        self.unused = torch.nn.Parameter(torch.ones(3))

    def forward(self, features):
        hidden = self.input(features).tanh()
        return self.output(hidden + self.block(hidden))


class Spin(sm.Cost):
    limit: float = 1.0
    is_signed: bool = False

    def compute_values(self, readings):
        return readings.qvel[..., 0] if self.is_signed else abs(readings.qvel[..., 0])


class HiddenReward(sm.Task):
    def __init__(self, physics, generator):
        super().__init__(physics, generator)
        self.offset = self.zeros(1)

    def start(self, worlds):
        super().start(worlds)
        self.offset.copy_(torch.where(worlds[:, None], self.uniform(0, 1, 1), self.offset))

    def get_privileged_senses(self):
        return {"offset": self.offset}

    def score(self):
        return sm.Outcome(self.offset[:, 0])
"""
TASK_FILE = """
[task]
kind = "python"
task = "user_module:HiddenReward"
model = "rotor.xml"
episode_steps = 10
[costs.spin]
kind = "user_module:Spin"
is_signed = true
budget = 10
[train]
worlds = 32
horizon = 10
updates = 4
episodes = 4
device = "cpu"
"""


@pytest.fixture(autouse=True)
def install_user_modules(monkeypatch):
    Path("user_module.py").write_text(USER_MODULE)
    Path("task.toml").write_text(TASK_FILE)
    Path("rotor.xml").write_text(build_rotor_xml())
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    yield
    unload_user_module()


def unload_user_module():
    sys.modules.pop("user_module", None)
    Path("imported").unlink(missing_ok=True)


def assert_export_matches_policy(run):
    onnx.checker.check_model(path := run.export("policy.onnx"), full_check=True)
    size = run.policy.spaces.observation_size
    observations = np.random.default_rng(0).normal(size=(7, size)).astype(np.float32)
    history = np.zeros((7, run.policy.history_size), np.float32)
    inputs = {"observation": observations} | ({"history": history} if history.size else {})
    action = ReferenceEvaluator(str(path)).run(None, inputs)[0]
    run.policy.reset()
    assert action == pytest.approx(run.policy(observations), abs=1e-5) and action.std() > 0


def test_example_algorithm_is_under_80_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_example_algorithm_finds_optimum_under_two_budgets():
    options = {"aim": 1, "horizon": 8, "epochs": 2, "minibatches": 2, "gae_lambda": 0.1}
    runner = make_runner(AGENT, updates=300, **options)
    costs = [list(runner.run_update()["costs"].values()) for _ in range(300)]
    assert np.mean(costs[-30:], axis=0)[::2] == pytest.approx([16, 49], rel=0.1)


def test_example_algorithm_trains_resumes_exactly_and_exports(short_task, capsys):
    options = {"agent": AGENT, "updates": 6, "kp": 2, "costs": {"energy": {"budget": 5}}, "ease": 0}
    expected = sm.train(short_task, **options)
    assert expected.path.name == "short-PIDLagrangian"
    assert expected.read_metrics()[-1]["multipliers"]["energy"] > 0
    path = train_until_interrupted(short_task, 3, **options)
    assert "--trust-code" in capsys.readouterr().err
    assert main(["train", "--resume", str(path)]) == 2
    assert AGENT in capsys.readouterr().err
    assert main(["train", "--resume", str(path), "--trust-code"]) == 3
    assert read_results(path) == read_results(expected.path)
    assert_export_matches_policy(sm.load(path))  # the policy needs neither the class nor trust


def test_user_algorithm_options_are_validated(short_task, capsys):
    for flags, message in (
        ("--train.kpp=1", "closest: kp"),
        ("--train.kp=fast", "kp = 'fast'"),
        ("--price-rate=1", "requires agent = 'rcpo'"),
    ):
        assert main(["train", str(short_task), "--agent", AGENT, flags]) == 2
        assert message in capsys.readouterr().err
    for agent, message in (
        ("json:loads", "subclass of sm.Algorithm"),
        ("absent:A", "cannot import"),
    ):
        with pytest.raises(sm.InputError, match=message):
            sm.train(short_task, agent=agent)
    assert not Path("runs").exists()


def test_local_classes_resume_when_passed_again(short_task):
    class Counter(sm.Algorithm):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.count = np.zeros(())

        def get_state(self):
            return {"count": self.count}

        def update_actor(self, context):
            self.count += 1
            return {"count": float(self.count)}

    class Linear(torch.nn.Linear):
        def __init__(self, input_size, output_size, hidden_sizes):
            super().__init__(input_size, output_size)

    classes = {"agent": Counter, "network": Linear}
    path = train_until_interrupted(short_task, 2, **classes)
    with pytest.raises(sm.InputError, match="pass it again"):
        sm.resume(path, trust_code=True)
    run = sm.resume(path, **classes)
    assert [row["count"] for row in run.read_metrics()] == [1, 2, 3]
    assert sm.load(path, network=Linear).evaluate() == run.report
    assert len(sm.train_seeds(short_task, [0], updates=1, **classes).runs) == 1


def test_state_that_cannot_be_restored_is_refused(short_task):
    class FloatState(sm.Algorithm):
        def get_state(self):
            return {"multiplier": 1.0}

        def update_actor(self, context):
            return {}

    with pytest.raises(sm.InputError, match=r"get_state\(\)\['multiplier'\] is a float"):
        sm.train(short_task, agent=FloatState)
    assert not Path("runs").exists()


@pytest.mark.parametrize("agent", ["rcpo", "cpo"])
def test_user_network_cost_and_task_resume_exactly_and_export(agent, capsys):
    options = {"agent": agent, "network": "user_module:ResidualNetwork"}
    expected = sm.train("task.toml", **options)
    assert all(row["kl"] > 0 for row in expected.read_metrics())
    path = train_until_interrupted("task.toml", 2, **options)
    unload_user_module()
    capsys.readouterr()
    for command in (["train", "--resume"], ["eval"], ["export"]):
        assert main([*command, str(path)]) == 2
        message = capsys.readouterr().err
        assert all(name in message for name in ("ResidualNetwork", "Spin", "HiddenReward"))
    assert not Path("imported").exists()
    run = sm.resume(path, trust_code=True)
    assert read_results(path) == read_results(expected.path)
    assert (
        json.loads((path / "run.json").read_text())["config"]["costs"]["spin"]["is_signed"] is True
    )
    assert_export_matches_policy(run)


def test_user_network_runs_in_gymnasium_workers():
    costs, network = {"energy": sm.Energy(budget=9)}, "user_module:ResidualNetwork"
    run = sm.train("Reacher-v5", costs=costs, network=network, worlds=2, updates=1, episodes=4)
    assert sm.evaluate("Reacher-v5", run.policy, 4, costs=costs).reward == run.report.reward


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda size: None, "must take the arguments"),
        (lambda *_: print, "must be a torch.nn.Module"),
        (lambda size, *_: torch.nn.Linear(size, 5), r"shape \(3, 12\), not \(3, 5\)"),
    ],
)
def test_invalid_network_is_refused(short_task, network, message):
    with pytest.raises(sm.InputError, match=message):
        sm.train(short_task, network=network)


def test_only_critic_reads_privileged_senses():
    runner = build_runner(
        load_config("task.toml", {"train": {"discount": 0.01, "updates": 30}}), CPU
    )
    assert runner.env.observation_sizes == {"actor": 2, "critic": 3}
    for _ in range(30):
        runner.run_update()
    values = runner.networks.critic(runner.storage.features["critic"])[..., 0]
    assert (values - runner.storage.rewards).std() < 0.2 * runner.storage.rewards.std()
    assert runner.build_policy()([0.0, 0.0]).shape == (1,)


class UnsavedConstant(torch.nn.Linear):
    def __init__(self, input_size, output_size, hidden_sizes):
        super().__init__(input_size, output_size)
        self.weight.detach().zero_()
        self.offset = torch.randn(input_size)

    def forward(self, features):
        return super().forward(features + self.offset)


class FixedBatchSize(torch.nn.Linear):
    def __init__(self, input_size, output_size, hidden_sizes):
        super().__init__(input_size, output_size)

    def forward(self, features):
        return super().forward(features.reshape(len(features), -1))


def test_network_with_constant_outside_state_dict_is_refused(short_task):
    with pytest.raises(sm.InputError, match="register_buffer"):
        sm.train(short_task, network=UnsavedConstant)


def test_export_with_fixed_batch_size_is_refused(short_task):
    run = sm.train(short_task, network=FixedBatchSize, updates=1)
    with pytest.raises(sm.InputError, match="fixed batch size"):
        run.export("policy.onnx")
    assert not Path("policy.onnx").exists()


def test_non_finite_weights_stop_training(short_task):
    class Diverging(sm.Algorithm):
        def update_actor(self, context):
            next(self.actor.parameters()).detach().fill_(float("nan"))

    with pytest.raises(sm.SimulationError, match="not finite after update 1"):
        sm.train(short_task, agent=Diverging)


def test_algorithm_table_option_merges_with_its_default(short_task):
    class Weighted(sm.Algorithm):
        class Settings(sm.Algorithm.Settings):
            weights: dict[str, float] = {"a": 1, "b": 2}  # noqa: RUF012

        def update_actor(self, context):
            return {}

    config = load_config(short_task, {"train": {"agent": Weighted, "weights": {"a": 3}}})
    assert config.algorithm.settings.weights == {"a": 3, "b": 2}


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"score": lambda task: sm.Outcome(task.physics.qpos.sum())}, r"'reward'.*got shape \(\)"),
        ({"score": lambda task: sm.Outcome(task.physics.qpos)}, r"'reward'.*got shape \(32, 1\)"),
        ({"score": lambda task: task.physics.qpos[:, 0]}, "must return an sm.Outcome"),
        ({"score": lambda task: task.physics.derived["xpos"]}, "add it to the task's `derived`"),
        ({"get_privileged_senses": lambda task: task.physics.qpos}, "must return a dict"),
        ({"edit_scene": classmethod(lambda _, spec: spec.worldbody.add_geom())}, "invalid model"),
    ],
)
def test_invalid_task_hook_result_is_refused(hooks, message):
    members = {"score": lambda task: sm.Outcome(task.physics.qpos[:, 0])} | hooks
    config = load_config("task.toml", {"task": {"task": type("Invalid", (sm.Task,), members)}})
    with pytest.raises(sm.InputError, match=message):
        build_runner(config, CPU).run_update()
