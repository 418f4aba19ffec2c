"""The protocol of env layers that write costs to `info` and expose per-element measurements."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import gymnasium as gym
import mujoco

from safe_mujoco.costs import BoundCost, Cost
from safe_mujoco.costs.readings import Array
from safe_mujoco.wrappers.introspection import iterate_layers

POSE_FIELDS = ("qpos", "mocap_pos", "mocap_quat")

StepListener = Callable[[dict[str, Any]], None]
"""A callback that receives the `info` of every step, even one that an outer wrapper discards."""


class StepMeasurements(NamedTuple):
    """The measurements of one step, by cost name."""

    bound_costs: Mapping[str, BoundCost]
    measurements: Mapping[str, Array]
    """An array `[substep, element]` for each bound cost."""
    dt: float
    """The duration of one substep, in s."""
    inner_step_counts: Mapping[str, int] = {}
    """For each cost that an inner layer computes, the number of its steps within this step."""


class CostStep(NamedTuple):
    """The costs, physics failure flag and measurements of one step of a `CostLayer`."""

    costs: Mapping[str, Any]
    failed: Any
    step_measurements: StepMeasurements


@runtime_checkable
class CostLayer(Protocol):
    """An env layer that measures costs: a `CostWrapper`, or a built-in task's Gymnasium env."""

    costs: dict[str, Cost]
    listeners: list[StepListener]
    step_count: int
    """The number of steps since the last reset."""

    def get_simulation(self) -> tuple[mujoco.MjModel, dict[str, Any]]:
        """Return the model, and the current values of `time` and of its `POSE_FIELDS`."""
        ...

    def get_step_measurements(self) -> StepMeasurements:
        """Return the measurements of the last step."""
        ...


class StepCollector:
    """Context manager that buffers every step of `cost_layer`, including repeated steps.

    It is registered as a listener only inside the `with` block.
    """

    def __init__(self, cost_layer: CostLayer) -> None:
        self._cost_layer = cost_layer
        self._steps: list[CostStep] = []

    def __enter__(self) -> Self:
        self._cost_layer.listeners.append(self._append_step)
        return self

    def __exit__(self, *_: object) -> None:
        self._cost_layer.listeners.remove(self._append_step)

    def discard_steps_before_reset(self) -> None:
        """Discard the buffered steps that precede the cost layer's last reset.

        Steps that a wrapper takes after that reset belong to the new episode and are kept.
        """
        del self._steps[: max(0, len(self._steps) - self._cost_layer.step_count)]

    def pop_steps(self) -> list[CostStep]:
        """Return the buffered steps and clear the buffer."""
        steps, self._steps = self._steps, []
        return steps

    def _append_step(self, info: dict[str, Any]) -> None:
        measurements = self._cost_layer.get_step_measurements()
        self._steps.append(CostStep(dict(info["costs"]), info["physics_failed"], measurements))


def find_cost_layer(env: gym.Env) -> CostLayer | None:
    """Return the outermost `CostLayer` in the wrapper stack of `env`, or None."""
    return next((layer for layer in iterate_layers(env) if isinstance(layer, CostLayer)), None)


def get_env_costs(env: gym.Env) -> dict[str, Cost]:
    """Return the costs of the outermost `CostLayer` of `env`, or `{}` if it has none."""
    cost_layer = find_cost_layer(env)
    return {} if cost_layer is None else cost_layer.costs
