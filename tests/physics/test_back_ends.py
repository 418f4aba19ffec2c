import mujoco
import numpy as np
import pytest
import torch
from scenes import (
    BOX,
    FLOOR,
    BatchedSimulation,
    MonitoredSimulation,
    build_free_body_xml,
    build_rotor_xml,
    build_scene_xml,
)

import safe_mujoco as sm
from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.physics.devices import choose_device

parametrize_device = pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
IMPULSE_COSTS = {"hit": sm.Collision(measure="impulse")}
FIVE_BOXES = FLOOR + "".join(
    build_free_body_xml(f"box{index}", 0.099, 'type="box" size="0.1 0.1 0.1"', x=index)
    for index in range(5)
)


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-9), ("warp-cpu", 1e-2)])
def test_back_ends_match_monitor_under_random_controls(device, tolerance):
    """The tolerances are those of docs/costs.md: relative, with a floor of 1 N, 1 N m or 1 W."""
    xml = (list_built_in_tasks()["quadruped-walk"].parent / "../assets/quadruped.xml").read_text()
    costs = {
        "collision": sm.Collision(against="floor", allow=[("*foot", "floor")]),
        "impulse": sm.Collision(geoms=["*foot", "*knee", "trunk"], measure="impulse"),
        "torque": sm.JointTorque(limit=30),
        "energy": sm.Energy(),
    }
    reference, batched = (
        MonitoredSimulation(xml, costs, 4),
        BatchedSimulation(xml, costs, 4, device),
    )
    rng, home = np.random.default_rng(0), reference.model.key("home")
    reference.qpos[:] = home.qpos
    reference_costs = []
    for _ in range(60):
        reference.ctrl[:] = home.ctrl + rng.uniform(-0.8, 0.6, 12)
        for name in ("qpos", "qvel", "ctrl"):
            getattr(batched, name)[:] = getattr(reference, name)
        reference_costs.append(reference.step())
        assert batched.step() == pytest.approx(
            reference_costs[-1], rel=tolerance, abs=tolerance / 100
        )
        for name, expected in reference.measurements.items():
            assert batched.measurements[name] == pytest.approx(
                expected, rel=tolerance, abs=tolerance
            )
    for name in ("collision", "torque"):
        assert {step_costs[name] for step_costs in reference_costs} == {0.0, 1.0}


@parametrize_device
def test_reset_preserves_costs_of_unselected_worlds(device):
    reference, sim = (BatchedSimulation(BOX, IMPULSE_COSTS, 4, device) for _ in range(2))
    for step_index in range(10):
        if step_index == 5:
            sim.reset([False, True])
        assert sim.step() == reference.step()
    assert reference.step()["hit"] > 0


@parametrize_device
@pytest.mark.parametrize("field", ["qpos", "qvel", "ctrl"])
def test_nan_fails_only_affected_world_until_reset(device, field):
    sim, reference = (
        BatchedSimulation(build_rotor_xml(), {"energy": sm.Energy()}, 4, device) for _ in range(2)
    )
    for _ in range(2):  # a repeated failure must be detected too
        getattr(sim, field)[0] = np.nan
        sim.step()
        assert sim.physics.find_failed_worlds().tolist() == [True, False]
        sim.reset([True, False])
        assert not sim.physics.find_failed_worlds().any()
    sim.ctrl[0] = reference.ctrl[0] = 1
    assert sim.step() == reference.step()


def test_cpu_contact_overflow_raises_simulation_error():
    sim = BatchedSimulation(build_scene_xml(FIVE_BOXES, '<size memory="20K"/>'), IMPULSE_COSTS, 1)
    with pytest.raises(sm.SimulationError, match="size memory"):
        sim.step()
        sim.physics.handle_overflow()


def test_warp_contact_overflow_fails_worlds_and_grows_buffers(monkeypatch):
    monkeypatch.setattr("safe_mujoco.physics.warp.estimate_buffer_sizes", lambda model: (4, 16))
    sim = BatchedSimulation(build_scene_xml(FIVE_BOXES), IMPULSE_COSTS, 1, "warp-cpu")
    failures = []
    for _ in range(8):
        sim.reset([True, True])
        cost = sim.step()
        failures.append(bool(sim.physics.find_failed_worlds().all()))
        sim.physics.handle_overflow()
    assert failures[0] and not failures[-1]
    assert cost == pytest.approx(
        MonitoredSimulation(build_scene_xml(FIVE_BOXES), IMPULSE_COSTS, 1).step(), rel=1e-3
    )


def test_warp_unsupported_model_error_suggests_cpu():
    with pytest.raises(sm.InputError, match=r"PGS.*--device cpu"):
        BatchedSimulation(
            build_scene_xml(FIVE_BOXES, option='solver="PGS"'), IMPULSE_COSTS, 1, "warp-cpu"
        )


def test_cpu_step_matches_mj_step_exactly():
    sim = BatchedSimulation(BOX, IMPULSE_COSTS, 4)
    model = mujoco.MjModel.from_xml_string(BOX)
    data = mujoco.MjData(model)
    sim.qvel[:] = data.qvel[:] = [1, 0, 1, 2, 3, 4]
    for _ in range(50):
        sim.step()
    mujoco.mj_step(model, data, 200)
    assert sim.qpos.tolist() == data.qpos.tolist()


def test_choose_device_rejects_unavailable_or_unknown_device():
    with pytest.raises(sm.InputError, match="is absent"):
        choose_device(f"cuda:{torch.cuda.device_count()}")
    with pytest.raises(sm.InputError, match="unknown device 'cdua'; closest: cuda"):
        choose_device("cdua")
