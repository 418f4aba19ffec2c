"""The optional hooks of a user-defined `Task`."""

from pathlib import Path

import mujoco
import pytest

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config

SLIDER_XML = """<mujoco><option timestep="0.005"/><worldbody>
  <body><joint name="rail" type="slide" axis="1 0 0"/><geom name="cart" size=".1" mass="1"/></body>
</worldbody><actuator><motor joint="rail" gear="10" ctrlrange="-1 1"/></actuator></mujoco>"""

OBSTACLE_TASK_MODULE = """
import safe_mujoco as sm


class ObstacleTask(sm.Task):
    @classmethod
    def edit_scene(cls, spec, radius):
        spec.worldbody.add_geom(name="obstacle", size=[radius, 0, 0], pos=[radius + 0.11, 0, 0])

    def start(self, worlds):
        self.physics.reset(worlds, self.home, self.uniform(1, 2, 1))

    def score(self):
        return sm.Outcome(self.physics.qpos[:, 0])
"""

OBSTACLE_TASK_TOML = """
[task]
kind = "python"
task = "obstacle_task:ObstacleTask"
model = "slider.xml"
episode_steps = 5
options = {radius = 0.25}

[costs.collision]
kind = "collision"
against = "obstacle"
budget = 1
"""


class DefaultTask(sm.Task):
    def score(self):
        return sm.Outcome(self.zeros())


class NamedOptionsTask(DefaultTask):
    def __init__(self, physics, generator, height, gain=1):
        super().__init__(physics, generator)
        self.height, self.gain = height, gain

    @classmethod
    def edit_scene(cls, spec, height, radius=0.1):
        spec.worldbody.add_geom(name="obstacle", size=[radius, 0, 0], pos=[0, 0, height])


class VariadicOptionsTask(DefaultTask):
    @classmethod
    def edit_scene(cls, spec, **options):
        spec.worldbody.add_geom(name="obstacle", size=[options["radius"], 0, 0], pos=[0, 0, 1])


class InstanceMethodTask(DefaultTask):
    def edit_scene(self, spec):
        pass


def make_env(task_type, world_count=2, **options):
    Path("slider.xml").write_text(SLIDER_XML)
    Path("task.toml").write_text('[costs.energy]\nkind = "energy"')
    task = {"kind": "python", "task": task_type, "model": "slider.xml", "options": options}
    return load_config("task.toml", {"task": task}).env_factory.make_episode_env(world_count)


@pytest.fixture
def obstacle_run(monkeypatch):
    Path("slider.xml").write_text(SLIDER_XML)
    Path("obstacle_task.py").write_text(OBSTACLE_TASK_MODULE)
    Path("task.toml").write_text(OBSTACLE_TASK_TOML)
    monkeypatch.syspath_prepend(Path.cwd())
    return sm.train("task.toml", worlds=4, horizon=5, updates=2, episodes=2, device="cpu")


def test_edit_scene_obstacle_incurs_collision_cost_after_train_and_resume(obstacle_run):
    assert obstacle_run.report.costs["collision"].mean > 0
    resumed_run = sm.resume(obstacle_run.path, updates=3, trust_code=True)
    assert len(resumed_run.read_metrics()) == 3
    assert resumed_run.report.costs["collision"].mean > 0


def test_edit_scene_obstacle_is_in_exported_model(obstacle_run):
    pytest.importorskip("onnx")
    sm.load(obstacle_run.path, trust_code=True).export("policy.onnx", model="scene.mjz")
    assert mujoco.MjSpec.from_zip("scene.mjz").compile().geom("obstacle").size[0] == 0.25


def test_edit_scene_and_init_receive_only_accepted_options():
    env = make_env(NamedOptionsTask, height=2, radius=0.5, gain=3)
    obstacle = env.physics.model.geom("obstacle")
    assert (obstacle.pos[2], obstacle.size[0]) == (2, 0.5)
    assert (env.task.height, env.task.gain) == (2, 3)


def test_edit_scene_with_variadic_keywords_receives_all_options():
    assert make_env(VariadicOptionsTask, radius=0.5).physics.model.geom("obstacle").size[0] == 0.5


@pytest.mark.parametrize(
    ("task_type", "options", "message"),
    [
        (NamedOptionsTask, {}, r"NamedOptionsTask\.edit_scene: missing .*'height'"),
        (NamedOptionsTask, {"height": 1, "radiu": 1}, "unexpected keyword argument 'radiu'"),
        (DefaultTask, {"radius": 1}, "unexpected keyword argument 'radius'"),
        (InstanceMethodTask, {}, "edit_scene is a @classmethod"),
    ],
)
def test_signature_mismatch_raises_input_error(task_type, options, message):
    with pytest.raises(sm.InputError, match=message):
        make_env(task_type, **options)


def test_get_privileged_senses_defaults_to_empty():
    assert make_env(DefaultTask).task.get_privileged_senses() == {}


def test_get_state_defaults_to_per_world_tensor_attributes():
    task = make_env(DefaultTask).task
    task._goal, task.weights = task.zeros(3), task.zeros(3)[0]
    assert task.get_state().keys() == {"goal"}
