"""Running an episode of an evaluation again, to record its trace."""

import contextlib
import functools
from typing import TYPE_CHECKING, cast

from safe_mujoco.envs.factory import EnvFactory
from safe_mujoco.envs.gymnasium.factory import GymnasiumEnvFactory
from safe_mujoco.errors import InputError, SimulationError
from safe_mujoco.evaluation.env_stepper import EnvStepper
from safe_mujoco.evaluation.episodes import RANK_QUANTILES, Episode
from safe_mujoco.evaluation.loop import run_episodes
from safe_mujoco.evaluation.sequential import list_batches
from safe_mujoco.policies.policy import Policy, prepare_policy
from safe_mujoco.rendering.env_recording import EnvRecording
from safe_mujoco.rendering.trace import Trace
from safe_mujoco.utils.seeds import generate_episode_seeds, get_batch_seed

if TYPE_CHECKING:
    from safe_mujoco.envs.native.factory import NativeEnvFactory

MAX_KEPT_TRACES = 5


def record_episode(
    factory: EnvFactory, policy: Policy, index: int, episode_count: int, seed: int
) -> tuple[Trace, Episode]:
    """Return the trace and the totals of episode `index` of `episode_count`, under `seed`."""
    if not factory.can_record:
        raise InputError("runs of mjlab tasks cannot be rendered; use run.policy in mjlab's viewer")
    if isinstance(factory, GymnasiumEnvFactory):
        with contextlib.closing(_open_stepper(factory, policy)) as stepper:
            return _record_env_episode(
                stepper, *generate_episode_seeds(seed, range(index, index + 1))
            )
    from safe_mujoco.evaluation.batch_stepper import run_batched_episodes  # these import torch
    from safe_mujoco.evaluation.world_recording import WorldRecording

    factory = cast("NativeEnvFactory", factory)
    indices = next(
        each for each in list_batches(episode_count, factory.batch_size) if index in each
    )
    env = factory.make_episode_env(len(indices), get_batch_seed(seed, indices))
    observations, world_index = env.reset(), indices.index(index)
    recording = WorldRecording(env, world_index)
    on_step = functools.partial(recording.add_step, env)
    episode = run_batched_episodes(env, observations, policy, on_step).results[world_index]
    return recording.build_trace(env, episode.length), episode


def record_ranked_episode(
    factory: EnvFactory, policy: Policy, rank: str, episode_count: int, seed: int
) -> tuple[int, Trace]:
    """Return the index and the trace of the `best`, `typical` or `worst` of some new episodes.

    It records every episode, for an env whose episodes `record_episode` cannot reproduce.
    """
    if not isinstance(factory, GymnasiumEnvFactory):
        raise SimulationError(
            "the task did not repeat an episode; draw its random numbers with uniform and normal"
        )
    episodes, traces = [], dict[int, Trace]()
    with contextlib.closing(_open_stepper(factory, policy)) as stepper:
        for index, episode_seed in enumerate(generate_episode_seeds(seed, range(episode_count))):
            traces[index], episode = _record_env_episode(stepper, episode_seed)
            episodes.append(episode)
            order = stepper.collect_episodes(episodes).compute_severity().argsort(kind="stable")
            distances = abs(order.argsort() - RANK_QUANTILES[rank] * index)
            traces = {i: traces[i] for i in sorted(traces, key=distances.item)[:MAX_KEPT_TRACES]}
    return next(iter(traces.items()))


def _open_stepper(factory: GymnasiumEnvFactory, policy: Policy) -> EnvStepper:
    policy = prepare_policy(policy, factory.spaces)
    return EnvStepper(factory.get_env_constructor()(), policy, reseed_generators=True)


def _record_env_episode(stepper: EnvStepper, seed: int) -> tuple[Trace, Episode]:
    stepper.reset_episode(seed)
    recording, listeners = EnvRecording(stepper.cost_layer), stepper.cost_layer.listeners
    listeners.append(recording.add_step)
    (episode,) = run_episodes(stepper)
    listeners.remove(recording.add_step)
    return recording.build_trace(), episode
