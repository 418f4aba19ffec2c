"""The commanded and the actual velocity of a trace's robot at one time."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from safe_mujoco.rendering.trace import Trace

SMOOTHING_RADIUS = 0.4  # s; a Hann window of this radius removes oscillations above 2.5 Hz


@dataclass(frozen=True)
class VelocityState:
    """Each velocity is (forward in m/s, leftward in m/s, yaw rate in rad/s), in the body frame."""

    commanded: np.ndarray
    actual: np.ndarray


def sample_velocities(trace: Trace, time: float) -> VelocityState | None:
    """Return the velocities at episode time `time`, in s; None if `trace` has no command.

    The actual velocity is a weighted mean over the steps within `SMOOTHING_RADIUS` of `time`.
    """
    if (command := trace.velocity_command) is None:
        return None
    position = min(round(time / trace.dt, 6), trace.step_count)  # in steps
    radius = max(SMOOTHING_RADIUS / trace.dt, 1)
    steps = np.arange(trace.step_count)
    steps = steps[abs(steps + 0.5 - position) < radius]
    weights = np.cos(np.pi / 2 * (steps + 0.5 - position) / radius) ** 2
    poses = trace.poses[:, command.body_id].astype(float)
    displacements = [_compute_displacement(poses[step], poses[step + 1]) for step in steps]
    actual = np.average(displacements, 0, weights) / trace.dt if len(steps) else np.zeros(3)
    return VelocityState(command.values[max(math.ceil(position) - 1, 0)], actual)


def _compute_displacement(start_pose: np.ndarray, end_pose: np.ndarray) -> np.ndarray:
    """Return the forward, leftward and yaw displacement, in the body frame halfway between."""
    rotation, translation, inverse_quat = np.zeros(3), np.zeros(3), start_pose[3:].copy()
    mujoco.mju_subQuat(rotation, end_pose[3:], start_pose[3:])
    mujoco.mju_quatIntegrate(inverse_quat, rotation, 0.5)
    inverse_quat[1:] *= -1
    mujoco.mju_rotVecQuat(translation, end_pose[:3] - start_pose[:3], inverse_quat)
    return np.array([*translation[:2], rotation[2]])
