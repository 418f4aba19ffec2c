import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import pytest
from waiting import run_python

import safe_mujoco as sm
from safe_mujoco.catalog import list_built_in_tasks
from safe_mujoco.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples/deploy_walk.py"


def export_session(run):
    onnx.checker.check_model(path := run.export("policy.onnx"), full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for Python 3.15")
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {name: json.loads(text) for name, text in metadata.items()}


def sample_observations(policy):
    noise = np.random.default_rng(0).normal(size=(500, len(policy.mean)))
    extreme = [noise * scale for scale in (0, 1e3, 1e30)] + [np.copysign(np.inf, noise)]
    return np.vstack([policy.mean + policy.std * noise, *extreme]).astype(np.float32)


@pytest.mark.parametrize("task", list_built_in_tasks())
def test_onnxruntime_matches_policy_actions_and_task_controls(task):
    run = sm.load(task)
    (session, metadata), observations = export_session(run), sample_observations(run.policy)
    history, observations = np.split(observations, [run.policy.history_size], axis=1)
    state = run.policy.state = {"history": history} if history.size else {}
    outputs = session.run(None, {"observation": observations, **state})
    action, *controls = outputs[: len(outputs) - len(state)]
    assert abs(action - run.policy(observations)).max() < 1e-5
    assert np.isnan(session.run(None, {"observation": observations * np.nan, **state})[0]).all()

    last = metadata["observation"][-1]
    assert last["start"] + last["size"] == observations.shape[1]
    env = gym.make(f"SafeMujoco/{task}")
    env.reset(seed=0)
    env.step(action[0])
    model, state = env.unwrapped.get_simulation()
    assert metadata["control_period"] == pytest.approx(state["time"])
    assert metadata["actuated_joints"] == [model.joint(j).name for j in model.actuator_trnid[:, 0]]
    assert len(controls) == (not task.startswith("arm"))
    for control in controls:
        assert control[0] == pytest.approx(state["ctrl"], abs=1e-6)
    pages = (EXAMPLE.parents[1] / "docs" / name for name in ("deploy.md", "walking.md"))
    documentation = "".join(page.read_text() for page in pages)
    for term in metadata["observation"]:
        assert "`" + re.match(r"\w+", term["name"])[0] in documentation


def test_export_includes_gymnasium_action_bounds():
    costs = {"energy": sm.Energy(budget=9)}
    run = sm.train("Pusher-v5", costs=costs, worlds=2, updates=1, episodes=2)
    run.policy.network.layers[-1][:] *= 15  # so that some actions reach their bounds
    (session, metadata), observations = export_session(run), sample_observations(run.policy)
    (action,) = session.run(None, {"observation": observations})
    assert abs(action - run.policy(observations)).max() < 1e-5 and abs(action).max() == 2
    assert (
        metadata["control_period"] == 0.05
        and metadata["actuated_joints"][0] == "r_shoulder_pan_joint"
    )


def test_exported_policy_walks_within_budget_without_package():
    pytest.importorskip("onnxruntime", reason="it has no build for Python 3.15")
    assert main(["export", "quadruped-walk", "--out", "walk.onnx", "--model", "walk.mjz"]) == 0
    block_imports = "import runpy, sys; sys.modules['safe_mujoco'] = sys.modules['torch'] = None"
    code = f"{block_imports}; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    arguments = ["walk.onnx", "walk.mjz", "--torque-limit=15", "--episodes=40"]
    totals = json.loads(run_python("-c", code, *arguments).stdout)
    assert totals["fall"] == 0
    assert totals["velocity_error"] < 0.25
    for name, cost in sm.load("quadruped-walk").config.env_factory.costs.items():
        assert totals[name] <= cost.budget
    assert totals["energy"] > 100


def test_export_never_overwrites_own_run_files(short_run):
    for files in (["run.json"], ["a.onnx", "model.mjz"]):
        with pytest.raises(sm.InputError, match="cannot export"):
            short_run.export(*(short_run.path / name for name in files))


def test_export_never_overwrites_model_of_run(short_run):
    model = Path(shutil.copytree(short_run.path, "other"), "model.mjz")
    expected = model.read_bytes()
    Path("link.mjz").symlink_to(model)
    for path in (model, "link.mjz"):
        with pytest.raises(sm.InputError, match="give a new name"):
            sm.load("arm-reach").export("policy.onnx", path)
    assert model.read_bytes() == expected
