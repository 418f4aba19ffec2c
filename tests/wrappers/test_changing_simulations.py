"""Tests of envs and loops that edit or replace the model, reset, or step a second `MjData`."""

import copy

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import safe_mujoco as sm
from safe_mujoco.errors import SimulationError

MOTOR_XML, SERVO_XML = '<motor joint="j"/>', '<position joint="j" kp="1" kv=".1"/>'


def load_slider(actuator=MOTOR_XML, integrator="Euler"):
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option integrator="{integrator}"/><worldbody><body>
        <joint name="j" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/>
        </body></worldbody><actuator>{actuator}</actuator></mujoco>"""
    )
    return model, mujoco.MjData(model)


class SliderEnv(gym.Env):
    observation_space = action_space = gym.spaces.Box(-np.inf, np.inf, (1,), float)

    def __init__(self, step_physics, **model_options):
        self.step_physics, (self.model, self.data) = step_physics, load_slider(**model_options)

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.model, self.data)
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl = 1
        terminated = bool(self.step_physics(self))
        return self.data.qpos.copy(), 0.0, terminated, False, {}


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_energy_uses_model_passed_to_mj_step(integrator, is_swapped):
    def step_physics(env):
        model = copy.copy(env.model) if is_swapped else env.model
        model.actuator_gainprm[0, 0] = 100
        mujoco.mj_step(model, env.data, 5)
        env.model.actuator_gainprm[0, 0] = 1

    env = sm.CostWrapper(
        SliderEnv(step_physics, actuator=SERVO_XML, integrator=integrator), {"energy": sm.Energy()}
    )
    env.reset()
    energy = env.step(0)[4]["costs"]["energy"]
    assert energy == pytest.approx(0.5 * env.unwrapped.data.qvel[0] ** 2, rel=1e-3)
    assert env.unwrapped.model.actuator_gainprm[0, 0] == 1


def test_timestep_edit_between_substeps_raises_simulation_error():
    model, data = load_slider()
    monitor = sm.CostMonitor(model, data, {"energy": sm.Energy()})
    with pytest.raises(SimulationError, match="timestep changed between"), monitor:
        mujoco.mj_step(model, data)
        model.opt.timestep = 0.0001
        mujoco.mj_step(model, data)


@pytest.mark.parametrize("change", [None, "parameter", "model", "control_callback"])
def test_monitor_rebinds_only_after_change(change):
    model, data = load_slider()
    monitor = sm.CostMonitor(model, data, {"energy": sm.Energy()})
    monitor.step()
    initial_cost_set = monitor.cost_set
    if change == "parameter":
        model.opt.timestep /= 2
    elif change == "model":
        model = copy.copy(model)
    mujoco.set_mjcb_control((lambda *_: None) if change == "control_callback" else None)
    cost_sets = []
    try:
        for _ in range(2):
            with monitor:
                mujoco.mj_step(model, data)
            cost_sets.append(monitor.cost_set)
    finally:
        mujoco.set_mjcb_control(None)
    assert (cost_sets[0] is initial_cost_set) == (change is None)
    assert cost_sets[1] is cost_sets[0]


def test_explicit_gain_may_change_between_substeps():
    model, data = load_slider()
    data.ctrl = 1
    with sm.CostMonitor(model, data, {"energy": sm.Energy()}) as monitor:
        for gain in (1, 5, 20):
            model.actuator_gainprm[0, 0] = gain
            mujoco.mj_step(model, data)
    assert monitor.costs["energy"] == pytest.approx(0.5 * data.qvel[0] ** 2)


def test_reset_at_end_of_block_preserves_costs():
    model, data = load_slider()
    with sm.CostMonitor(model, data, {"force": sm.JointTorque(limit=1)}) as monitor:
        data.ctrl = 10
        mujoco.mj_step(model, data, 10)
        mujoco.mj_resetData(model, data)
    assert monitor.costs == {"force": 1}


def test_second_simulation_outside_env_raises_simulation_error():
    model, other_data = load_slider()

    def step_physics(env):
        mujoco.mj_step(env.model, env.data)
        other_data.qvel += 0.001
        mujoco.mj_step(model, other_data, 10)

    env = sm.CostWrapper(SliderEnv(step_physics), {"energy": sm.Energy()})
    env.reset()
    env.step(0)
    with pytest.raises(SimulationError, match="a second MjData"):
        env.step(0)


@pytest.mark.parametrize(
    ("cost", "is_violated"),
    [
        (sm.KeepOut(low=(0.101, -1, -1), high=(1, 1, 1)), lambda data: data.qpos[0] > 0.001),
        (sm.Speed(limit=0.011), lambda data: data.qvel[0] > 0.011),
    ],
)
def test_violation_in_terminal_state_is_counted(cost, is_violated):
    def step_physics(env):
        mujoco.mj_step(env.model, env.data)
        return is_violated(env.data)

    env, terminated = sm.CostWrapper(SliderEnv(step_physics), {"limit": cost}), False
    env.reset()
    while not terminated:
        _, _, terminated, _, info = env.step(0)
    assert info["episode_costs"]["limit"] == 1


def test_energy_includes_control_callback_in_every_rk4_stage():
    def apply_feedback(model, data):
        data.ctrl = 300 * (3 - data.qvel[0])

    model, data = load_slider(integrator="RK4")
    monitor = sm.CostMonitor(model, data, {"energy": sm.Energy()})
    mujoco.set_mjcb_control(apply_feedback)
    try:
        costs = monitor.step(50)
    finally:
        mujoco.set_mjcb_control(None)
    assert costs["energy"] == pytest.approx(0.5 * data.qvel[0] ** 2)


@pytest.mark.parametrize("callback_name", ["control", "passive"])
def test_stateful_callback_is_called_once_per_stage(callback_name):
    def run_simulation(is_monitored):
        model, data = load_slider(integrator="RK4")
        monitor = sm.CostMonitor(model, data, {"energy": sm.Energy(), "power": sm.Power(limit=1)})
        calls = []

        def apply_ramp(_, data):
            calls.append(None)
            data.ctrl[0] = 0.001 * len(calls)

        def apply_drag(_, data):
            calls.append(None)
            data.qfrc_passive[0] -= 0.001 * len(calls)

        mujoco.set_mjcb_control(apply_ramp if callback_name == "control" else lambda *_: None)
        mujoco.set_mjcb_passive(apply_drag if callback_name == "passive" else None)
        try:
            for _ in range(5):
                monitor.step(10) if is_monitored else mujoco.mj_step(model, data, 10)
        finally:
            mujoco.set_mjcb_control(None)
            mujoco.set_mjcb_passive(None)
        return len(calls), data.qvel[0], monitor.totals["energy"]

    call_count, velocity, energy = run_simulation(is_monitored=True)
    assert (call_count, velocity) == run_simulation(is_monitored=False)[:2]
    expected_energy = 0.5 * velocity**2 if callback_name == "control" else 0
    assert energy == pytest.approx(expected_energy, rel=1e-6)
