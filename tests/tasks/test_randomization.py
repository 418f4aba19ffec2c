"""Domain randomization, compared with analytic results."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device

parametrize_devices = pytest.mark.parametrize("device", ["cpu", "warp-cpu"])
SLED_XML = """<mujoco><option timestep="0.005" cone="elliptic"/><worldbody>
  <geom name="floor" type="plane" size="0 0 1" friction="0.3"/>
  <body pos="0 0 0.05"><freejoint/>
    <geom type="box" size=".3 .3 .05" mass="2" friction="0.3"/></body>
  <body pos="0 0 3"><joint name="rail" type="slide" axis="1 0 0"/><geom size=".1" mass="4"/></body>
</worldbody><actuator><motor joint="rail" gear="8" ctrlrange="-1 1"/></actuator></mujoco>"""
SERVO_XML = SLED_XML.replace(
    '<motor joint="rail" gear="8"', '<position joint="rail" kp="40" kv="3"'
)


class ZeroRewardTask(sm.Task):
    def start(self, worlds):
        self.physics.reset(worlds, self.home, self.zeros(7))

    def score(self):
        return sm.Outcome(self.zeros())


def make_env(device, world_count=32, xml=SLED_XML, **options):
    Path("sled.xml").write_text(xml)
    Path("sled.toml").write_text('[costs.energy]\nkind = "energy"')
    task = {"kind": "python", "task": ZeroRewardTask, "model": "sled.xml", **options}
    env = load_config("sled.toml", {"task": task}).env_factory.make_training_env(
        world_count, choose_device(device), 0
    )
    env.reset()
    return env


def simulate_qvel(env, step_count, action=0.0):
    for _ in range(step_count):
        env.step(torch.full((env.world_count, 1), action))
    return env.physics.qvel.numpy().copy()


def assert_covers_range(values, low, high):
    margin = (high - low) / 5
    assert 0.98 * low < values.min() < low + margin
    assert high - margin < values.max() < 1.02 * high


@parametrize_devices
def test_mass_scale_and_motor_scale_change_acceleration(device):
    nominal_speed = 8 / 4 * 0.1  # m/s after 0.1 s
    mass_env, motor_env = (
        make_env(device, **{name: (0.5, 2)}) for name in ("mass_scale", "motor_scale")
    )
    assert_covers_range(nominal_speed / simulate_qvel(mass_env, 5, 1.0)[:, 6], 0.5, 2)
    assert_covers_range(simulate_qvel(motor_env, 5, 1.0)[:, 6] / nominal_speed, 0.5, 2)
    # Penetration depth is independent of mass only if the model constants were recomputed.
    assert np.ptp(mass_env.physics.qpos[:, 2].numpy()) < 1e-6


@parametrize_devices
def test_friction_scale_changes_deceleration(device):
    env = make_env(device, friction_scale=(0.5, 1.5))
    env.physics.qvel[:, 0] = 2
    deceleration = (2 - simulate_qvel(env, 15)[:, 0]) / 0.3
    assert np.sort(deceleration / (0.3 * 9.81))[[0, -1]] == pytest.approx([0.5, 1.5], abs=0.15)


@parametrize_devices
def test_pushes_match_configured_impulse_and_frequency(device):
    env = make_env(device, 256, push_impulse=40, push_steps=4, friction_scale=(1e-3, 1e-3))
    velocity = simulate_qvel(env, 1)[:, :2]
    impulses = 2 * np.linalg.norm(velocity, axis=1)
    assert (impulses > 1e-3).mean() == pytest.approx(1 / 4, abs=0.08)
    assert 36 < impulses.max() < 40.1
    assert (velocity.min(axis=0) < -5).all() and (velocity.max(axis=0) > 5).all()


def test_observation_noise_does_not_affect_physics_state():
    env = make_env("cpu", observation_noise=0.1)
    step = env.step(torch.zeros(32, 1))
    for observation in (step.observations["actor"], step.final_observations["actor"]):
        assert (
            observation - torch.cat([env.physics.qpos, env.physics.qvel], 1)
        ).std() == pytest.approx(0.1, rel=0.15)
    assert env.physics.qvel[:, 6].abs().max() == 0


def test_gymnasium_env_reset_resamples_model():
    def measure_idle_energy(env, seed):
        env.reset(seed=seed)
        return [env.step(np.zeros(7))[4]["episode_costs"]["energy"] for _ in range(5)][-1]

    env = gym.make(
        "SafeMujoco/arm-reach", task={"mass_scale": (0.5, 2), "spread": 0.3, "obstacles": 0}
    )
    masses = env.unwrapped._vector_env.native_env.physics._expand_model_field("body_mass")
    first_energy, first_masses = measure_idle_energy(env, 1), masses.clone()
    assert measure_idle_energy(env, 2) != first_energy and not torch.equal(masses, first_masses)
    assert measure_idle_energy(env, 1) == first_energy


def test_descending_factor_range_raises_input_error():
    with pytest.raises(sm.InputError, match=r"mass_scale.*lower number first"):
        make_env("cpu", mass_scale=(2, 1))


@parametrize_devices
def test_payload_adds_mass_to_pushed_body(device):
    env = make_env(device, payload=(1, 6), friction_scale=(1e-3, 1e-3))
    env.physics.state["xfrc_applied"][:, 1, 0] = 10
    assert_covers_range(10 * 0.1 / simulate_qvel(env, 5)[:, 0] - 2, 1, 6.2)


@parametrize_devices
@pytest.mark.parametrize("option", ["stiffness_scale", "damping_scale"])
def test_gain_scale_changes_only_its_gain(device, option):
    env = make_env(device, xml=SERVO_XML, substeps=1, **{option: (0.5, 2)})
    stiffness_factors = 4 * simulate_qvel(env, 1, 1.0)[:, 6] / 0.005 / 40
    env.physics.qpos[:, 7], env.physics.qvel[:, 6] = 0, 1
    damping_factors = 4 * (1 - simulate_qvel(env, 1)[:, 6]) / 0.005 / 3
    scaled, unscaled = (stiffness_factors, damping_factors)[:: -1 if "damping" in option else 1]
    assert_covers_range(scaled, 0.5, 2)
    assert unscaled == pytest.approx(1, abs=1e-3)


@parametrize_devices
def test_action_delay_is_whole_physics_steps_within_range(device):
    env = make_env(device, 64, action_delay=(0, 0.03))
    assert simulate_qvel(env, 1, 1.0)[:, 6] == pytest.approx(2 * 0.02)  # the first acts at once
    delays = (simulate_qvel(env, 3, 0.0)[:, 6] / 2 - 0.02) / 0.005
    assert delays == pytest.approx(delays.round(), abs=1e-3)
    assert set(delays.round().tolist()) == set(range(7))


@parametrize_devices
def test_training_resamples_only_ended_episodes(device):
    env = make_env(device, 8, mass_scale=(0.5, 2), episode_steps=4)
    env._episode_ages[:4] = 2
    before = simulate_qvel(env, 1, 1.0)[:, 6]
    initial = simulate_qvel(env, 1, 1.0)[:, 6]
    env.handle_overflow()
    after = simulate_qvel(env, 1, 1.0)[:, 6] - initial
    assert np.isclose(after, before, rtol=1e-4).tolist() == [False] * 4 + [True] * 4
