"""Measure the time and peak memory of rendering 640 x 480 videos of two lengths on each backend."""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import safe_mujoco as sm

EPISODE_DURATION = 20  # s


def main(run_name: str = "quadruped-walk") -> None:
    """Print the measurements for `run_name`, a run directory or a built-in task."""
    run = sm.load(run_name)
    env_factory = run.config.env_factory
    step_count = round(EPISODE_DURATION / env_factory.get_control_period())
    task = env_factory.task.model_copy(update={"episode_steps": step_count})
    env_factory = type(env_factory)(task, env_factory.costs, env_factory.directory)
    run = replace(run, config=replace(run.config, env_factory=env_factory))
    trace = run.trace("best", episodes=2)
    with tempfile.TemporaryDirectory() as output_directory:
        for backend in ("opengl", "raytracer"):
            for speed in (10, 1):  # the first iteration also compiles the ray tracer
                start_time = time.perf_counter()
                sm.render(trace, Path(output_directory, "video.mp4"), backend=backend, speed=speed)
                peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # KiB on Linux
                elapsed_time = time.perf_counter() - start_time
                print(
                    f"{backend}: {trace.duration / speed:g} s of video in {elapsed_time:.1f} s;"
                    f" peak {peak_mb:.0f} MB"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
