"""Walk a legged robot with an exported policy, using only MuJoCo, NumPy and onnxruntime.

safe-mujoco export quadruped-walk --out walk.onnx --model walk.mjz
python examples/deploy_walk.py walk.onnx walk.mjz --torque-limit 15
"""

import argparse
import json
from collections import Counter, deque

import mujoco
import numpy as np
import onnxruntime

EPISODE_STEPS, COMMAND_STEPS = 500, 125
NOISE_STDS = {"up": 0.01, "trunk_spin": 0.05, "joint_offsets": 0.005, "joint_velocities": 0.2}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("policy")
parser.add_argument("model")
parser.add_argument("--episodes", type=int, default=100)
parser.add_argument("--torque-limit", type=float, default=np.inf, help="in N m")
parser.add_argument("--torque-fraction", type=float, default=1.0, help="of each motor's peak")
parser.add_argument("--feet", nargs="*", default=[], help="more geoms that may touch the ground")
parser.add_argument("--delay", type=float, default=0.0, help="of each action, in s")
parser.add_argument("--noise", type=float, default=0.0, help="of the sensors, times NOISE_STDS")
parser.add_argument("--mass-scale", type=float, default=1.0)
parser.add_argument("--timestep-scale", type=float, default=1.0)
arguments, rng = parser.parse_args(), np.random.default_rng(100)

policy = onnxruntime.InferenceSession(arguments.policy)
metadata = {
    key: json.loads(text) for key, text in policy.get_modelmeta().custom_metadata_map.items()
}
model = mujoco.MjSpec.from_zip(arguments.model).compile()
data, home_qpos = mujoco.MjData(model), np.array(metadata["home"])
model.opt.timestep *= arguments.timestep_scale
model.body_mass *= arguments.mass_scale
model.body_inertia *= arguments.mass_scale
mujoco.mj_setConst(model, data)

extra_foot_ids = [model.geom(name).id for name in arguments.feet]
ground_ids = set(np.flatnonzero(model.geom_bodyid == 0).tolist())
foot_ids = {*metadata["feet"], *extra_foot_ids}
joints = [model.joint(servo["joint"]) for servo in metadata["servos"]]
dofs, qpos_indices = [each.dofadr[0] for each in joints], [each.qposadr[0] for each in joints]
state_sizes = {port.name: port.shape[1] for port in policy.get_inputs()[1:]}  # any `history`
dampings, peak_torques = np.array([[s["damping"], s["peak_torque"]] for s in metadata["servos"]]).T
torque_limits = np.minimum(arguments.torque_limit, arguments.torque_fraction * peak_torques)


def compute_gait_clock(time: float, last_command_time: float) -> np.ndarray:
    """Return the clock at `time`, given the last time at which the command was not zero."""
    phase = 2 * np.pi * metadata["gait_clock"]["frequency"] * time
    is_moving = time - last_command_time < metadata["gait_clock"]["stopping_time"]
    return is_moving * np.array([np.sin(phase), np.cos(phase)])


def compute_observation(
    command: np.ndarray, clock: np.ndarray, last_action: np.ndarray
) -> np.ndarray:
    """Return the policy's input, from the IMU and the joint encoders."""
    terms = {
        "command": command,
        "gait_clock": clock,
        "up": get_trunk_rotation()[2],
        "trunk_spin": data.qvel[3:6],
        "joint_offsets": (data.qpos - home_qpos)[qpos_indices],
        "joint_velocities": data.qvel[dofs],
        "last_action": last_action,
    }
    for name, std in NOISE_STDS.items():
        terms[name] = rng.normal(terms[name], arguments.noise * std)
    factors = {"command": command, "up": terms["up"][:2], "spin": terms["trunk_spin"][:2]}
    terms |= {f"{name}_clock": np.outer(values, clock).ravel() for name, values in factors.items()}
    return np.concatenate([terms[term["name"]] for term in metadata["observation"]], dtype="f4")


def get_trunk_rotation() -> np.ndarray:
    """Return the matrix that rotates the trunk's frame to the world's."""
    rotation = np.zeros((3, 3))
    mujoco.mju_quat2Mat(rotation.ravel(), data.qpos[3:7])
    return rotation


def run_control_step(ctrl: np.ndarray, pending_ctrls: deque) -> dict[str, float]:
    """Send `ctrl` through the delay for one control period, and return the costs of that step."""
    has_collision, exceeds_torque_limit, energy = False, False, 0.0
    for _ in range(round(metadata["control_period"] / model.opt.timestep)):
        pending_ctrls.append(ctrl)
        data.ctrl, previous_qvel = pending_ctrls.popleft(), data.qvel[dofs]
        mujoco.mj_step(model, data)
        # The integrator damps an unsaturated servo with the velocity at the end of the step.
        torque, qvel = data.qfrc_actuator[dofs], data.qvel[dofs]
        torque -= dampings * (qvel - previous_qvel) * (abs(torque) < peak_torques)
        energy += abs(torque * (previous_qvel + qvel) / 2).sum() * model.opt.timestep
        exceeds_torque_limit |= bool((abs(torque) > torque_limits).any())
        has_collision |= any(
            not ground_ids.isdisjoint(pair) and foot_ids.isdisjoint(pair)
            for pair in data.contact.geom.tolist()
        )
    return {"collision": has_collision, "torque": exceeds_torque_limit, "energy": energy}


def run_episode() -> Counter:
    """Follow random commands from the rest pose; return the total costs, and whether it fell."""
    mujoco.mj_resetData(model, data)
    data.qpos, totals, action = home_qpos, Counter(), np.zeros(len(dofs))
    state = {name: np.zeros((1, size), "f4") for name, size in state_sizes.items()}
    delay_steps = round(arguments.delay / model.opt.timestep)
    pending_ctrls = deque([metadata["ctrl"]["offset"]] * delay_steps)
    last_command_time = -np.inf
    sampling, shape = metadata["commands"], (EPISODE_STEPS // COMMAND_STEPS, 3)
    commands = rng.uniform(sampling["low"], sampling["high"], shape)
    commands *= rng.random(shape) >= sampling["zero_probability"]
    command, max_change = np.zeros(3), sampling["acceleration"] * metadata["control_period"]
    for index, target in enumerate(commands.repeat(COMMAND_STEPS, axis=0)):
        command = target.clip(command - max_change, command + max_change)
        time = index * metadata["control_period"]
        if np.linalg.norm(command) > metadata["gait_clock"]["min_command_norm"]:
            last_command_time = time
        observation = compute_observation(
            command, compute_gait_clock(time, last_command_time), action
        )
        (action,), (ctrl,), *next_state = policy.run(
            None, {"observation": observation[None], **state}
        )
        state = dict(zip(state, next_state, strict=True))
        totals.update(run_control_step(ctrl, pending_ctrls))
        velocity_error = np.linalg.norm((data.qvel[:3] @ get_trunk_rotation() - command)[:2])
        totals["velocity_error"] += velocity_error / EPISODE_STEPS
        totals["fall"] |= bool(get_trunk_rotation()[2, 2] < np.cos(0.8))
    return totals


episodes = [run_episode() for _ in range(arguments.episodes)]
print(json.dumps({name: np.mean([each[name] for each in episodes]) for name in episodes[0]}))
