"""Measure CRAX's steps per second on HalfCheetah velocity. Run it in CRAX's virtual environment."""

import argparse
import contextlib
import io

from crax import envs
from crax.training.agents.ppo_lag.train import train

UNROLL_LENGTH, MINIBATCH_COUNT, EPOCH_COUNT = 8, 32, 6  # CRAX's CLI defaults
ROLLOUT_COUNT = 16  # per world and update, as with CRAX's default of 2,048 worlds


def measure_step_rate(world_count: int, update_count: int) -> float:
    """Return the steps per second of the last of three training intervals, after compilation."""
    rates, batch_size = [], world_count * ROLLOUT_COUNT // MINIBATCH_COUNT
    with contextlib.redirect_stdout(io.StringIO()):
        train(
            envs.get_environment("safe_velocity_halfcheetah", backend="mjx"),
            num_timesteps=3 * update_count * batch_size * MINIBATCH_COUNT * UNROLL_LENGTH,
            episode_length=1000,
            num_envs=world_count,
            unroll_length=UNROLL_LENGTH,
            batch_size=batch_size,
            num_minibatches=MINIBATCH_COUNT,
            num_updates_per_batch=EPOCH_COUNT,
            normalize_observations=True,
            safety_bound=25,
            num_evals=4,
            num_eval_envs=1,
            log_training_metrics=False,
            progress_fn=lambda _, metrics: rates.append(metrics.get("training/sps")),
        )
    return float(rates[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", type=int, default=[2048, 16_384])
    parser.add_argument("--updates", type=int, default=4)
    arguments = parser.parse_args()
    for world_count in arguments.worlds:
        step_rate = measure_step_rate(world_count, arguments.updates)
        print(f"CRAX, {world_count} worlds: {step_rate:,.0f} steps/s", flush=True)
