"""Copying the result of a `get_state` method to NumPy, and restoring it in place.

A state is a nested dict whose keys are those of the checkpoint. Its leaves are tensors, NumPy
arrays, and torch modules, optimizers and generators.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Adam, Optimizer

from safe_mujoco.errors import InputError

ADAM_KEYS = {"step", "exp_avg", "exp_avg_sq"}


def export_state(state: Any, key: str = "") -> Any:
    """Return `state` as nested dicts of NumPy arrays, which may be views."""
    match state:
        case np.ndarray():
            return state
        case Tensor():
            return state.detach().cpu().numpy()
        case torch.Generator():
            return state.get_state().numpy()
        case nn.Module():
            return export_state(state.state_dict())
        case Optimizer() if not isinstance(state, LBFGS):  # its state holds lists
            return _export_optimizer(state)
        case Mapping():
            return {name: export_state(value, name) for name, value in state.items()}
    raise InputError(
        f"get_state()[{key!r}] is a {type(state).__name__}, which cannot be restored in place;"
        " store only tensors, NumPy arrays, modules, generators and first-order optimizers"
    )


@torch.no_grad()
def restore_state(state: Any, saved: Any) -> None:
    """Copy a result of `export_state` into `state`; graphs and physics engines hold its tensors.

    `...` in `saved` leaves that part of `state` unchanged; a migration stores it for a new key.
    """
    if saved is ...:
        return
    match state:
        case np.ndarray():
            saved = np.asarray(saved)
            _check_shape(saved, state.shape)
            if not np.isfinite(saved).all():
                raise ValueError(f"an array holds {saved!r:.40}")
            np.copyto(state, saved)
        case Tensor():
            _check_shape(saved, state.shape)
            state.copy_(torch.from_numpy(saved))
        case torch.Generator():
            state.set_state(torch.from_numpy(saved))
        case nn.Module():
            restore_state(state.state_dict(), saved)
        case Optimizer():
            _restore_optimizer(state, saved)
        case _:
            for key, value in state.items():
                restore_state(value, saved[key])


def _export_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    return {
        "learning_rates": np.array([float(group["lr"]) for group in optimizer.param_groups]),
        "parameters": {
            str(index): {
                k: export_state(torch.as_tensor(v)) for k, v in values.items() if v is not None
            }
            for index, values in optimizer.state_dict()["state"].items()
        },
    }


def _restore_optimizer(optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    states = {}
    for index, arrays in saved["parameters"].items():
        for key in ADAM_KEYS if isinstance(optimizer, Adam) else ():  # its kernel checks no shape
            _check_shape(arrays[key], () if key == "step" else parameters[int(index)].shape)
        states[int(index)] = {key: torch.tensor(array) for key, array in arrays.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    for group, rate in zip(optimizer.param_groups, saved["learning_rates"].tolist(), strict=True):
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else float(rate)


def _check_shape(saved: np.ndarray, expected: tuple[int, ...]) -> None:
    if saved.shape != tuple(expected):
        raise ValueError(f"an array has shape {saved.shape}, not {tuple(expected)}")
