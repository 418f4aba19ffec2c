"""Code in CUDA graphs must never synchronize with the host. This is checked without a GPU."""

import pytest
import torch
import warp as wp
from synchronization_guards import NoDataDependence, NoReadBack

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import choose_device
from safe_mujoco.training.runner_factory import build_runner
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction

RANDOMIZATION = {"mass_scale": (0.9, 1.1), "push_impulse": 1, "observation_noise": 0.01}
RANDOMIZATION |= {"action_delay": (0, 0.02), "observation_delay": (0, 0.02), "payload": (0, 1)}
RANDOMIZATION |= {"stiffness_scale": (0.9, 1.1), "damping_scale": (0.9, 1.1), "no_load_speed": 30}


@pytest.mark.parametrize(
    "read", [lambda x: bool(x.any()), lambda x: x[x > 0], torch.nonzero, lambda x: x.numpy()]
)
def test_guards_detect_host_synchronization(read):
    values = torch.ones(3)
    with NoReadBack(), NoDataDependence(), pytest.raises(AssertionError):
        read(values)


def test_env_step_never_synchronizes(monkeypatch):
    factory = load_config(
        "quadruped-walk", {"task": {"episode_steps": 2, **RANDOMIZATION}}
    ).env_factory
    env = factory.make_training_env(3, choose_device("warp-cpu"), seed=0)
    env.reset()
    action = torch.zeros(3, 12)
    launches = []
    launch = wp.capture_launch
    monkeypatch.setattr(wp, "capture_launch", lambda *args: launches.append(launch(*args)))
    monkeypatch.setattr(wp.array, "numpy", lambda *_, **__: pytest.fail("Warp read an array back"))
    with NoReadBack(), NoDataDependence():
        steps = [env.step(action) for _ in range(3)]
    assert steps[1].truncated.all()  # so resets were covered too
    assert len(launches) == 2 * 3  # one recorded graph for the physics, and one for resets


@pytest.mark.parametrize(("agent", "graph_count"), [("rcpo", 8), ("cpo", 9)])
def test_update_graphs_never_synchronize(monkeypatch, short_task, agent, graph_count):
    costs = {
        "speed": sm.Speed(limit=1, measure="excess"),
        "wall": sm.KeepOut(low=(1, -9, 0), high=(2, 9, 9)),
        "range": sm.JointRange(fraction=0.9),
        "fast": sm.JointVelocity(limit=9),
        "power": sm.Power(limit=99, braking=0, winding_loss=0.1),
        "own": sm.Custom(function=lambda readings: readings.qpos[..., 2]),
    }
    overrides = {"costs": costs, "train": {"agent": agent}}
    runner = build_runner(load_config(short_task, overrides), choose_device("cpu"))
    runner.run_update()  # on a GPU, too, the first call is not captured
    called, call = set(), CudaGraphFunction.__call__

    def call_with_guards(graph_function, *inputs):
        called.add(graph_function)
        with NoReadBack(), NoDataDependence():
            return call(graph_function, *inputs)

    monkeypatch.setattr(CudaGraphFunction, "__call__", call_with_guards)
    runner.env.physics._clear_failure_flags = lambda worlds: None  # NumPy, on the CPU
    runner.run_update()
    assert len(called) == graph_count
