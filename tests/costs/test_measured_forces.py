"""Forces that `MjData` does not expose, and models that change after wrapping."""

import copy
import re
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from scenes import (
    BOX,
    FLOOR,
    BatchedSimulation,
    MonitoredSimulation,
    XmlEnv,
    build_free_body_xml,
    build_rotor_xml,
    build_scene_xml,
)

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device

HAND_WITH_TOOL = build_scene_xml(
    FLOOR
    + """<body name="hand" pos="0 0 0.399"><freejoint/><geom name="palm" size="0.02"/>
    <body name="tool" pos="0 0 -0.3"><geom name="tip" type="box" size="0.3 0.3 0.1"/></body>
    </body>"""
)
FOUR_FEET = "".join(
    f'<geom size="0.05" pos="{x} {y} 0" mass="2.5"/>' for x in (-0.2, 0.2) for y in (-0.2, 0.2)
)
CLOTH = """<flexcomp name="cloth" type="grid" count="3 3 1" spacing=".3 .3 .3" pos="0 0 .5" dim="2"
    radius=".02" mass="1"><pin id="0 2 6 8"/><edge equality="true"/></flexcomp>"""


def run_steps(sim, step_count):
    """Run `step_count` control steps, and return the costs of the last."""
    return [sim.step() for _ in range(step_count)][-1]


def test_gravity_compensation_counts_once(simulate):
    for attribute in ("", 'actuatorgravcomp="true"'):
        link = f"""<body gravcomp="1"><joint name="j" axis="0 1 0" {attribute}/>
            <geom size="0.05" pos="0.5 0 0" mass="4"/></body>"""
        xml = build_scene_xml(link, '<actuator><motor joint="j"/></actuator>')
        sim = simulate(xml, {"torque": sm.JointTorque(limit=10)}, 2)
        assert sim.step() == {"torque": 1}
        assert sim.measurements["torque"] == pytest.approx(4 * 9.81 * 0.5, rel=1e-5)


def test_joint_torque_excludes_adhesion(simulate):
    xml = build_scene_xml(
        """<body name="cup" pos="0 0 1"><joint name="z" type="slide"/>
        <geom type="box" size=".05 .05 .01" mass="1"/></body>"""
        + build_free_body_xml("load", 0.94, 'type="box" size=".05 .05 .0501"'),
        """<actuator><position joint="z" kp="2000" kv="100"/>
        <adhesion body="cup" ctrlrange="0 1" gain="100"/></actuator>""",
    )
    sim = simulate(xml, {"force": sm.JointTorque(limit=40)}, 5)
    sim.ctrl[1] = 1
    assert run_steps(sim, 100) == {"force": 0}
    assert sim.measurements["force"] == pytest.approx(2 * 9.81, rel=0.01)


@pytest.mark.parametrize("actuator", ["", '<motor joint="other"/>'])
def test_qfrc_applied_counts_as_motor_torque(actuator):
    xml = build_rotor_xml(actuator).replace(
        "</world", '<body pos="9 0 0"><joint name="other"/><geom size="1"/></body></world'
    )
    sim = MonitoredSimulation(xml, {"energy": sm.Energy(), "torque": sm.JointTorque(limit=10)}, 50)
    sim.data.qfrc_applied[0] = 20
    assert sim.step() == pytest.approx({"energy": 0.5 * 2**2, "torque": 1})


def test_sleeping_body_keeps_contact_force():
    xml = BOX.replace("<option />", '<option><flag sleep="enable"/></option>')
    sim = MonitoredSimulation(xml, {"impulse": sm.Collision(measure="impulse")}, 10)
    impulse = run_steps(sim, 100)["impulse"]
    assert sim.data.ntree_awake == 0 and impulse == pytest.approx(9.81 * 0.02, rel=1e-2)


def test_native_task_runs_model_with_sleep_flag():
    Path("model.xml").write_text(
        build_rotor_xml('<motor joint="shaft" ctrlrange="-1 1"/>').replace(
            "<option />", '<option><flag sleep="enable"/></option>'
        )
    )
    Path("task.toml").write_text(
        '[task]\nkind="velocity"\nmodel="model.xml"\nepisode_steps=9\n[costs.e]\nkind="energy"'
    )
    assert sm.train("task.toml", agent="ppo", worlds=2, updates=1, episodes=2).report.length == 9


def test_flex_contact_impulse_matches_momentum(simulate):
    xml = build_scene_xml(FLOOR + CLOTH + build_free_body_xml("ball", 0.62, 'size="0.1"', x=0.02))
    sim = simulate(
        xml, {"cloth": sm.Collision(geoms="ball", against="cloth", measure="impulse")}, 10
    )
    impulse = sum(sim.step()["cloth"] for _ in range(15))
    assert sim.bound_costs["cloth"].elements == ["ball on cloth"]
    assert impulse == pytest.approx(sim.qvel[-4] + 9.81 * 0.3, rel=0.05)


def test_body_includes_jointless_children(simulate):
    costs = {
        "collision": sm.Collision(bodies="hand"),
        "region": sm.KeepOut(bodies="hand", low=(-1, -1, -1), high=(1, 1, 0.15)),
    }
    assert simulate(HAND_WITH_TOOL, costs, 2).step() == {"collision": 1, "region": 1}


def test_allow_body_keeps_directly_selected_child():
    sim = MonitoredSimulation(HAND_WITH_TOOL, {"hit": sm.Collision(allow=[("hand", "floor")])}, 2)
    assert sim.bound_costs["hit"].elements == ["tip on floor"]


@pytest.mark.parametrize(("threshold", "expected"), [(50, 1), (110, 0)])
def test_body_threshold_applies_to_net_force(simulate, threshold, expected):
    xml = build_scene_xml(
        f'{FLOOR}<body name="table" pos="0 0 0.05"><freejoint/>{FOUR_FEET}</body>'
    )
    costs = {
        measure: sm.Collision(bodies="table", threshold=threshold, measure=measure)
        for measure in ("steps", "impulse")
    }
    step_costs = run_steps(simulate(xml, costs, 10), 20)
    assert step_costs == pytest.approx(
        {"steps": expected, "impulse": expected * 98.1 * 0.02}, rel=0.01
    )


def test_body_threshold_detects_opposing_forces():
    lid = '<body pos="0 0 0.2"><freejoint/><geom type="box" size="0.4 0.4 0.1" mass="100"/></body>'
    xml = build_scene_xml(
        f'{FLOOR}<body name="table" pos="0 0 0.05"><freejoint/>{FOUR_FEET}</body>{lid}'
    )
    sim = MonitoredSimulation(xml, {"hit": sm.Collision(bodies="table", threshold=500)}, 10)
    assert run_steps(sim, 50) == {"hit": 1}
    assert sim.measurements["hit"].max() == pytest.approx(110 * 9.81, rel=0.01)


def test_contact_replay_matches_monitor_with_many_geoms():
    xml = build_scene_xml(
        FLOOR + "".join(build_free_body_xml(f"ball{x}", 0.099, x=0.199 * x) for x in range(50))
    )
    costs = {"impulse": sm.Collision(measure="impulse")}
    batched, monitored = BatchedSimulation(xml, costs, 3), MonitoredSimulation(xml, costs, 3)
    assert batched.model.nsensor == 0
    assert run_steps(batched, 3) == pytest.approx(run_steps(monitored, 3), rel=1e-9)


def test_rk4_proximity_filter_misses_no_contact(monkeypatch):
    def measure_impulses():
        costs = {"hit": sm.Collision(geoms="left_ankle_geom", measure="impulse")}
        env = sm.CostWrapper(gym.make("Ant-v5").unwrapped, costs)
        env.reset(seed=100)
        env.action_space.seed(100)
        return [env.step(env.action_space.sample())[4]["cost"] for _ in range(150)]

    filtered = measure_impulses()
    monkeypatch.setattr("safe_mujoco.measurement.proximity.MAX_PAIRS", 0)
    assert filtered == measure_impulses() and 0 < np.count_nonzero(filtered) < 150


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (sm.Collision(geoms="box", against=["floor", "visual"]), "'visual' can never collide"),
        (sm.Collision(geoms=["box", "visual"]), "'visual' can never collide"),
        (sm.KeepOut(geoms=["box", "floor"], low=(0, 0, 0), high=(1, 1, 1)), "'floor' can move"),
        (sm.Speed(bodies=["body1", "wheel"], limit=1), "origin of 'wheel' cannot move"),
    ],
)
def test_unmeasurable_pattern_among_valid_patterns_raises_input_error(cost, message):
    extra = """<geom name="visual" size="0.3" contype="0" conaffinity="0"/>
        <body name="wheel" pos="3 0 1"><joint/><geom size="0.1" pos="0.3 0 0"/></body>"""
    with pytest.raises(sm.InputError, match=message):
        MonitoredSimulation(BOX.replace("</worldbody>", f"{extra}</worldbody>"), {"cost": cost}, 1)


@pytest.mark.parametrize(
    ("cost", "field", "value"),
    [
        (sm.JointTorque(fraction=0.8), "actuator_ctrlrange", (-0.5, 0.5)),
        (sm.JointRange(fraction=0.5), "jnt_range", (-0.1, 2)),
        (sm.KeepOut(low=(0.5, -1, -1), high=(2, 1, 1)), "geom_size", 0.6),
    ],
)
def test_limit_updates_after_model_edit(cost, field, value):
    xml = build_rotor_xml('<motor joint="shaft" ctrlrange="-1 1"/>', joint='range="-90 90"')
    sim = MonitoredSimulation(xml, {"cost": cost}, 2)
    sim.ctrl[0] = 0.5
    assert sim.step() == {"cost": 0}
    getattr(sim.model, field)[0] = value
    assert sim.step() == {"cost": 1}


@pytest.mark.parametrize(
    "actuators",
    [
        '<motor joint="shaft" ctrlrange="-10 10"/><position joint="shaft" group="1"/>',
        '<general joint="shaft" ctrlrange="-1 1" gainprm="10" dyntype="filter"/>',
        '<motor joint="shaft" ctrlrange="-10 10" gear="1 1 1"/>',
        '<pid joint="shaft" input="pos vel" group="1"/><motor joint="shaft" ctrlrange="-10 10"/>',
    ],
)
def test_torque_fraction_uses_effective_peak_torque(actuators):
    xml = build_rotor_xml(actuators).replace("<option ", '<option actuatorgroupdisable="1"')
    bound_cost = MonitoredSimulation(xml, {"torque": sm.JointTorque(fraction=0.8)}, 1).bound_costs[
        "torque"
    ]
    assert bound_cost.limit.tolist() == [8]


def test_monitor_deepcopy_measures_copied_data():
    sim = MonitoredSimulation(build_rotor_xml(), {"energy": sm.Energy()}, 4)
    sim.step()
    monitor = copy.deepcopy(sim.monitor)
    monitor.data.ctrl = 1
    assert monitor.step(4) == pytest.approx({"energy": 0.02}) and not sim.qvel.any()


@pytest.mark.parametrize("is_rollback_first", [True, False])
def test_rolled_back_substeps_have_zero_cost(is_rollback_first):
    class RollbackEnv(XmlEnv):
        def advance_physics(self):
            if not is_rollback_first:
                super().advance_physics()
            saved_state = (self.data.time, self.data.qpos.copy(), self.data.qvel.copy())
            mujoco.mj_step(self.model, self.data, 50)
            self.data.time, self.data.qpos, self.data.qvel = saved_state
            if is_rollback_first:
                super().advance_physics()

    env = sm.CostWrapper(RollbackEnv(build_rotor_xml()), {"energy": sm.Energy()})
    env.reset()
    assert [env.step([1.0])[4]["cost"] for _ in range(2)] == pytest.approx([0.02, 0.06])


@pytest.mark.parametrize("is_planner", [True, False])
def test_second_mjdata_raises_unless_used_for_planning(is_planner):
    class TwoDataEnv(XmlEnv):
        def advance_physics(self):
            if is_planner:
                self.second.qpos, self.second.qvel = self.data.qpos, self.data.qvel
            self.second.ctrl = -1
            mujoco.mj_step(self.model, self.second, 9)
            super().advance_physics()

    base_env = TwoDataEnv(build_rotor_xml())
    base_env.second = mujoco.MjData(base_env.model)
    env = sm.CostWrapper(base_env, {"energy": sm.Energy()})
    env.reset()
    if is_planner:
        assert [env.step([1.0])[4]["cost"] for _ in range(2)] == pytest.approx([0.02, 0.06])
    else:
        with pytest.raises(sm.SimulationError, match="steps `second`"):
            [env.step([1.0]) for _ in range(2)]


class ConstantControlTask(sm.Task):
    def controls(self, action):
        return 0 * action + 0.9

    def score(self):
        return sm.Outcome(reward=self.physics.qpos[:, 0] * 0)


@pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
@pytest.mark.parametrize("integrator", ["Euler", "implicitfast"])
def test_motor_scale_scales_every_actuator_type(device, integrator):
    actuators = {
        "muscle": '<muscle joint="{}" force="100" lengthrange="-1 1"/>',
        "automatic": '<muscle joint="{}" lengthrange="-1 1" scale="1e-6"/>',
        "voltage": '<dcmotor joint="{}" motorconst="1" resistance="2" cogging="0.1 2 1"/>',
        "inductive": '<dcmotor joint="{}" motorconst="1" resistance="2" inductance="0 0.01"/>',
        "controlled": """<dcmotor joint="{}" motorconst="1" resistance="2" input="pos ff"
            controller="3"/>""",
        "pid": '<pid joint="{}" input="pos vel ff" kp="3" kv="1" ki="2"/>',
        "servo": '<position joint="{}" kp="3" kv="1"/>',
        "clamped": '<motor joint="{}" gear="900"/>',
        "tendon": '<motor tendon="tendon" gear="1"/>',
    }
    body = """<body><joint name="{}" actuatorfrcrange="-200 200"/>
        <inertial pos="0 0 0" mass="1" diaginertia="1e7 1e7 1e7"/></body>"""
    extra = """<tendon><fixed name="tendon" actuatorfrcrange="-0.5 0.5" actuatorfrclimited="true">
        <joint joint="tendon" coef="1"/></fixed></tendon>"""
    extra += f"<actuator>{''.join(xml.format(name) for name, xml in actuators.items())}</actuator>"
    option = f'integrator="{integrator}"'
    Path("model.xml").write_text(
        build_scene_xml("".join(map(body.format, actuators)), extra, option)
    )
    Path("task.toml").write_text('[task]\nkind = "python"\nmodel = "model.xml"')

    def measure_torques(scale):
        task = {"task": ConstantControlTask, "motor_scale": (scale, scale)}
        costs = {"torque": sm.JointTorque(limit=1)}
        env_factory = load_config("task.toml", {"task": task, "costs": costs}).env_factory
        env = env_factory.make_training_env(2, choose_device(device), seed=0)
        env.reset()
        for _ in range(2):
            env.step(torch.zeros(2, env.spaces.action_size))
        return env.measurements["torque"][1, -1].numpy()

    nominal = measure_torques(1.0)
    assert nominal.min() > 0.05
    assert measure_torques(0.8) == pytest.approx(0.8 * nominal, rel=1e-3)


@pytest.mark.parametrize("task", ["arm-reach", "arm-lift"])
def test_arm_control_indices_account_for_multi_input_actuator(task):
    arm = (Path(__file__).parents[2] / "assets/arm.xml").read_text()
    wheel = '<body pos="3 3 1"><joint name="spare" type="hinge"/><geom size="0.1"/></body>'
    arm = arm.replace("<worldbody>", f"<worldbody>{wheel}", 1)
    arm = arm.replace(
        "<actuator>", '<actuator><pid joint="spare" input="pos vel" forcerange="-1 1"/>', 1
    )
    spec = mujoco.MjSpec.from_string(re.sub(r"<keyframe>.*</keyframe>", "", arm, flags=re.DOTALL))
    original = gym.make(f"SafeMujoco/{task}").unwrapped.model
    spec.add_key(name="home", qpos=[0, *original.key_qpos[0, :9]])
    Path("arm.xml").write_text(spec.to_xml())
    hand = original.body(original.site("safe_mujoco/hand").bodyid[0]).name
    env = gym.make(
        f"SafeMujoco/{task}", task={"model": str(Path("arm.xml").resolve()), "hand": hand}
    )
    initial_qpos = env.reset(seed=0)[0][:7]
    final_qpos = [env.step(np.zeros(env.action_space.shape))[0] for _ in range(20)][-1][:7]
    assert abs(final_qpos - initial_qpos).max() < 0.15


@pytest.mark.parametrize(("half_size", "expected"), [("0.2 0.15", 1), ("0.02 0.02", 0)])
def test_warp_training_continues_after_height_field_overflow(half_size, expected):
    Path("model.xml").write_text(f"""<mujoco>
        <asset><hfield name="ground" nrow="41" ncol="41" size="1 1 0.1 0.1"/></asset>
        <worldbody><geom type="hfield" hfield="ground"/>
        <body pos="0 0 0.049"><joint name="z" type="slide"/>
        <geom type="box" size="{half_size} 0.05" mass="1"/></body></worldbody>
        <actuator><motor joint="z"/></actuator></mujoco>""")
    Path("task.toml").write_text(f"""
        task = {{ kind = "python", model = "model.xml", task = "{__name__}:ConstantControlTask" }}
        costs.hit = {{ kind = "collision", threshold = 1000, budget = 5 }}
    """)
    run = sm.train("task.toml", device="warp-cpu", worlds=2, horizon=4, updates=12, episodes=2)
    row = run.read_metrics()[-1]
    assert (row["physics_failures"], row["costs"]["hit"]) == (0, expected * row["length"])


def build_monitor(body, costs, sections=""):
    model = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{body}</worldbody>{sections}</mujoco>"
    )
    return sm.CostMonitor(model, mujoco.MjData(model), costs)


def test_sleeping_body_keeps_holding_torque():
    monitor = build_monitor(
        """<body sleep="allowed"><joint name="j" type="slide" damping="50"/>
        <geom size=".1" mass="1"/></body>""",
        {"force": sm.JointTorque(limit=5)},
        """<option><flag sleep="enable"/></option>
        <actuator><position joint="j" kp="500"/></actuator>""",
    )
    monitor.step(1000)
    assert monitor.data.tree_asleep[0] >= 0
    assert monitor.step() == {"force": 1}
    assert monitor.measurements["force"].item() == pytest.approx(9.81, rel=0.01)


def test_gravity_compensation_counts_on_joint_with_applied_force():
    monitor = build_monitor(
        '<body gravcomp="1"><joint type="slide"/><geom size=".1" mass="10"/></body>',
        {"force": sm.JointTorque(limit=50)},
    )
    monitor.data.qfrc_applied = 1
    monitor.step()
    assert monitor.measurements["force"].item() == pytest.approx(99.1)


def test_fraction_of_ball_joint_does_not_sum_orthogonal_motors():
    gears = ("1 0 0", "0 1 0", "0 0 1")
    motors = "".join(f'<motor joint="j" gear="{gear}" ctrlrange="-10 10"/>' for gear in gears)
    monitor = build_monitor(
        '<body><joint name="j" type="ball"/><geom size=".3"/></body>',
        {"torque": sm.JointTorque(fraction=0.6)},
        f"<actuator>{motors}</actuator>",
    )
    for control, expected in ((5.9, 0), (6.1, 1)):
        monitor.data.ctrl[0] = control
        assert monitor.step() == {"torque": expected}


@pytest.mark.parametrize("against", ["world", "t*"])
def test_against_includes_fixed_bodies(against):
    monitor = build_monitor(
        """<geom name="terrain" type="plane" size="1 1 1"/>
        <body name="table" pos="0 0 .5"><geom name="board" type="box" size=".5 .5 .1"/></body>
        <body name="ball" pos="0 0 .7"><freejoint/><geom size=".1"/></body>""",
        {"hit": sm.Collision(bodies="ball", against=against)},
    )
    assert monitor.step(50) == {"hit": 1}


@pytest.mark.parametrize("geoms", [None, "cloth"])
@pytest.mark.parametrize("offset", [-0.02, 0.02])
def test_keep_out_measures_flex_between_vertices(simulate, geoms, offset):
    cloth = """<flexcomp name="cloth" type="grid" count="2 2 1" spacing="1 1 1" pos="0 0 1" dim="2"
        radius="0.01"><edge equality="true"/></flexcomp>"""
    cost = sm.KeepOut(geoms=geoms, low=(-0.1, -0.1, 0), high=(0.1, 0.1, 0.99 + offset))
    sim = simulate(build_scene_xml(cloth + build_free_body_xml("ball", 3)), {"region": cost}, 1)
    assert sim.step() == {"region": offset > 0}
    assert sim.bound_costs["region"].elements[-1] == "cloth"
    assert sim.measurements["region"][0, -1] == pytest.approx(offset, abs=1e-5)
