"""Measure how a policy of kind `walk` follows each single-axis command, and lifts its feet."""

import argparse
import itertools

import numpy as np
import torch

import safe_mujoco as sm
from safe_mujoco.utils.formatting import format_table

SPEEDS = (0.2, 0.5, 1.0)  # m/s, or rad/s for a turn
AXES = ("forward", "sideways", "turn")
EPISODES_PER_COMMAND, STEP_COUNT, SETTLING_STEPS, SEED = 8, 250, 50, 100


def measure_commands(run: sm.Run, commands: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean velocity, each foot's lift and the falls under each command.

    A foot's lift is the median over the strides of its peak height, in m.
    """
    env = run.config.env_factory.make_episode_env(len(commands) * EPISODES_PER_COMMAND, SEED)
    task, world_commands = (
        env.task,
        torch.tensor(commands).repeat_interleave(EPISODES_PER_COMMAND, 0),
    )
    task.sample_commands = lambda: world_commands
    observations, velocities, heights, has_fallen = env.reset(), [], [], False
    run.policy.reset()
    for _ in range(STEP_COUNT):
        step = env.step(torch.from_numpy(run.policy(observations["actor"].numpy())))
        observations, has_fallen = step.observations, has_fallen | step.terminated
        velocities.append(task.compute_command_errors() + task.command)
        heights.append(task.compute_foot_heights())
    frequency = task.describe_controls()["gait_clock"]["frequency"]
    stride_steps = round(1 / (frequency * env.physics.control_dt))
    peaks = torch.stack(heights[SETTLING_STEPS:]).unfold(0, stride_steps, stride_steps).amax(-1)
    results = torch.stack(velocities[SETTLING_STEPS:]).mean(0), peaks.median(0).values, has_fallen
    velocity, lift, falls = (each.unflatten(0, (len(commands), -1)).numpy() for each in results)
    return velocity.mean(1), lift.mean(1), falls.sum(1)


def main() -> None:
    """Print a row for each command, and then the worst figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run directory or a built-in task")
    cases = list(itertools.product(range(len(AXES)), (1, -1), SPEEDS))
    commands = np.array(
        [[0, 0, 0], *(sign * speed * np.eye(3)[axis] for axis, sign, speed in cases)]
    )
    velocities, lifts, falls = measure_commands(sm.load(parser.parse_args().run), commands)
    rows, errors = [["command", "velocities", "error", "lift (cm)", "falls"]], []
    for index, (axis, sign, speed) in enumerate(cases, start=1):
        errors.append(abs(velocities[index, axis] / (sign * speed) - 1))
        velocity = " ".join(f"{value:+.2f}" for value in velocities[index])
        figures = f"{errors[-1]:.0%}", f"{100 * lifts[index].min():.1f}", str(falls[index])
        rows.append([f"{AXES[axis]} {sign * speed:+}", velocity, *figures])
    print(*format_table(rows), sep="\n")
    print(
        f"Worst error {max(errors):.0%}, lowest lift {100 * lifts[1:].min():.1f} cm,"
        f" {falls.sum()} falls in {len(commands) * EPISODES_PER_COMMAND} episodes;"
        f" at a zero command it moves at {np.linalg.norm(velocities[0, :2]):.3f} m/s,"
        f" with no foot above {100 * lifts[0].max():.1f} cm"
    )


if __name__ == "__main__":
    main()
