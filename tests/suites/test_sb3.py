import runpy
import sys
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import safe_mujoco as sm

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "audit_sb3.py"


def test_sb3_example_trains_and_evaluates_policy():
    report = runpy.run_path(str(EXAMPLE_PATH))["report"]
    assert report.reward > 120  # the return of an untrained policy is about 25
    assert report.costs["force"].at_fault[0].part == "slider"
    assert report.costs["energy"].mean > 0


def test_ppo_trains_on_built_in_task_id_and_renders():
    model = PPO("MlpPolicy", "SafeMujoco/arm-reach", n_steps=80, batch_size=40).learn(160)
    assert [info["l"] for info in model.ep_info_buffer] == [75, 75]
    assert model.get_env().render("rgb_array").shape == (480, 640, 3)
    assert make_vec_env("SafeMujoco/arm-reach", 2).reset().shape[0] == 2


def test_native_task_trains_evaluates_and_renders_on_latest_python():
    assert sys.version_info >= (3, 15)
    run = sm.train("quadruped-walk", worlds=16, updates=3, episodes=4, device="cpu")
    assert sm.load(run.path).evaluate() == run.report
    assert run.render("worst.png").stat().st_size > 10_000
