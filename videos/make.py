"""Rebuild the sample videos."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config

OUTPUT_DIRECTORY = Path(__file__).parent
GIF_TASK_OPTIONS = {"episode_steps": 225, "command_steps": 75, "zero_probability": 0}
GIF_TASK_OPTIONS |= {"forward": (0.6, 1.2), "sideways": (-0.4, 0.4)}


def main() -> None:
    """Render each sample."""
    config = load_config("quadruped-walk", {"task": GIF_TASK_OPTIONS})
    short_run = replace(sm.load("quadruped-walk"), config=config)
    short_run.render(OUTPUT_DIRECTORY / "walk.gif", "typical", episodes=20, size=(480, 360))
    sm.load("quadruped-rough").render(OUTPUT_DIRECTORY / "rough.mp4", "typical")
    sm.load("quadruped-navigate").render(OUTPUT_DIRECTORY / "navigate.mp4", "typical")
    push_trace = sm.load("arm-push").trace("worst")
    sm.render(push_trace, OUTPUT_DIRECTORY / "push-reel.mp4", reel=3)
    sm.render(push_trace, OUTPUT_DIRECTORY / "crossing.png")

    costs = {
        "collision": sm.Collision(geoms="torso*", against="floor", budget=1),
        "zone": sm.KeepOut(low=(0.9, -1, 0), high=(2, 1, 0.8), budget=5),
        "energy": sm.Energy(budget=4000),
    }
    env = sm.CostWrapper(gym.make("Ant-v5", max_episode_steps=100), costs)
    env = sm.ViolationRecorder(env, "runs/traces", format="trace")
    env.reset(seed=0)
    env.action_space.seed(0)
    while not env.paths:
        env.step(env.action_space.sample())
    sm.render(env.paths[0], OUTPUT_DIRECTORY / "ant.mp4")


if __name__ == "__main__":
    main()
