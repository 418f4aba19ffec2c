import gymnasium as gym
import mujoco
import numpy as np
import pytest
from scenes import BOX

import safe_mujoco as sm
from safe_mujoco.physics.callbacks import disable_profiler


def run_timed_steps():
    """Return the `qpos` of a tumbling box after 200 steps, and the profiler's step duration."""
    model = mujoco.MjModel.from_xml_string(BOX)
    data = mujoco.MjData(model)
    data.qvel = np.arange(6)
    mujoco.mj_step(model, data, nstep=200)
    return data.qpos.tolist(), data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration


def test_disable_profiler_preserves_state_and_restores_clock():
    with disable_profiler():
        state, disabled_duration = run_timed_steps()
    timed_state, enabled_duration = run_timed_steps()
    assert state == timed_state
    assert disabled_duration == 0 < enabled_duration


def test_native_task_runs_with_python_clock_and_restores_it():
    ticks = iter(range(10**9))
    mujoco.set_mjcb_time(clock := lambda: float(next(ticks)))
    try:
        env = gym.make("SafeMujoco/arm-reach", task={"mass_scale": [0.9, 1.1]})
        env.reset(seed=0)
        assert env.step(np.ones(7))[4]["costs"]["energy"] > 0
        assert mujoco.get_mjcb_time() is clock and run_timed_steps()[1] > 0
    finally:
        mujoco.set_mjcb_time(None)


def test_native_task_rejects_python_control_callback():
    mujoco.set_mjcb_control(lambda model, data: None)
    try:
        with pytest.raises(sm.InputError, match=r"set_mjcb_control\(None\)"):
            gym.make("SafeMujoco/hopper-velocity")
    finally:
        mujoco.set_mjcb_control(None)
