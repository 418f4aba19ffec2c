"""User-supplied models: several files, meshes, torque motors and no floor."""

import re
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.config.inspection import generate_task_file
from safe_mujoco.config.task_file import load_config

TETRAHEDRON_OBJ = "v 0 0 0\nv .04 0 0\nv 0 .04 0\nv 0 0 .04\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
LINKS_XML = """<mujoco><worldbody><body name="foot" pos="0 0 .1">
  <joint name="turn"/><geom size=".05"/>
  <body name="upper"><joint name="lean" axis="0 1 0" range="-90 90"/>
    <geom type="capsule" size=".02" fromto="0 0 0 0 0 .4"/>
    <body name="lower" pos="0 0 .4"><joint name="bend" axis="0 1 0" range="20 150"/>
      <geom type="capsule" size=".02" fromto="0 0 0 0 0 .3"/>
      <body name="tool" pos="0 0 .33"><geom type="mesh" mesh="tip"/></body>
</body></body></body></worldbody></mujoco>"""
MOTORS_XML = "".join(
    f'<motor joint="{name}" gear="10" ctrlrange="-2 2"/>' for name in ("bend", "turn", "lean")
)
BENT_POSE = {"pose": {"bend": 1.5}}


def write_arm_model(actuators=MOTORS_XML):
    model_directory = Path("my robot")
    (model_directory / "meshes").mkdir(parents=True, exist_ok=True)
    (model_directory / "meshes/tip.obj").write_text(TETRAHEDRON_OBJ)
    (model_directory / "links.xml").write_text(LINKS_XML)
    (model_directory / "arm.xml").write_text(
        '<mujoco><compiler meshdir="meshes"/><asset><mesh name="tip" file="tip.obj"/></asset>'
        f'<include file="links.xml"/><actuator>{actuators}</actuator></mujoco>'
    )
    return model_directory / "arm.xml"


def make_env(model, kind="reach", world_count=8, **options):
    Path("task.toml").write_text('[costs.energy]\nkind = "energy"')
    task = {"kind": kind, "model": str(model), **options}
    env = load_config("task.toml", {"task": task}).env_factory.make_episode_env(world_count)
    env.reset()
    return env


def repeat_action(env, action, step_count):
    action = torch.tensor(action).float().expand(env.world_count, env.spaces.action_size)
    return [env.step(action) for _ in range(step_count)][-1]


def write_bare_quadruped():
    """Write the built-in quadruped without its floor, actuators, torque ranges and keyframe."""
    text = (
        load_config("quadruped-walk").env_factory.directory / "../assets/quadruped.xml"
    ).read_text()
    removed_pattern = r'<geom name="floor".*?/>|<actuator>.*</keyframe>|actuatorfrcrange=".*?"'
    Path("bare.xml").write_text(re.sub(removed_pattern, "", text, flags=re.DOTALL))
    return "bare.xml"


def test_configure_servos_converts_motors_and_keeps_torque_limit():
    env = make_env(write_arm_model(), **BENT_POSE, obstacles=0, joint_speed=1)
    assert env.physics.control_dt == pytest.approx(0.04)
    initial_qpos = env.physics.qpos.clone()
    repeat_action(env, [0, 0.5, 0], 10)  # in actuator order
    repeat_action(env, [0, 0, 0], 10)
    displacement = (env.physics.qpos - initial_qpos).numpy()
    assert displacement == pytest.approx(np.tile([0.2, 0, 0], (8, 1)), abs=0.03)

    env.physics.qvel[:, 0] = 50
    repeat_action(env, [0, 0, 0], 1)
    assert env.physics._records["qfrc_actuator"].abs().max() == pytest.approx(20)


def test_hand_defaults_to_last_body_of_kinematic_chain():
    for options, body in (({}, "tool"), ({"hand": "lower"}, "lower")):
        env = make_env(write_arm_model(), **BENT_POSE, **options, obstacles=0)
        data = mujoco.MjData(env.physics.model)
        data.qpos = env.physics.qpos[0]
        mujoco.mj_kinematics(env.physics.model, data)
        assert env.task.hand_position[0].tolist() == pytest.approx(data.body(body).xpos)


def test_walk_adds_floor_servos_and_rest_height_to_bare_model():
    env = make_env(
        write_bare_quadruped(), "walk", peak_torque=40, pose={"*_hip": 0.7, "*_knee": -1.4}
    )
    assert env.task.home[2] == pytest.approx(2 * 0.21 * np.cos(0.7) + 0.022)
    step = repeat_action(env, [0], 100)
    assert not step.terminated.any()
    assert env.physics.qpos[:, 2].numpy() == pytest.approx(float(env.task.home[2]), abs=0.04)


@pytest.mark.parametrize(
    ("write_model", "kind", "options", "message"),
    [
        (
            write_arm_model,
            "reach",
            {},
            r"'bend' has rest position 0, outside.*pose = \{\"bend\" = 1.5\}",
        ),
        (
            lambda: write_arm_model(""),
            "reach",
            BENT_POSE,
            "no torque limit for joint 'turn'.*peak_torque",
        ),
        (
            lambda: write_arm_model('<velocity joint="turn"/>'),
            "reach",
            BENT_POSE,
            "'turn' needs one <position>",
        ),
        (
            write_arm_model,
            "reach",
            {**BENT_POSE, "hand": "tol"},
            "unknown hand 'tol'; closest: tool",
        ),
        (write_arm_model, "reach", {"pose": {"bent": 1}}, "no joint matches 'bent'; closest: bend"),
        (
            write_arm_model,
            "reach",
            {**BENT_POSE, "obstacle_radius": 1e-3, "spread": 1e-3},
            r"only \d+ of 16384 sampled scenes are collision-free.*`spread` \(0.001\)",
        ),
        (write_arm_model, "walk", {}, "first joint must be free"),
        (
            write_arm_model,
            "lift",
            {**BENT_POSE, "object_size": 1},
            r"object_size = 1 m.*got 0.5\d* m",
        ),
        (
            lambda: write_arm_model('<motor joint="turn" ctrlrange="0 1"/>'),
            "velocity",
            {},
            r"symmetric ctrlrange.*got \[\[0.0, 1.0\]\]",
        ),
        (write_arm_model, "lift", BENT_POSE, "requires finger joints after joint 'bend'"),
        (write_bare_quadruped, "reach", {}, "fixed base"),
        (
            write_bare_quadruped,
            "walk",
            {"peak_torque": 20},
            "'front_left_knee' has rest position 0",
        ),
    ],
)
def test_unsupported_model_raises_error_naming_cause(write_model, kind, options, message):
    with pytest.raises(sm.InputError, match=message):
        make_env(write_model(), kind, **options)


@pytest.mark.parametrize(
    ("file_name", "text"), [("meshes/tip.obj", None), ("links.xml", "<mujoco><a")]
)
def test_missing_mesh_or_invalid_include_raises_error_naming_file(file_name, text):
    path = write_arm_model().parent / file_name
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(sm.InputError, match=path.name):
        make_env("my robot/arm.xml", **BENT_POSE)


def test_run_from_starter_file_loads_without_original_model_files():
    Path("arm.toml").write_text(generate_task_file(str(write_arm_model())))
    flags = "--agent ppo --worlds 4 --updates 2 --episodes 2 --task.pose.bend 1.5 --out run"
    assert main(["train", "arm.toml", *flags.split()]) == 3  # the starter file sets no budget
    expected = sm.load("run").evaluate(4)
    Path("my robot").rename("renamed")
    assert sm.load("run").evaluate(4) == expected


class SpinTask(sm.Task):
    metrics, derived = ("height",), ("xpos",)

    def __init__(self, physics, generator, rate):
        super().__init__(physics, generator)
        self.rate = rate

    def score(self):
        height = self.physics.derived["xpos"][:, -1, 2]
        return sm.Outcome(-(self.physics.qvel[:, 0] - self.rate).abs(), metrics={"height": height})


def test_python_task_uses_default_controls_and_custom_reward():
    env = make_env(write_arm_model(), "python", task=SpinTask, options={"rate": 3})
    step = repeat_action(env, [0, 0.5, 0], 1)
    assert env.physics.ctrl[0].tolist() == [0, 1, 0]
    assert step.reward.tolist() == (-(env.physics.qvel[:, 0] - 3).abs()).tolist()
    assert step.metrics["height"].numpy() == pytest.approx(0.83, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": SpinTask, "options": {"rat": 3}}, "SpinTask: .*'rate'"),
        ({"task": "pathlib:Path"}, "must be a subclass of sm.Task"),
        ({"task": "nowhere:SpinTask"}, "cannot import 'nowhere:SpinTask'"),
    ],
)
def test_invalid_python_task_raises_error_naming_class(options, message):
    with pytest.raises(sm.InputError, match=message):
        make_env(write_arm_model(), "python", **options)
