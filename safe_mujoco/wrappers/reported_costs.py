"""Reading `Reported` costs from every step of an env, including steps that a wrapper repeats."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np

from safe_mujoco.costs import Reported
from safe_mujoco.wrappers.introspection import iterate_layers

type Info = Mapping[str, Any]


class InnerInfoRecorder:
    """Context manager that records the `info` of each step of each layer that `env` wraps."""

    def __init__(self, env: gym.Env) -> None:
        self._layers: list[Any] = list(iterate_layers(env))[1:]
        self._infos_by_layer: list[list[Info]] = []  # outermost layer first
        self._original_steps: list[Any] = []  # each layer's instance attribute `step`, or None

    def __enter__(self) -> Self:
        self._infos_by_layer = [[] for _ in self._layers]
        self._original_steps = [vars(layer).get("step") for layer in self._layers]
        for layer, infos in zip(self._layers, self._infos_by_layer, strict=True):
            vars(layer)["step"] = functools.partial(_record_step, layer.step, infos)
        return self

    def __exit__(self, *_: object) -> None:
        for layer, original_step in zip(self._layers, self._original_steps, strict=True):
            del vars(layer)["step"]
            if original_step is not None:
                vars(layer)["step"] = original_step

    def compute_cost(self, cost: Reported, info: Info) -> tuple[float, int]:
        """Return the value of `cost` in the step that returned `info`, and its inner step count.

        Under a frame-skip wrapper, the value is the sum over the repeated steps. A larger value in
        `info` takes precedence, since an outer wrapper may add to the cost.
        """
        reporting_infos_by_layer = (
            [inner_info for inner_info in infos if cost.has_value(inner_info)]
            for infos in self._infos_by_layer
        )
        inner_infos = max(reporting_infos_by_layer, key=len, default=[])
        if len(inner_infos) <= 1:
            return cost.compute_cost(cost.get_value(info)), 1
        total = sum(cost.compute_cost(cost.get_value(inner_info)) for inner_info in inner_infos)
        if cost.limit is None and cost.has_value(info):
            total = float(np.maximum(total, cost.get_value(info)))  # unlike `max`, propagates NaN
        return total, len(inner_infos)


def add_env_cost(step_result: tuple[Any, ...], has_cost_layer: bool) -> dict[str, Any]:
    """Return the `info` of `step_result`, with the env's own cost under the key `env_cost`.

    If `has_cost_layer`, a `CostLayer` has written `info["cost"]`, so that key is ignored.
    """
    info = step_result[-1]
    if len(step_result) == 6:  # the Safety-Gymnasium API
        return info | {"env_cost": step_result[2]}
    if "cost" in info and not has_cost_layer:
        return info | {"env_cost": info["cost"]}
    return info


def _record_step(step_function: Callable[..., Any], infos: list[Info], *arguments: Any) -> Any:
    step_result = step_function(*arguments)
    infos.append(dict(add_env_cost(step_result, "episode_costs" in step_result[-1])))
    return step_result
