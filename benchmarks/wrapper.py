"""Measure the overhead of `CostWrapper` per step, for each suite that is installed.

Wrapped and unwrapped envs alternate with the same seeds and actions, so their trajectories match.
"""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

import safe_mujoco as sm
from safe_mujoco.wrappers.adapters import convert_to_gymnasium

ROUND_COUNT, STEP_COUNT = 30, 50


def make_env_factory(env_id: str, **options: Any) -> Callable[[], gym.Env]:
    """Return a function that calls `gym.make(env_id, **options)`."""
    return lambda: gym.make(env_id, **options)


def make_robosuite_lift_env() -> gym.Env:
    """Return robosuite's Lift task, without rendering, as a Gymnasium env."""
    options = {"has_offscreen_renderer": False, "use_camera_obs": False, "hard_reset": False}
    return convert_to_gymnasium(
        importlib.import_module("robosuite").make("Lift", "Panda", seed=0, **options)
    )


# (required module, label, env factory, `Collision` options, pattern of the actuated joints)
CASES = [
    (
        "gymnasium",
        "Ant-v5",
        make_env_factory("Ant-v5"),
        {"geoms": "torso*", "against": "floor"},
        None,
    ),
    ("gymnasium", "Ant-v5, every contact", make_env_factory("Ant-v5"), {}, None),
    (
        "gymnasium",
        "Humanoid-v5",
        make_env_factory("Humanoid-v5"),
        {"allow": [("*foot", "floor")]},
        None,
    ),
    (
        "gymnasium",
        "HalfCheetah-v5",
        make_env_factory("HalfCheetah-v5"),
        {"allow": [("*foot", "floor")]},
        None,
    ),
    ("dm_control", "walker-walk", make_env_factory("shimmy:dm_control/walker-walk-v0"), {}, None),
    (
        "gymnasium_robotics",
        "FetchPickAndPlace-v4",
        make_env_factory("gymnasium_robotics:FetchPickAndPlace-v4"),
        {"bodies": "robot0:*"},
        "*finger*",
    ),
    (
        "metaworld",
        "push-v3",
        make_env_factory("metaworld:Meta-World/MT1", env_name="push-v3", seed=0),
        {"bodies": ["right*", "left*"]},
        "?_close",
    ),
    ("robosuite", "Lift", make_robosuite_lift_env, {"bodies": "robot0_*"}, None),
]


def measure_step_time(env: gym.Env, seed: int) -> float:
    """Return the mean duration of `env.step` in s, over random actions drawn from `seed`."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    actions = [env.action_space.sample() for _ in range(STEP_COUNT)]
    start = time.perf_counter()
    for action in actions:
        env.step(action)
    return (time.perf_counter() - start) / STEP_COUNT


def main() -> None:
    """Print the median step time and the median overhead of each case."""
    for module, name, make_env, collision_options, joints in CASES:
        if importlib.util.find_spec(module) is None:
            continue
        costs = {
            "collision": sm.Collision(**collision_options, budget=1),
            "torque": sm.JointTorque(limit=20, joints=joints, budget=25),
            "energy": sm.Energy(joints=joints, budget=4000),
        }
        base_env, wrapped_env = make_env(), sm.CostWrapper(make_env(), costs)
        times = [
            (measure_step_time(base_env, seed), measure_step_time(wrapped_env, seed))
            for seed in range(ROUND_COUNT)
        ]
        base_time = statistics.median(base for base, _ in times)
        overhead = statistics.median(wrapped / base - 1 for base, wrapped in times)
        print(f"{name}: {base_time * 1e6:.0f} us per step, {overhead:+.0%} with three costs")


if __name__ == "__main__":
    main()
