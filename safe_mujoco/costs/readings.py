"""The physical quantities that are recorded during one control step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco

Array = Any
"""A NumPy array in a wrapper, or a torch tensor in a batch. Costs use only their common API."""

OPTIONAL_FIELDS = ("qpos", "xpos", "xquat", "cvel", "subtree_com")
"""The `MjData` fields that are recorded only if a cost requires them."""

CONTACT_POINT_COUNT = 4
"""The number of contacts of each pair in `Readings.contact_points`."""


@dataclass(slots=True)
class Readings:
    """The arrays of one control step, `[..., substep, element]`. Leading axes index worlds."""

    model: mujoco.MjModel
    dt: float
    """The duration of one substep, in s."""
    torque: Array
    """The torque that the motors applied to each degree of freedom, in N m (or N)."""
    velocity: Array
    """The mean of `qvel` before and after the substep, in rad/s (or m/s)."""
    qvel: Array
    """The velocity of each degree of freedom after the substep."""
    contact_force: Array
    """The magnitude of the net contact force between each monitored pair of geoms, in N."""
    contact_vector: Array = None
    """That force in the world frame, `[..., substep, pair, 3]`, on the pair's higher geom id.

    It is recorded only for a cost that sets `Binding.needs_contact_vector`.
    """
    qpos: Array = None
    """The generalized positions after the substep."""
    xpos: Array = None
    """`[..., substep, body, 3]`. This and the next four fields are `MjData`'s after `mj_step`."""
    xquat: Array = None
    cvel: Array = None
    subtree_com: Array = None
    flexvert_xpos: Array = None
    """`[..., substep, vertex, 3]`; recorded only for a `KeepOut` that selects a flex."""
    ctrl: Array = None
    """The controls of each substep, before clamping; recorded only for an `ActionRate`."""
    contact_points: Array = None
    """`[..., substep, pair, point, 3, 3]`: the strongest contacts of each of `Binding.point_pairs`.

    The rows are the force in the contact frame, and the position and the normal in the world frame.
    The signs of the force and the normal are unspecified. An unused point has zero force.
    """
    state: Array = None
    """`[..., state_size, element]`, for a `BoundCost` with a `state_size` to update in place."""
    reported: Mapping[str, Array] = field(default_factory=dict)
    """The metrics that a native task reports for the whole control step, each shaped `[...]`."""


def uses_rk4(model: mujoco.MjModel) -> bool:
    """Return whether `mj_step` has four stages, of which `MjData` keeps only the last."""
    return int(model.opt.integrator) == int(mujoco.mjtIntegrator.mjINT_RK4)
