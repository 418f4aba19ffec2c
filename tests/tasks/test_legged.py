"""The feet, gait, success criterion, terrain and motors of legged tasks."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device
from safe_mujoco.tasks.locomotion.feet import Feet
from safe_mujoco.tasks.locomotion.terrain import CELL_SIZE, Terrain

for_each_back_end = pytest.mark.parametrize("device", ["cpu", "warp-cpu"])


def make_env(device="cpu", world_count=4, **options):
    factory = load_config("quadruped-walk", {"task": options}).env_factory
    env = factory.make_training_env(world_count, choose_device(device), 0)
    env.reset()
    return env


def build_walker(hip_positions):
    legs = "".join(
        f"""<body pos="{x} {y} 0"><joint axis="0 1 0"/>
              <geom type="capsule" size=".02" fromto="0 0 0 0 0 -.46"/>
              <body pos="0 0 -.47"><joint axis="0 1 0"/>
                <geom name="foot{index}" type="box" size=".05 .03 .03"/></body></body>"""
        for index, (x, y) in enumerate(hip_positions)
    )
    arm = '<body pos="0 .4 0"><joint/><geom type="capsule" size=".02 .1"/></body>'
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><body pos="0 0 2"><freejoint/><geom size=".1"/>{legs}{arm}</body>'
        "</worldbody></mujoco>"
    )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [([0], [0, 0.5]), ([0.3, -0.3], [0, 0.5, 0.5, 0]), ([0.3, 0, -0.3], [0, 0.5, 0.5, 0, 0, 0.5])],
)
def test_feet_and_alternating_phases_of_biped_quadruped_and_hexapod(rows, expected):
    model = build_walker([(x, y) for x in rows for y in (0.2, -0.2)])
    feet = Feet(model, model.qpos0, None)
    assert feet.names == [f"foot{index}" for index in range(len(expected))]
    assert feet.compute_alternating_phases().tolist() == expected
    assert (feet.trunk_height, *feet.center_heights) == pytest.approx(
        [0.5] + [0.03] * len(expected)
    )


@for_each_back_end
def test_quadruped_stands_on_all_feet_at_zero_action(device):
    env = make_env(device, zero_probability=1, episode_steps=200)
    steps = [env.step(torch.zeros(4, 12)).cost.clone() for _ in range(150)]
    assert torch.stack(steps)[..., :2].sum() == 0  # no collision and no torque violation
    assert env.task.compute_foot_heights().abs().max() < 0.005
    assert env.physics.qpos[:, 2].min() > 0.9 * env.task.home[2]
    assert env.task.compute_up_vector()[:, 2].min() > np.cos(0.05)
    assert env.task.score().reward["gait"].min() > 0.9


@pytest.mark.parametrize(
    "floor",
    [
        'type="plane" size="0 0 1" pos="0 0 -0.5"',
        'type="plane" size="0 0 1" pos="0 0 0.1"',
        'type="box" size="9 9 1" pos="0 0 -1.2"',
    ],
)
def test_observations_are_independent_of_floor_height_and_props(floor):
    factory = load_config("quadruped-walk").env_factory
    xml = (factory.directory / factory.task.model).read_text()
    xml = xml[: xml.index("<keyframe>")] + "</mujoco>"
    Path("level.xml").write_text(xml)
    prop = '<body pos="3 3 3"><freejoint/><geom size=".1"/></body></worldbody>'
    xml = xml.replace('type="plane" size="0 0 0.5"', floor).replace("</worldbody>", prop)
    Path("moved.xml").write_text(xml)
    results, pose = [], {"*_hip": 0.85, "*_knee": -1.5}
    for name in ("level.xml", "moved.xml"):
        env = make_env(model=str(Path(name).resolve()), pose=pose, zero_probability=1)
        env.task.home[2] += 0.01  # so that rounding does not decide the first contact
        env.physics.reset(env._all_worlds, env.task.home, env.task.zeros(env.physics.model.nv))
        step = [env.step(torch.zeros(4, 12)) for _ in range(5)][-1]
        results.append(torch.cat([step.observations["critic"], step.reward[:, None]], 1).numpy())
    assert results[1] == pytest.approx(results[0], abs=1e-3)


def test_gait_term_is_1_for_reference_foot_heights_and_0_without_steps():
    env = make_env(
        world_count=100,
        zero_probability=0,
        command_acceleration=999,
        gait_frequency=2,
        swing_height=0.1,
    )
    times = torch.arange(100) / 200
    env.physics.state["time"].copy_(times)
    positions = env.physics.derived["geom_xpos"]
    for height, expected in ((0.1, 1), (0, 0)):
        for name in ("front_left", "rear_right", "front_right", "rear_left"):
            sign = 1 if name in ("front_left", "rear_right") else -1
            lift = height * (sign * torch.sin(4 * torch.pi * times)).clamp(min=0)
            positions[:, env.physics.model.geom(f"{name}_foot").id, 2] = 0.022 + lift
        assert env.task.score().reward["gait"].mean().item() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([1, 1, 1], True),
        ([0.85, 1.15, 0.85], True),
        ([1, 1, 0.08], False),
        ([1, 0, 1], False),
        ([0.75, 1, 1], False),
    ],
)
def test_success_needs_each_command_component(gains, expected):
    env = make_env(world_count=2, command_steps=50)
    task, qvel = env.task, env.physics.qvel
    for index in range(100):
        command = torch.tensor([0.6, 0.2, 0.5]) * (1 if index < 50 else -1)
        task.command[:] = command
        oscillation = 0.1 * np.sin(2 * np.pi * index / 5)
        qvel[:, [0, 1, 5]] = (torch.tensor(gains) * command + oscillation).double()
        outcome = task.score()
        task.move_on()
    assert outcome.metrics["success"].tolist() == [expected] * 2


def test_command_ramps_to_its_sample():
    env = make_env(forward=(0.5, 0.5), zero_probability=0, command_acceleration=2)
    commands = [env.step(torch.zeros(4, 12)).observations["actor"][0, 0].item() for _ in range(15)]
    assert commands == pytest.approx(np.minimum(0.04 * np.arange(2, 17), 0.5))


def test_zero_probability_keeps_commands_within_ranges():
    env = make_env(world_count=2000, forward=(0.5, 1), zero_probability=0.3)
    forward, sideways, _ = env.task.sample_commands().T
    assert forward.min() == 0.5 and (sideways == 0).float().mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("option", ["roughness", "slope", "step_height"])
def test_terrain_heights_match_rays_and_respect_option(option):
    task = {"terrain": {option: 0.1}, "episode_steps": 50}
    model = load_config("quadruped-walk", {"task": task}).env_factory.build_model()
    data, floor_id = mujoco.MjData(model), model.geom("floor").id
    mujoco.mj_kinematics(model, data)
    coordinates = np.arange(-60, 60) * CELL_SIZE + 1e-6
    points = np.stack(np.meshgrid(coordinates, coordinates[::7] + 2e-6), axis=-1)
    down = np.array([0, 0, -1.0])
    expected = np.array(
        [[5 - mujoco.mj_rayHfield(model, data, floor_id, [*p, 5], down) for p in r] for r in points]
    )
    heights = Terrain(model, torch.zeros(1).double()).get_heights(torch.tensor(points))
    assert heights.numpy() == pytest.approx(expected, abs=1e-5)
    rises = abs(np.diff(expected)).max()
    size = {"roughness": np.ptp(expected), "slope": np.arctan(rises / CELL_SIZE)}.get(option, rises)
    assert 0.08 < size < 0.1001


@for_each_back_end
def test_robot_starts_above_terrain_and_rests_on_it(device):
    terrain = {"roughness": 0.04, "slope": 0.15, "step_height": 0.04}
    env = make_env(device, world_count=12, terrain=terrain, episode_steps=100)
    assert env.physics.qpos[:, 2].std() > 0.03 and env.task.compute_foot_heights().min() > -0.03
    assert not any(env.step(torch.zeros(12, 12)).failed.any() for _ in range(40))
    assert env.task.compute_foot_heights().abs().median() < 0.005


@for_each_back_end
def test_torque_follows_speed_envelope_in_every_substep(device):
    options = {"no_load_speed": 12, "corner_speed": 4, "peak_torque": 20, "action_scale": 3}
    env = make_env(device, **options, fall_tilt=3.14, fall_height=0, stiffness=100)
    velocities, torques = [], []
    for index in range(30):
        initial_qvel = env.physics.qvel.clone()
        env.step(torch.full((4, 12), (-1.0) ** (index // 5)))
        readings = env.physics.get_readings()
        velocities.append(torch.cat([initial_qvel[:, None], readings.qvel], dim=1)[..., 6:])
        torques.append(readings.torque[..., 6:].clone())
    velocity, torque = torch.stack(velocities), torch.stack(torques)
    # The integrator uses the velocity at the start or at the end of a substep.
    speeds = torch.minimum(*(v * torque.sign() for v in (velocity[:, :, :-1], velocity[:, :, 1:])))
    envelope = 20 * (12 - speeds.clamp(min=4)) / (12 - 4)
    is_driving = speeds > 4
    assert (torque.abs() - envelope)[is_driving & (speeds < 12)].max() < 0.01
    assert is_driving.float().mean() > 0.1 and torque.abs().max() > 19.9


def test_speed_envelope_keeps_servo_gains_below_saturation():
    envs = [make_env(**options) for options in ({}, {"no_load_speed": 30, "corner_speed": 15})]
    for env in envs:
        for _ in range(10):
            env.step(torch.full((4, 12), 0.1))
    assert envs[1].physics.qpos.numpy() == pytest.approx(envs[0].physics.qpos.numpy(), abs=1e-5)


def test_export_describes_servos(short_task):
    text = short_task.read_text().replace("robot.xml", str(short_task.with_name("robot.xml")))
    options = 'no_load_speed = 30\nstiffness = {"*_knee" = 50}\ndamping = {"*_knee" = 1.5}'
    Path("task.toml").write_text(text.replace("[task]", f"[task]\n{options}"))
    run = sm.train("task.toml")
    interface = run.config.env_factory.describe_interface(run.policy.spaces)
    model = ReferenceEvaluator(str(run.export("policy.onnx")))
    observation = np.ones((1, run.policy.spaces.observation_size), np.float32)
    action, ctrl, _ = model.run(None, {"observation": observation, "history": observation})
    expected = np.append(np.tile([0, 0.85, -1.5], 4) + 0.6 * action[0], np.zeros(12))
    assert ctrl[0] == pytest.approx(expected, abs=1e-5)
    hip, knee = json.loads(json.dumps(interface))["servos"][1:3]
    common = {"control_per_radian": 1, "ctrl_index": 1, "peak_torque": 24}
    model = load_config("quadruped-walk").env_factory.build_model()
    stiffness, damping = -model.actuator("front_left_hip").biasprm[1:3]
    assert hip.pop("joint") == "front_left_hip"
    assert hip == pytest.approx({"stiffness": stiffness, "damping": damping, **common}, rel=1e-5)
    assert [knee[key] for key in ("stiffness", "damping", "peak_torque")] == pytest.approx(
        [50, 1.5, 33]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terrain": {}}, "at least one of roughness"),
        ({"terrain": {"slop": 0.1}}, "unknown option 'slop'; closest: slope"),
        ({"terrain": {"slope": 0.1}, "episode_steps": 9999}, "lower episode_steps"),
        ({"corner_speed": 6}, "no effect without no_load_speed"),
        ({"gait_frequency": 50}, "fewer than 2 control steps"),
        ({"feet": "floor"}, "not a colliding geom of the robot"),
        ({"gait_phases": {"head": 0.5}}, "no foot matches 'head'"),
        ({"no_load_speed": 5, "corner_speed": 6}, "must exceed its corner_speed"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(sm.InputError, match=message):
        make_env(**options)
