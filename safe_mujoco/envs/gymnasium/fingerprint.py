"""A summary of an env's behavior, to compare its instances in different processes."""

import copy
import hashlib

import numpy as np

from safe_mujoco.envs.spaces import Spaces
from safe_mujoco.utils.module_settings import Fingerprint
from safe_mujoco.wrappers.introspection import iterate_layers
from safe_mujoco.wrappers.measured_env import MeasuredEnv
from safe_mujoco.wrappers.seeding import (
    find_instance_generators,
    preserve_global_generators,
    seed_generators,
)

MAX_PROBE_STEPS = 50


def compute_env_fingerprint(env: MeasuredEnv) -> Fingerprint:
    """Return the packages of `env`'s classes, and a digest of a seeded rollout with random actions.

    `env` must be reset afterwards.
    """
    digest, action_space = hashlib.sha256(), copy.deepcopy(env.env.action_space)
    action_space.seed(0)
    spaces = Spaces.from_env(env.env)
    with preserve_global_generators(env.env) as global_generators:
        seed_generators([*find_instance_generators(env.env), *global_generators], 0)
        env.reset(0)
        for _ in range(MAX_PROBE_STEPS):
            step = env.step(action_space.sample())
            costs = [cost for each in step.cost_steps for cost in each.costs.values()]
            observation = spaces.flatten_observation(step.observation)
            digest.update(np.array([step.reward, *costs, *observation], float).tobytes())
            if step.terminated or step.truncated:
                break
    classes = (base for layer in iterate_layers(env.env) for base in type(layer).__mro__)
    packages = frozenset(base.__module__.partition(".")[0] for base in classes)
    return Fingerprint(packages, digest.digest())
