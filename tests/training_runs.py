"""Interrupting training runs, and comparing their results."""

from pathlib import Path

import numpy as np
import pytest

import safe_mujoco as sm


class CallbackError(Exception):
    pass


def make_stopping_callback(update):
    def raise_at_update(row):
        if row["update"] == update:
            raise CallbackError

    return raise_at_update


def train_until_interrupted(task, update, **settings):
    """Return the directory of a run that a callback stopped after `update` updates."""
    with pytest.raises(CallbackError):
        sm.train(task, out="interrupted", callback=make_stopping_callback(update), **settings)
    return Path("interrupted")


def read_results(run_directory):
    """Return a run's metrics without their times, its policy's bytes and its evaluation."""
    rows = [row | {"seconds": 0} for row in sm.load(run_directory, trust_code=True).read_metrics()]
    with np.load(Path(run_directory, "policy.npz")) as arrays:
        weights = {key: array.tobytes() for key, array in arrays.items()}
    return rows, weights, Path(run_directory, "evaluation.json").read_text()
