import itertools

import mujoco
import numpy as np
import pytest
from scenes import BOX, FLOOR, MonitoredSimulation, build_free_body_xml, build_scene_xml

import safe_mujoco as sm
from safe_mujoco.costs.collision import can_collide


def test_collision_detects_contact_in_single_substep(simulate):
    # The ball moves 0.2 m per substep, and touches the post only in the second substep.
    post = '<geom name="post" size="0.05" pos="0.2 0 0.901"/>'
    xml = build_scene_xml(
        post + build_free_body_xml("ball", 1, 'size="0.05" condim="1"'), option='gravity="0 0 0"'
    )
    sim = simulate(
        xml.replace('<geom name="post"', '<geom condim="1" name="post"'), {"hit": sm.Collision()}, 4
    )
    sim.qvel[0] = 100

    assert sim.step() == {"hit": 1.0}
    forces = sim.measurements["hit"][:, 0]
    assert (forces > 0).tolist() == [False, True, False, False]
    assert forces[1] * 0.002 == pytest.approx(sim.qvel[2], rel=1e-3)  # F dt = m dv
    assert sim.step() == {"hit": 0.0}


def test_collision_force_equals_weight_at_rest(simulate):
    costs = {
        "low_threshold": sm.Collision(threshold=9.7),
        "high_threshold": sm.Collision(threshold=9.9),
    }
    sim = simulate(BOX, costs, 4)
    for _ in range(60):
        step_costs = sim.step()
    assert sim.measurements["low_threshold"] == pytest.approx(np.full((4, 1), 9.81), rel=1e-3)
    assert step_costs == {"low_threshold": 1.0, "high_threshold": 0.0}


def test_collision_ignores_contact_with_zero_force(simulate):
    xml = build_scene_xml(
        FLOOR + build_free_body_xml("ball", 0.15, 'size="0.1" gap="0.1"'), option='gravity="0 0 0"'
    )
    monitored = MonitoredSimulation(xml, {"hit": sm.Collision()}, 4)
    monitored.step()
    assert monitored.data.ncon == 1
    assert simulate(xml, {"hit": sm.Collision()}, 4).step() == {"hit": 0.0}


def test_collision_counts_force_within_margin():
    sim = MonitoredSimulation(
        build_scene_xml(FLOOR + build_free_body_xml("ball", 0.11, 'size="0.1" margin="0.02"')),
        {"hit": sm.Collision()},
        1,
    )
    assert sim.step() == {"hit": 1.0}
    assert sim.data.contact.dist[0] > 0


def test_collision_allow_excludes_only_listed_pair(simulate):
    xml = build_scene_xml(
        FLOOR + build_free_body_xml("foot", 0.099) + build_free_body_xml("shin", 2)
    )
    sim = simulate(xml, {"hit": sm.Collision(geoms="foot", allow=[("floor", "foot")])}, 4)
    assert sim.step() == {"hit": 0.0}
    sim.qpos[9] = 0.29
    assert sim.step() == {"hit": 1.0}
    assert sim.bound_costs["hit"].elements == ["foot on shin"]


def test_collision_counts_opposing_forces_separately(simulate):
    jaws = '<geom size="0.1" pos="-0.19 0 1"/><geom size="0.1" pos="0.19 0 1"/>'
    xml = build_scene_xml(jaws + build_free_body_xml("egg", 1), option='gravity="0 0 0"')
    sim = simulate(xml, {"hit": sm.Collision(geoms="egg", threshold=1)}, 4)
    assert sim.step() == {"hit": 1.0}
    assert sim.bound_costs["hit"].elements == ["egg on world/geom0", "egg on world/geom1"]


@pytest.mark.parametrize("timestep", [0.001, 0.004])
def test_collision_impulse_equals_momentum_change(simulate, timestep):
    xml = build_scene_xml(FLOOR + build_free_body_xml("ball", 0.3), option=f'timestep="{timestep}"')
    sim = simulate(xml, {"hit": sm.Collision(measure="impulse")}, 4)
    duration = 0.4
    impulse = sum(sim.step()["hit"] for _ in range(round(duration / 4 / timestep)))
    assert impulse == pytest.approx(sim.qvel[2] + 9.81 * duration, rel=1e-3)
    assert impulse > 3


def test_collision_selects_bodies_and_unnamed_geoms():
    xml = build_scene_xml(
        FLOOR
        + '<body name="crate"><freejoint/><geom size="0.1"/></body>'
        + build_free_body_xml("b", 1)
    )
    costs = {
        "a": sm.Collision(bodies="crate", against="world"),
        "b": sm.Collision(geoms="crate/*", against="floor"),
    }
    bound_costs = MonitoredSimulation(xml, costs, 1).bound_costs
    assert bound_costs["a"].elements == bound_costs["b"].elements == ["crate/geom1 on floor"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"geoms": "bx"}, "no geom matches 'bx'; closest: box"),
        ({"against": "flor"}, "no geom or body matches 'flor'; closest: floor"),
        ({"geoms": "box", "allow": [("box", "*")]}, "can never collide"),
        ({"geoms": []}, "at least 1 item"),
        ({"budget": -1}, "budget = -1: input should be greater than or equal to 0"),
        ({"budget": float("nan")}, "finite"),
        ({"geom": "box"}, "unknown option 'geom'; closest: geoms"),
    ],
)
def test_collision_invalid_options_raise_input_error(options, message):
    with pytest.raises(sm.InputError, match=message):
        MonitoredSimulation(BOX, {"hit": sm.Collision(**options)}, 1)


@pytest.mark.parametrize("seed", range(20))
def test_can_collide_matches_mujoco_contact_filters(seed):
    """All geoms overlap, so MuJoCo's contacts are exactly the pairs that pass its filters."""
    rng, spec = np.random.default_rng(seed), mujoco.MjSpec()
    bodies = [spec.worldbody]
    for index in range(7):
        bodies.append(
            bodies[rng.integers(len(bodies))].add_body(
                name=f"b{index}", pos=rng.normal(size=3) / 20
            )
        )
        if index == 0 or rng.random() < 0.7:
            bodies[-1].add_joint()
    for index, body in enumerate(bodies):
        contype, conaffinity = rng.integers(4, size=2).tolist()
        body.add_geom(name=f"g{index}", size=[1, 0, 0], contype=contype, conaffinity=conaffinity)
    spec.add_exclude(bodyname1="b2", bodyname2="b5")
    spec.add_pair(geomname1="g0", geomname2="g1")
    if seed % 2:
        spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)

    collision_mask = can_collide(model)
    predicted = {
        pair for pair in itertools.combinations(range(model.ngeom), 2) if collision_mask[pair]
    }
    assert predicted == {tuple(sorted(pair)) for pair in data.contact.geom.tolist()}
