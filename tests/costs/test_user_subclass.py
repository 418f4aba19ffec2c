"""User-defined subclasses of `Cost`: their values, validation and serialization."""

import importlib
import json
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from scenes import BOX, BatchedSimulation, MonitoredSimulation, build_rotor_xml

import safe_mujoco as sm
from safe_mujoco.costs import KINDS, BoundCost, Cost, dump_cost, parse_cost, resolve_cost_class

USER_MODULE_SOURCE = """
from safe_mujoco.costs import Cost

class Height(Cost):
    body: str
    offsets: tuple[float, float] = (0, 0)
    limit: float | None = None

    def compute_values(self, readings):
        return readings.xpos[..., readings.model.body(self.body).id, 2]
"""


class KineticEnergy(Cost):
    unit = "J"
    inertia: float
    limit: float | None = None

    def compute_values(self, readings):
        return 0.5 * self.inertia * readings.qvel[..., 0] ** 2


class ContactForce(Cost):
    unit: ClassVar[str] = "N"
    contacts: sm.Collision

    def compute_values(self, readings):
        return readings.contact_force


class LinearVelocity(Cost):
    limit: tuple[float, ...]
    unit: str = "m/s"

    def compute_values(self, readings):
        return readings.qvel[..., :3]


@pytest.fixture
def user_module(monkeypatch):
    Path("user_costs.py").write_text(USER_MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("user_costs")
    del sys.modules["user_costs"]


def test_subclass_cost_matches_analytic_values(simulate):
    costs = {
        "integral": KineticEnergy(inertia=2),
        "exceeded": KineticEnergy(inertia=2, limit=0.0099),
        "satisfied": KineticEnergy(inertia=2, limit=0.0101),
    }
    sim = simulate(build_rotor_xml(inertia=2), costs, 4)
    sim.ctrl[0] = 1  # 25 N m on 2 kg m^2 adds 0.025 rad/s in each substep of 0.002 s
    energies = np.array([0.025, 0.05, 0.075, 0.1]) ** 2
    expected = {"integral": energies.sum() * 0.002, "exceeded": 1, "satisfied": 0}
    assert sim.step() == pytest.approx(expected, rel=1e-5)
    assert sim.measurements["integral"][:, 0] == pytest.approx(energies, rel=1e-5)
    units = {name: (cost.measurement_unit, cost.unit) for name, cost in sim.bound_costs.items()}
    assert (units["integral"], units["exceeded"]) == (("J", "J s"), ("J", "steps"))


@pytest.mark.parametrize("options", [{}, {"bodies": "body1", "threshold": 1}])
def test_subclass_contacts_field_selects_contact_forces(simulate, options):
    sim = simulate(BOX, {"force": ContactForce(contacts=sm.Collision(**options))}, 4)
    step_costs = [sim.step() for _ in range(60)][-1]
    assert step_costs == pytest.approx({"force": 9.81 * 0.008}, rel=1e-3)
    assert sim.bound_costs["force"].unit == "N s"


@pytest.mark.parametrize(("y_limit", "expected"), [(1, 1), (3, 0)])
def test_subclass_limit_applies_per_element(y_limit, expected):
    cost = LinearVelocity(limit=(9, y_limit, 9), unit="m / s")
    sim = MonitoredSimulation(BOX, {"velocity": cost}, 1)
    sim.qvel[1] = 2
    assert sim.step() == {"velocity": expected}
    assert sim.bound_costs["velocity"].elements == ["value 0", "value 1", "value 2"]
    assert sim.bound_costs["velocity"].measurement_unit == "m / s"


def test_subclass_bind_override_applies_when_pooled():
    class ConstantViolation(sm.Collision):
        def bind_to_model(self, binding):
            limit = binding.to_array(np.array([-1.0]))
            return BoundCost(["all"], [[]], lambda readings: 0 * readings.qvel[..., :1], "", limit)

    sim = BatchedSimulation(BOX, {"cost": ConstantViolation()}, 1, pooled=True)
    sim.qpos[2] = 1
    assert sim.step() == {"cost": 1}


class EmptyCost(Cost):
    pass


class EnergyWithValues(sm.Energy):
    def compute_values(self, readings):
        return readings.qvel


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (EmptyCost(), r"EmptyCost overrides neither.*define `compute_values\(self, readings\)`"),
        (EnergyWithValues(), "base class never calls; subclass sm.Cost"),
        (LinearVelocity(limit=(1, 2)), r"each of the 3 elements; got limit=\(1.0, 2.0\)"),
    ],
)
def test_invalid_subclass_raises_input_error(cost, message):
    with pytest.raises(sm.InputError, match=message):
        MonitoredSimulation(BOX, {"cost": cost}, 1)


def test_dump_and_parse_round_trip_subclass(user_module):
    cost = user_module.Height(body="torso", offsets=(1, 2), limit=0.5, budget=3)
    table = json.loads(json.dumps(dump_cost(cost)))
    assert table["kind"] == "user_costs:Height"
    assert parse_cost(table) == cost


def test_dump_cost_rejects_field_named_kind():
    class CostWithKind(KineticEnergy):
        kind: str = "rotational"

    with pytest.raises(sm.InputError, match="declares the field `kind`"):
        dump_cost(CostWithKind(inertia=1))


def test_resolve_cost_class_returns_built_in_classes():
    assert {kind: resolve_cost_class(kind) for kind in KINDS} == KINDS
    assert dump_cost(sm.Energy())["kind"] == "energy"


@pytest.mark.usefixtures("user_module")
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("torque", "unknown kind 'torque'; closest: .*joint_torque"),
        ("user_costs:Missing", "cannot import 'user_costs:Missing'"),
        ("scenes:get_height", "not a subclass of sm.Cost"),
        ("scenes:XmlEnv", "not a subclass of sm.Cost"),
    ],
)
def test_resolve_cost_class_rejects_invalid_kind(kind, message):
    with pytest.raises(sm.InputError, match=message):
        resolve_cost_class(kind)
