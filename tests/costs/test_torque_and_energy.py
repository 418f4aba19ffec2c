import numpy as np
import pytest
from scenes import BOX, MonitoredSimulation, build_rotor_xml, build_scene_xml

import safe_mujoco as sm

ARM = build_scene_xml(
    """<body><joint name="shoulder" axis="0 1 0"/><geom size="0.05" pos="0.5 0 0" mass="2"/></body>
    <body pos="0 2 0"><joint name="idler"/><geom size="0.05"/></body>""",
    '<actuator><motor joint="shoulder"/></actuator>',
)


def test_torque_and_energy_match_analytic_values(simulate):
    costs = {
        "under": sm.JointTorque(limit=50.1),
        "over": sm.JointTorque(limit=49.9),
        "excess": sm.JointTorque(limit=40, measure="excess"),
        "energy": sm.Energy(),
    }
    sim = simulate(build_rotor_xml(inertia=1e6), costs, 4)
    sim.ctrl[0], sim.qvel[0] = 2, 3
    expected = {"under": 0, "over": 1, "excess": 10 * 0.008, "energy": 150 * 0.008}
    assert sim.step() == pytest.approx(expected, rel=1e-5)
    assert sim.measurements["over"] == pytest.approx(np.full((4, 1), 50))
    assert sim.measurements["energy"] == pytest.approx(np.full((4, 1), 150), rel=1e-5)


def test_energy_equals_kinetic_energy_gain(simulate):
    sim = simulate(build_rotor_xml(inertia=2), {"energy": sm.Energy()}, 4)
    sim.ctrl[0] = -1
    energy = sum(sim.step()["energy"] for _ in range(20))
    assert sim.qvel[0] == pytest.approx(-25 / 2 * 0.16, rel=1e-5)
    assert energy == pytest.approx(0.5 * 2 * sim.qvel[0] ** 2, rel=1e-5)


def test_energy_of_static_load_equals_winding_loss(simulate):
    sim = simulate(ARM, {"work": sm.Energy(), "heat": sm.Energy(winding_loss=0.1)}, 4)
    sim.ctrl[0] = -2 * 9.81 * 0.5
    assert sim.step() == pytest.approx({"work": 0, "heat": 0.1 * 9.81**2 * 0.008}, abs=1e-6)


@pytest.mark.parametrize("braking", [1, 0.25, 0, -0.5])
def test_energy_scales_negative_work_by_braking(braking):
    sim = MonitoredSimulation(build_rotor_xml(), {"energy": sm.Energy(braking=braking)}, 4)
    sim.ctrl[0], sim.qvel[0] = -1, 3
    assert sim.step()["energy"] == pytest.approx(braking * 0.5 * (3**2 - 2.8**2))


def test_joint_torque_applies_actuator_force_range():
    sim = MonitoredSimulation(
        build_rotor_xml(joint='actuatorfrcrange="-30 30"'), {"torque": sm.JointTorque(limit=31)}, 1
    )
    sim.ctrl[0] = 2
    assert sim.step() == {"torque": 0.0}
    assert sim.measurements["torque"][0, 0] == 30


def test_ball_joint_torque_is_vector_norm(simulate):
    motors = '<motor joint="shaft" gear="3 0 0"/><motor joint="shaft" gear="0 4 0"/>'
    costs = {"torque": sm.JointTorque(limit=4.5), "energy": sm.Energy()}
    sim = simulate(build_rotor_xml(motors, joint='type="ball"'), costs, 4)
    sim.ctrl[:] = 1
    assert sim.step() == pytest.approx({"torque": 1, "energy": 0.5 * (5 * 0.008) ** 2}, rel=1e-4)
    assert sim.measurements["torque"] == pytest.approx(np.full((4, 1), 5))


@pytest.mark.parametrize(
    ("actuator", "joint", "peak_torque"),
    [
        ('<motor joint="shaft" gear="-25" ctrlrange="-2 2"/>', "", 50),
        ('<position joint="shaft" gear="2" forcerange="-8 10"/>', "", 16),
        ('<position joint="shaft"/>', 'actuatorfrcrange="-7 7"', 7),
        ('<motor joint="shaft" ctrlrange="0 3"/>' * 2, "", 6),
    ],
)
def test_torque_fraction_scales_model_peak_torque(actuator, joint, peak_torque):
    sim = MonitoredSimulation(
        build_rotor_xml(actuator, joint=joint), {"torque": sm.JointTorque(fraction=0.5)}, 1
    )
    assert sim.bound_costs["torque"].limit.tolist() == [peak_torque / 2]


def test_limit_patterns_select_joints_and_use_minimum():
    links = "".join(
        f'<body><joint name="{name}"/><geom size="1"/></body>' for name in ("a1", "a2", "b")
    )
    motors = "".join(f'<motor joint="{name}"/>' for name in ("a1", "a2", "b"))
    xml = build_scene_xml(links, f"<actuator>{motors}</actuator>")
    bound_cost = MonitoredSimulation(
        xml, {"torque": sm.JointTorque(limit={"a2": 3, "a*": 5})}, 1
    ).bound_costs["torque"]
    assert (bound_cost.elements, bound_cost.limit.tolist()) == (["a1", "a2"], [5, 3])
    with pytest.raises(sm.InputError, match="joint 'b' has no limit"):
        MonitoredSimulation(xml, {"torque": sm.JointTorque(limit={"a*": 5}, joints="*")}, 1)


@pytest.mark.parametrize(
    "transmission_xml",
    [
        '<tendon><fixed name="t"><joint joint="j" coef="2"/></fixed></tendon>'
        '<actuator><motor tendon="t"/></actuator>',
        '<actuator><motor site="s" gear="0 0 0 0 0 2"/></actuator>',
    ],
)
def test_joint_torque_measures_tendon_and_site_transmissions(transmission_xml):
    xml = build_scene_xml(
        '<body><joint name="j"/><geom size="0.5"/><site name="s"/></body>', transmission_xml
    )
    sim = MonitoredSimulation(xml, {"torque": sm.JointTorque(limit=1.5)}, 1)
    sim.ctrl[0] = 1
    assert sim.step() == {"torque": 1.0}


MOCAP_ARM = build_scene_xml(
    """<body name="target" mocap="true"/>
    <body name="hand"><joint name="wrist"/><geom size="0.1"/>
      <body><joint name="finger"/><geom size="0.1"/></body></body>""",
    '<equality><weld body1="target" body2="hand"/></equality>'
    '<actuator><motor joint="finger"/></actuator>',
)


@pytest.mark.parametrize(
    ("xml", "cost", "message"),
    [
        (ARM, sm.JointTorque(limit=1, joints="sholder"), "matches 'sholder'; closest: shoulder"),
        (
            ARM,
            sm.Energy(joints="idler"),
            "'idler' matches no joint with a motor; valid joints: shoulder",
        ),
        (ARM, sm.JointTorque(fraction=0.5), "no torque range for joint 'shoulder'"),
        (BOX, sm.Energy(), "with a motor; valid joints: none"),
        (MOCAP_ARM, sm.JointTorque(limit=1), "'wrist' is moved by a mocap body.*: finger"),
        (MOCAP_ARM, sm.Energy(), "'wrist' is moved by a mocap body"),
    ],
)
def test_invalid_torque_or_energy_cost_raises_input_error(xml, cost, message):
    with pytest.raises(sm.InputError, match=message):
        MonitoredSimulation(xml, {"cost": cost}, 1)


@pytest.mark.parametrize("options", [{}, {"limit": 1, "fraction": 0.5}])
def test_joint_torque_requires_exactly_one_of_limit_and_fraction(options):
    with pytest.raises(sm.InputError, match="set exactly one of `limit`"):
        sm.JointTorque(**options)
