"""Conversion of an env's scalar outputs, such as its reward, to floats."""

from typing import Any

import numpy as np

from safe_mujoco.errors import InputError


def convert_to_float(value: Any, name: str) -> float:
    """Return a scalar or one-element array as a float. `name` identifies it in the error."""
    if isinstance(value, float | int | np.floating):
        return float(value)
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(
            f"the env's {name} must be one number, not {type(value).__name__} of shape"
            f" {np.asarray(value, object).shape}; reduce it to a scalar in a wrapper"
        ) from None
