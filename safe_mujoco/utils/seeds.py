"""Independent random streams, so that evaluation never reuses a training or selection episode."""

from enum import IntEnum

import numpy as np

from safe_mujoco.errors import InputError


class Stream(IntEnum):
    """The purpose of a random stream. Each member derives different seeds from one user seed."""

    TRAINING = 0
    AGENT = 1
    SELECTION = 2
    EVALUATION = 3

    def derive_seed(self, *entropy: int) -> int:
        """Return this stream's 32-bit seed for `entropy`, a sequence of non-negative integers."""
        if min(entropy) < 0:
            raise InputError(f"seed = {min(entropy)}: a seed must be 0 or more")
        return int(np.random.SeedSequence([self, *entropy]).generate_state(1)[0])


def generate_episode_seeds(seed: int, indices: range) -> list[int]:
    """Return the reset seed of each episode in `indices` of a single env, derived from `seed`."""
    return np.random.SeedSequence(seed).generate_state(indices.stop)[indices.start :].tolist()


def get_batch_seed(seed: int, indices: range) -> int:
    """Return the seed of a batched env whose worlds run the episodes `indices`, given `seed`."""
    return generate_episode_seeds(seed, indices)[0] if indices.start else seed
