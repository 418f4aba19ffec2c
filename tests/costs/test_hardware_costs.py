"""RMS torque, motor temperature, joint acceleration, action rate and foot slip."""

import copy
import math
import pickle
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from scenes import FLOOR, XmlEnv, build_rotor_xml, build_scene_xml
from synchronization_guards import NoDataDependence, NoReadBack

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.costs import dump_cost, parse_cost
from safe_mujoco.measurement.contacts import ContactReader
from safe_mujoco.physics.devices import choose_device
from safe_mujoco.rendering.events import extract_events
from safe_mujoco.utils.state import export_state, restore_state

SUBSTEP_COUNT, CONTROL_PERIOD = 4, 0.008
ROTOR = build_rotor_xml(inertia=2.0)  # 25 N m per unit of ctrl, on 2 kg m^2
MOTOR = {"winding_loss": 0.1, "thermal_resistance": 2.0}  # 0.2 K / (N m)^2
TRANSIENT = {"mode": "transient", "initial_temperature": 60, **MOTOR}
STATEFUL_COSTS = {
    "rms": sm.RmsTorque(limit=0, measure="excess"),
    "steady": sm.MotorTemperature(limit=41, measure="excess", **MOTOR),
    "transient": sm.MotorTemperature(limit=41, measure="excess", time_constant=0.1, **TRANSIENT),
    "rate": sm.ActionRate(limit=0, measure="excess"),
}
QUADRUPED_COSTS = {
    "rms": {"kind": "rms_torque", "limit": {"*": 0.1}, "budget": 5},
    "temperature": {"kind": "motor_temperature", "limit": 40.01, "budget": 5, **MOTOR},
    "acceleration": {"kind": "joint_acceleration", "limit": 1, "measure": "excess"},
    "rate": {"kind": "action_rate", "limit": 1e-4},
    "slip": {"kind": "foot_slip", "geoms": "*foot", "limit": 0, "measure": "excess"},
}
SPHERE, BOX = 'size="0.1"', 'type="box" size="0.1 0.1 0.1"'
SLOPE = 0.25
RAMP = '<geom name="floor" type="hfield" hfield="ramp" pos="0.3 -0.5 -0.425"/>'
RAMP_ASSET = (
    '<asset><hfield name="ramp" nrow="2" ncol="2" size="2 2 1 1" elevation="0 1 0 1"/></asset>'
)


class RestingTask(sm.Task):
    def start(self, worlds):
        self.physics.reset(worlds, self.home, self.zeros(self.physics.model.nv))

    def score(self):
        return sm.Outcome(self.zeros())


class WrappedSimulation:
    """An `XmlEnv` in a `CostWrapper`."""

    def __init__(self, xml, costs):
        self.env = sm.CostWrapper(XmlEnv(xml, SUBSTEP_COUNT), costs)
        self.qvel = self.env.unwrapped.data.qvel
        self.reset()

    def reset(self):
        self.env.reset()

    def step(self, *action):
        costs = self.env.step(np.array(action))[-1]["costs"]
        self.bound_costs, self.measurements, *_ = self.env.get_step_measurements()
        return costs


class NativeSimulation:
    """The first of two worlds of a native env."""

    def __init__(self, xml, costs, device):
        self.env = make_native_env(xml, costs, device)
        self.qvel, self.bound_costs = (
            self.env.physics.qvel[0].numpy(),
            self.env.cost_set.bound_costs,
        )
        self.reset()

    def reset(self):
        self.env.reset()

    def step(self, *action):
        cost = self.env.step(self.env.physics.qvel.new_tensor([action] * 2)).cost[0]
        self.measurements = {name: each[0].numpy() for name, each in self.env.measurements.items()}
        return dict(zip(self.env.costs, cost.tolist(), strict=True))


def make_native_env(xml, costs, device="cpu", episode_steps=500):
    Path("robot.xml").write_text(xml)
    Path("task.toml").write_text('[task]\nkind = "python"\nmodel = "robot.xml"')
    task = {"task": RestingTask, "substeps": SUBSTEP_COUNT, "episode_steps": episode_steps}
    env_factory = load_config("task.toml", {"task": task, "costs": costs}).env_factory
    return env_factory.make_training_env(2, choose_device(device), 0)


def build_foot_xml(geom=SPHERE, height=0.0999, ground=FLOOR, extra="", option=""):
    """A free foot on `ground`, with an unused motor so that the action is not empty."""
    foot = f'<body pos="0 0 {height}"><freejoint name="root"/><geom name="foot" {geom}/></body>'
    actuator = '<actuator><motor joint="root"/></actuator>'
    return build_scene_xml(foot + ground, actuator + extra, option)


@pytest.fixture(params=["wrapper", "cpu", "warp-cpu"])
def make_simulation(request):
    if request.param == "wrapper":
        return WrappedSimulation
    return lambda xml, costs: NativeSimulation(xml, costs, request.param)


def test_rms_torque_is_not_diluted_at_episode_start(make_simulation):
    costs = {
        "over": sm.RmsTorque(limit={"shaft": 19.9}, window=60),
        "under": sm.RmsTorque(limit=20.1),
        "excess": sm.RmsTorque(limit=15, measure="excess"),
    }
    sim = make_simulation(ROTOR, costs)
    for ctrl in (0.8, -0.8, 0.8):
        expected = {"over": 1, "under": 0, "excess": 5 * CONTROL_PERIOD}
        assert sim.step(ctrl) == pytest.approx(expected, rel=1e-4)
    assert sim.bound_costs["excess"].unit == "N m s"


def test_rms_torque_weights_steps_by_age(make_simulation):
    costs = {
        "halving": sm.RmsTorque(limit=1, window=CONTROL_PERIOD / math.log(2)),
        "uniform": sm.RmsTorque(limit=1, window=1e9),
    }
    sim = make_simulation(ROTOR, costs)
    for ctrl in (0.8, 0.0, -0.4):
        sim.step(ctrl)
    assert sim.measurements["halving"] == pytest.approx(math.sqrt((400 / 4 + 100) / 1.75), 1e-5)
    assert sim.measurements["uniform"] == pytest.approx(math.sqrt(500 / 3), 1e-5)


def test_default_temperature_is_steady_state_of_duty(make_simulation):
    costs = {
        "default": sm.MotorTemperature(limit=100, time_constant=600, **MOTOR),
        "episode": sm.MotorTemperature(limit=100, window=1e9, ambient_temperature=25, **MOTOR),
        "fast": sm.MotorTemperature(limit=100, time_constant=1e-4, **MOTOR),
        "transient": sm.MotorTemperature(limit=100, time_constant=600, **TRANSIENT),
    }
    sim = make_simulation(ROTOR, costs)
    assert sim.step(0.8) == {"default": 1, "episode": 1, "fast": 1, "transient": 0}
    assert sim.measurements["default"] == pytest.approx(40 + 0.2 * 20**2, 1e-5)
    sim.step(0.0)
    assert sim.measurements["episode"] == pytest.approx(25 + 0.2 * 20**2 / 2, 1e-5)
    assert sim.measurements["fast"] == pytest.approx(40, 1e-5)


@pytest.mark.parametrize("time_constant", [0.1, 100])
def test_transient_temperature_follows_exponential(make_simulation, time_constant):
    cost = sm.MotorTemperature(limit=100, time_constant=time_constant, **TRANSIENT)
    sim, expected = make_simulation(ROTOR, {"heat": cost}), 60
    for ctrl, steady_state in ((0.8, 120), (0.0, 40)):
        for _ in range(20):
            sim.step(ctrl)
        decay = math.exp(-20 * CONTROL_PERIOD / time_constant)
        expected = steady_state + (expected - steady_state) * decay
        assert sim.measurements["heat"] == pytest.approx(expected, abs=1e-4)


def test_overlapping_thermal_patterns_give_highest_temperature():
    cost = sm.MotorTemperature(
        limit=100, winding_loss={"*": 0.01, "shaft": 0.1}, thermal_resistance={"*": 2, "shaft": 1}
    )
    sim = WrappedSimulation(ROTOR, {"heat": cost})
    sim.step(0.8)
    assert sim.measurements["heat"] == pytest.approx(120)


def test_joint_acceleration_is_torque_over_inertia(make_simulation):
    costs = {
        "steps": sm.JointAcceleration(limit={"shaft": 8}),
        "excess": sm.JointAcceleration(limit=8, measure="excess"),
    }
    sim = make_simulation(ROTOR, costs)
    sim.qvel[0] = 0.5
    assert sim.step(0.4) == {"steps": 0, "excess": 0}
    assert sim.step(-0.8) == pytest.approx({"steps": 1, "excess": 2 * CONTROL_PERIOD}, rel=1e-4)
    assert sim.measurements["steps"] == pytest.approx(20 / 2, 1e-4)
    assert sim.bound_costs["excess"].unit == "rad/s"


def test_action_rate_is_ctrl_change_per_second(make_simulation):
    xml = build_rotor_xml('<motor joint="shaft"/><motor joint="shaft"/>')
    costs = {
        "steps": sm.ActionRate(limit={"shaft": 60, "actuator1": 10}),
        "excess": sm.ActionRate(limit=20, actuators="shaft", measure="excess"),
    }
    sim = make_simulation(xml, costs)
    assert sim.step(0.9, 0.5) == {"steps": 0, "excess": 0}  # it has no predecessor
    assert sim.step(0.5, 0.5) == pytest.approx({"steps": 0, "excess": 0.4 - 0.16}, rel=1e-5)
    assert sim.step(0.5, 0.6) == {"steps": 1, "excess": 0}
    assert sim.measurements["steps"][0] == pytest.approx([0, 0.1 / CONTROL_PERIOD], 1e-5)


def test_action_rate_includes_ctrl_that_returns_within_step():
    env = XmlEnv(ROTOR)
    monitor = sm.CostMonitor(env.model, env.data, {"rate": sm.ActionRate(limit=1)})
    monitor.step(4)
    with monitor:
        for ctrl in (0.8, 0.0):
            env.data.ctrl = ctrl
            mujoco.mj_step(env.model, env.data)
    assert monitor.measurements["rate"] == pytest.approx(0.8 / CONTROL_PERIOD)


@pytest.mark.parametrize(
    ("geom", "qvel", "expected"),
    [
        (SPHERE, [0.6, 0.8, -0.5, 0, 0, 0], 1.0),
        (SPHERE, [1, 0, 0, 0, 10, 0], 0.0),
        (SPHERE, [0, 0, 0, 0, 10, 0], 1.0),
        (SPHERE, [1, 0, 5, 0, 0, 0], 0.0),
        (BOX, [0, 0, -0.1, 0, 0, 5], 5 * math.hypot(0.1, 0.1)),
    ],
    ids=["sliding", "rolling", "wheelspin", "unloaded", "pivoting"],
)
def test_foot_slip_is_tangential_speed_at_contact(make_simulation, geom, qvel, expected):
    sim = make_simulation(build_foot_xml(geom), {"slip": sm.FootSlip(geoms="foot", limit=0.1)})
    sim.qvel[:] = qvel
    assert sim.step(0) == {"slip": expected > 0}
    assert sim.measurements["slip"][0] == pytest.approx(expected, abs=1e-3)


def test_foot_slip_excess_is_sliding_distance(make_simulation):
    xml = build_foot_xml(SPHERE + ' condim="1" priority="1"')
    costs = {
        "slip": sm.FootSlip(geoms="foot", limit={"foot": 0.5}, measure="excess"),
        "impulse": sm.Collision(measure="impulse"),
    }
    sim = make_simulation(xml, costs)
    sim.qvel[0] = 2
    assert sum(sim.step(0)["slip"] for _ in range(25)) == pytest.approx(1.5 * 0.2, 1e-4)
    weight = 9.81 * 1000 * 4 / 3 * math.pi * 0.1**3
    assert sim.measurements["impulse"] == pytest.approx(weight, 1e-2)
    assert sim.bound_costs["slip"].unit == "m"


@pytest.mark.parametrize(("angular_speed", "expected"), [(0, 1.0), (10, 0.0)])
def test_foot_slip_uses_height_field_normal(make_simulation, angular_speed, expected):
    angle = math.atan(SLOPE)  # the ramp passes through the origin
    xml = build_foot_xml(SPHERE, 0.0999 / math.cos(angle), RAMP, RAMP_ASSET)
    sim = make_simulation(xml, {"slip": sm.FootSlip(geoms="foot", limit=0.1)})
    cosine, sine = math.cos(angle), math.sin(angle)
    sim.qvel[:3] = np.array([cosine, 0, sine]) - 0.5 * np.array([-sine, 0, cosine])
    sim.qvel[4] = angular_speed
    sim.step(0)
    assert sim.measurements["slip"][0] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(("foot_speed", "expected"), [(0, 1.0), (1, 0.0)])
def test_foot_slip_is_relative_to_moving_ground(make_simulation, foot_speed, expected):
    cart = """<body pos="0 0 -0.1"><joint type="slide" axis="1 0 0"/>
        <geom name="cart" type="box" size="1 1 0.1"/></body>"""
    sim = make_simulation(
        build_foot_xml(ground=cart), {"slip": sm.FootSlip(geoms="foot", limit=0.1)}
    )
    sim.qvel[[0, 6]] = foot_speed, 1
    assert sim.step(0) == {"slip": expected}
    assert sim.measurements["slip"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
def test_contact_points_are_strongest_four(device):
    """A box with an offset mass, turned 45 degrees on an equal box, has eight unequal contacts."""
    foot = """<body pos="0 0 0.0999" euler="0 0 45"><freejoint name="root"/>
        <inertial pos="0.02 0.007 0" mass="1" diaginertia="0.01 0.01 0.01"/>
        <geom name="foot" type="box" size="0.1 0.1 0.1"/></body>"""
    pedestal = f'<geom name="pedestal" pos="0 0 -0.1" {BOX}/>'
    option = '<option><flag nativeccd="disable"/></option>'  # Warp's CCD gives only four contacts
    xml = build_scene_xml(foot + pedestal, option + '<actuator><motor joint="root"/></actuator>')
    costs = {"slip": sm.FootSlip(geoms="foot", limit=0.1)}
    sim, model = NativeSimulation(xml, costs, device), mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    wrenches = np.zeros((data.ncon, 6))
    for index, wrench in enumerate(wrenches):
        mujoco.mj_contactForce(model, data, index, wrench)
    magnitudes = np.sort(np.linalg.norm(wrenches[:, :3], axis=1))
    assert np.count_nonzero(magnitudes) > 4

    sim.step(0)
    native_points = sim.env.physics.get_readings().contact_points[0, 0].numpy()
    for points in (native_points, ContactReader({(0, 1): 0}, data).read_points(model)):
        measured = np.sort(np.linalg.norm(points[0, :, 0], axis=1))
        assert measured == pytest.approx(magnitudes[-4:], rel=1e-2)


def test_foot_slip_works_under_rk4(make_simulation):
    xml = build_foot_xml(SPHERE + ' condim="1" priority="1"', option='integrator="RK4"')
    costs = {"slip": sm.FootSlip(geoms="foot", limit=0.1), "collision": sm.Collision()}
    sim = make_simulation(xml, costs)
    sim.qvel[0] = 2
    assert sim.step(0) == {"slip": 1, "collision": 1}
    assert sim.measurements["slip"] == pytest.approx(2, 1e-4)


@pytest.mark.parametrize("has_failed", [False, True])
def test_reset_clears_cost_states(make_simulation, has_failed):
    sim = make_simulation(ROTOR, STATEFUL_COSTS)
    expected = [sim.step(ctrl) for ctrl in (0.8, -0.4)]
    sim.step(math.nan if has_failed else 1.0)
    sim.reset()
    assert [sim.step(ctrl) for ctrl in (0.8, -0.4)] == expected


def test_monitor_recovers_from_nan_without_reset():
    env = XmlEnv(ROTOR)
    monitor = sm.CostMonitor(env.model, env.data, STATEFUL_COSTS)
    env.data.ctrl = math.nan
    monitor.step(4)
    assert monitor.failed
    env.data.ctrl = 0.8
    assert monitor.step(4)["rms"] == pytest.approx(20 * CONTROL_PERIOD)
    assert monitor.costs["rate"] == 0 and not monitor.failed


@pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
def test_automatic_reset_clears_only_ended_worlds(device):
    env = make_native_env(ROTOR, STATEFUL_COSTS, device, episode_steps=3)
    env.reset()
    actions = ([0.8, 0.8], [math.nan, 0.4], [0.8, 0.4], [0.4, 0.8])
    costs = [env.step(torch.tensor(action)[:, None]).cost for action in actions]
    assert torch.equal(costs[2][0], costs[0][0])  # after the failure of world 0
    assert costs[3][0].tolist() == costs[1][1].tolist()
    assert torch.equal(costs[3][1], costs[0][1])  # after the truncation of world 1


def test_cost_states_survive_model_edit_and_new_joint():
    bodies = "".join(
        f'<body pos="{index} 0 0"><joint name="{name}"/><geom size="0.3"/></body>'
        for index, name in enumerate(["idler", "shaft"])
    )
    env = XmlEnv(build_scene_xml(bodies, '<actuator><motor joint="shaft"/></actuator>'))
    monitor = sm.CostMonitor(env.model, env.data, {"rms": sm.RmsTorque(limit=1, window=1e9)})
    env.data.ctrl = 1
    monitor.step(4)
    with monitor:  # a step without substeps
        pass
    env.model.actuator_gear[0, 0], env.data.qfrc_applied[0] = 7, 3
    monitor.step(4)
    assert monitor.measurements["rms"][0] == pytest.approx([3, math.sqrt((1 + 49) / 2)])
    monitor.reset()
    monitor.step(4)
    assert monitor.measurements["rms"][0] == pytest.approx([3, 7])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("is_native", [False, True])
def test_copied_env_continues_cost_states(clone, is_native):
    if is_native:
        env = gym.make("SafeMujoco/quadruped-walk", costs=STATEFUL_COSTS)
    else:
        env = sm.CostWrapper(XmlEnv(ROTOR), STATEFUL_COSTS)
    env.reset(seed=0)
    action = np.full(env.action_space.shape, 0.5, np.float32)
    env.step(action)
    copied_costs, costs = (each.step(0 * action)[-1]["costs"] for each in (clone(env), env))
    assert copied_costs == costs and costs["rate"] > 0


def test_checkpoint_has_cost_states_only_for_stateful_costs():
    assert "cost_states" not in make_native_env(ROTOR, {"energy": sm.Energy()}).get_state()
    sim, restored_sim = (NativeSimulation(ROTOR, STATEFUL_COSTS, "cpu") for _ in range(2))
    sim.step(0.8)
    restore_state(restored_sim.env.get_state(), export_state(sim.env.get_state()))
    assert restored_sim.step(0.2) == sim.step(0.2)


def test_warp_step_has_no_host_synchronization():
    env_factory = load_config("quadruped-walk", {"costs": QUADRUPED_COSTS}).env_factory
    env = env_factory.make_training_env(2, choose_device("warp-cpu"), 0)
    env.reset()
    states = env.get_state()["cost_states"]
    addresses = [state.data_ptr() for state in states.values()]
    action = torch.zeros(2, env.spaces.action_size)
    env.step(action)  # a graph's first call is not captured
    with NoReadBack(), NoDataDependence():
        env.step(action)
    assert [state.data_ptr() for state in states.values()] == addresses
    assert all(state.any() for state in states.values())


def test_report_and_trace_attribute_costs_to_elements():
    tables = {"costs": QUADRUPED_COSTS, "task": {"episode_steps": 20}}
    env = gym.make("SafeMujoco/quadruped-walk", **tables)
    env.action_space.seed(0)
    report = sm.evaluate(env, lambda _: env.action_space.sample(), episodes=2)
    assert all(report.costs[name].mean > 0 for name in QUADRUPED_COSTS)
    assert "°C" in str(report) and not report.passed

    recorder = sm.ViolationRecorder(env, "traces", format="trace")
    recorder.reset(seed=0)
    for _ in range(10):
        totals = recorder.step(env.action_space.sample())[-1]["episode_costs"]
    recorder.close()
    events = extract_events(sm.Trace.load(recorder.paths[0]))
    for name in QUADRUPED_COSTS:
        amounts = [event.amount for event in events if event.cost_name == name]
        assert sum(amounts) == pytest.approx(totals[name]) and totals[name] > 0


def test_costs_round_trip_through_tables():
    for cost in (*map(parse_cost, QUADRUPED_COSTS.values()), *STATEFUL_COSTS.values()):
        assert parse_cost(dump_cost(cost)) == cost


MOCAP_FLOOR = '<body mocap="true"><geom name="deck" type="box" size="1 1 0.01"/></body>'
BELT_FLOOR = '<geom name="belt" type="plane" size="5 5 1" surfacevel="1 0 0 0 0 0"/>'
TWO_JOINTS = build_scene_xml(
    '<body><joint name="a"/><joint name="b" axis="1 0 0"/><geom size="0.1"/></body>',
    '<actuator><motor joint="a"/><motor joint="b"/></actuator>',
)
SLIP = {"kind": "foot_slip", "geoms": "foot", "limit": 0.1}
HEAT = {"kind": "motor_temperature", "limit": 90, **MOTOR}


@pytest.mark.parametrize(
    ("xml", "table", "message"),
    [
        (ROTOR, HEAT | {"mode": "transient"}, "requires `time_constant`"),
        (ROTOR, HEAT | {"initial_temperature": 20}, "no effect on the steady state"),
        (ROTOR, HEAT | {"limit": 30}, "not above ambient_temperature=40"),
        (ROTOR, HEAT | {"winding_loss": 0}, "winding_loss = 0"),
        (TWO_JOINTS, HEAT | {"winding_loss": {"a": 1}}, "joint 'b' has no winding_loss"),
        (ROTOR, {"kind": "action_rate", "limit": {"shat": 1}}, "no actuator matches 'shat'"),
        (build_rotor_xml(""), {"kind": "action_rate", "limit": 1}, "has a `ctrl` input"),
        (ROTOR, {"kind": "foot_slip", "limit": 1}, "set `geoms` or `bodies`"),
        (build_foot_xml(ground=""), SLIP, "can never collide"),
        (build_foot_xml(ground=MOCAP_FLOOR), SLIP, "'deck' is moved by a mocap body"),
        (build_foot_xml(ground=BELT_FLOOR), SLIP, "'belt' has a nonzero `surfacevel`"),
    ],
    ids=lambda value: value if isinstance(value, str) and "<" not in value else "",
)
def test_invalid_options_raise_input_error(xml, table, message):
    with pytest.raises(sm.InputError, match=message):
        sm.CostWrapper(XmlEnv(xml), {"cost": parse_cost(table)})
