import mujoco
import numpy as np
import pytest
from scenes import BOX, MonitoredSimulation, build_free_body_xml, build_rotor_xml, build_scene_xml

import safe_mujoco as sm

ZERO_GRAVITY = 'gravity="0 0 0"'
CRANE_XML = build_scene_xml(
    """<body name="boom"><joint name="slew" range="-90 90"/><geom size="0.1" pos="0.3 0 0"/>
      <body name="tip" pos="2 0 0"><geom size="0.1" pos="0 0.4 0"/></body></body>""",
    option=ZERO_GRAVITY,
)


def test_speed_measures_body_origin_along_selected_axes(simulate):
    costs = {
        "exceeded": sm.Speed(bodies="tip", limit=5.9),
        "satisfied": sm.Speed(bodies="tip", limit=6.1),
        "x_axis": sm.Speed(bodies="tip", limit=0.01, axes="x"),
        "excess": sm.Speed(limit=5, measure="excess"),
    }
    sim = simulate(CRANE_XML, costs, 1)
    sim.qvel[0] = 3  # rad/s, 2 m from the axis
    assert sim.step() == pytest.approx(
        {"exceeded": 1, "satisfied": 0, "x_axis": 0, "excess": 0.002}, rel=1e-4
    )
    assert sim.bound_costs["excess"].unit == "m"


def test_joint_velocity_and_range_detect_violations(simulate):
    costs = {
        "exceeded": sm.JointVelocity(limit=9.9),
        "satisfied": sm.JointVelocity(limit={"slew": 10.1}),
        "fraction": sm.JointRange(fraction=0.5),  # 45 degrees, or 0.785 rad
        "excess": sm.JointRange(ranges={"slew": (-0.7, 0)}, measure="excess"),
    }
    sim = simulate(CRANE_XML, costs, 4)
    sim.qpos[0], sim.qvel[0] = -0.65, -10  # 0.02 rad per substep
    expected = {"exceeded": 1, "satisfied": 0, "fraction": 0, "excess": (0.01 + 0.03) * 0.002}
    assert sim.step() == pytest.approx(expected, rel=1e-4)
    assert sim.step()["fraction"] == 1
    assert (sim.measurements["fraction"][:, 0] > 0).tolist() == [False, False, True, True]


def test_power_limit_applies_per_robot_or_per_joint(simulate):
    wheels = "".join(
        f'<body pos="{n} 0 0"><joint name="j{n}"/><geom size="0.4" mass="1e7"/></body>'
        for n in (0, 1)
    )
    xml = build_scene_xml(wheels, '<actuator><motor joint="j0"/><motor joint="j1"/></actuator>')
    sim = simulate(xml, {"all": sm.Power(limit=100), "each": sm.Power(limit=100, per="joint")}, 4)
    sim.ctrl[:], sim.qvel[:] = [30, -20], 3
    assert sim.step() == {"all": 1, "each": 0}
    assert sim.measurements["all"] == pytest.approx(np.full((4, 1), 150), rel=1e-4)


def test_keep_out_detects_overlap_in_single_substep(simulate):
    wall = sm.KeepOut(low=(0.39, -1, 0), high=(0.41, 1, 2))
    sim = simulate(
        build_scene_xml(build_free_body_xml("ball", 1, 'size="0.05"'), option=ZERO_GRAVITY),
        {"wall": wall},
        4,
    )
    sim.qvel[0] = 100  # 0.2 m per substep
    assert sim.step() == {"wall": 1}
    assert sim.measurements["wall"][:, 0] == pytest.approx([-0.34, -0.14, 0.06, -0.14], abs=1e-6)
    assert sim.step() == {"wall": 0}


@pytest.mark.parametrize("shape", ["sphere", "capsule", "box", "cylinder", "ellipsoid"])
def test_keep_out_depth_bounds_mujoco_penetration_depth(shape):
    """The depth is exact for spheres, capsules and boxes, and an upper bound for other geoms."""
    geom = f'type="{shape}" size="0.1 0.3 0.2" pos="0.1 0 0.2" euler="20 40 10"'
    xml = build_scene_xml(
        '<geom type="plane" size="1 1 1" contype="0" conaffinity="0"/>'
        + build_free_body_xml("g", 0, geom)
    )
    sim = MonitoredSimulation(xml, {"below": sm.KeepOut(low=(-9, -9, -9), high=(9, 9, 0))}, 1)
    rng = np.random.default_rng(0)
    for _ in range(20):
        quat = rng.normal(size=4)
        sim.qpos[2:] = rng.uniform(-0.2, 0.6), *quat / np.linalg.norm(quat)
        sim.step()
        depth = -mujoco.mj_geomDistance(sim.model, sim.data, 0, 1, 5, None)
        overestimate = sim.measurements["below"][0, 0] - depth
        assert -1e-9 < overestimate < (0.2 if shape in ("cylinder", "ellipsoid") else 1e-9)


def test_custom_function_runs_on_all_back_ends(simulate):
    def get_height(readings):
        return readings.xpos[..., readings.model.geom("box").bodyid[0], 2]

    costs = {
        "high": sm.Custom(function=get_height, limit=0.09, unit="m"),
        "spin": sm.Custom(function=lambda readings: readings.qvel[..., 3:] ** 2),
        "load": sm.Custom(
            function=lambda readings: readings.contact_force / 9.81, contacts=sm.Collision()
        ),
    }
    sim = simulate(BOX, costs, 4)
    for _ in range(60):
        step_costs = sim.step()
    assert step_costs == pytest.approx({"high": 1, "spin": 0, "load": 0.008}, abs=1e-5)
    assert len(sim.bound_costs["spin"].elements) == 3


def test_custom_nan_value_counts_as_violation():
    sim = MonitoredSimulation(
        build_rotor_xml(),
        {"nan": sm.Custom(function=lambda readings: readings.qvel * np.nan, limit=1)},
        1,
    )
    assert sim.step() == {"nan": 1}


@pytest.mark.parametrize(
    ("make_cost", "message"),
    [
        (lambda: sm.Custom(function=lambda readings: readings.qpos[0]), "keep the leading axes"),
        (lambda: sm.Custom(function="no_such_module:f"), "cannot import 'no_such_module:f'"),
        (lambda: sm.Speed(limit=1, bodies="world"), "have no velocity"),
        (lambda: sm.JointVelocity(limit=1), "no joint that is not free"),
        (lambda: sm.JointRange(fraction=0.9), "hinge or slide with a range"),
        (lambda: sm.KeepOut(low=(0, 0, 1), high=(1, 1, 0)), "must be below"),
        (lambda: sm.KeepOut(low=(0, 0, 0), high=(1, 1, 1), geoms="floor"), "can move"),
        (lambda: sm.Reported(), "reports no values"),
    ],
)
def test_invalid_motion_or_custom_cost_raises_input_error(make_cost, message):
    with pytest.raises(sm.InputError, match=message):
        MonitoredSimulation(BOX, {"cost": make_cost()}, 1)
