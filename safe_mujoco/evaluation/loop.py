"""The episode loop of every evaluation: one episode per world. It does not import torch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from safe_mujoco.errors import InputError
from safe_mujoco.evaluation.elements import ElementAccumulator
from safe_mujoco.evaluation.episodes import CostSpec, Episode
from safe_mujoco.utils.options import MAX_EPISODE_STEPS
from safe_mujoco.wrappers.cost_layer import CostStep


class Transition(NamedTuple):
    """One policy step. Values are arrays `[world]`, or scalars for a single env."""

    reward: Any
    terminated: Any
    truncated: Any
    failed: Any
    reached_time_limit: Any
    metrics: Mapping[str, Any]
    cost_steps: Sequence[CostStep]
    """The cost layer steps within this policy step."""


class EpisodeStepper(Protocol):
    """A policy and an env that has just been reset."""

    world_shape: tuple[int, ...]
    """`(world_count,)`, or `()` for a single env."""

    def take_step(self) -> Transition:
        """Step the env with the policy's action, and return the transition."""
        ...

    def get_cost_specs(self) -> dict[str, CostSpec]:
        """Return the `CostSpec` of each cost, by name."""
        ...


def run_episodes(stepper: EpisodeStepper) -> list[Episode]:
    """Run `stepper` until every world has finished its first episode, and return those episodes.

    Collecting episodes in order of completion instead would bias the sample toward short ones.
    """
    world_shape = stepper.world_shape
    is_running, accumulator = np.ones(world_shape, bool), _EpisodeAccumulator(stepper)
    for _ in range(MAX_EPISODE_STEPS):
        step = stepper.take_step()
        accumulator.add_transition(step, is_running)
        is_running = is_running & ~(np.logical_or(step.terminated, step.truncated) | step.failed)
        if not is_running.any():
            return [accumulator.build_episode(index) for index in np.ndindex(world_shape)]
    raise InputError(
        f"an episode exceeded {MAX_EPISODE_STEPS:,} steps; wrap the env in gym.wrappers.TimeLimit"
    )


class _EpisodeAccumulator:
    """Accumulates the transitions of `stepper` into one `Episode` per world."""

    def __init__(self, stepper: EpisodeStepper) -> None:
        self._stepper, world_shape = stepper, stepper.world_shape
        self._sums, self._costs, self._metrics = (
            defaultdict[str, Any](lambda: np.zeros(world_shape)) for _ in range(3)
        )
        self._is_incurred = defaultdict[str, Any](lambda: np.zeros(world_shape, bool))
        self._elements, self._specs = ElementAccumulator(), dict[str, CostSpec]()
        self._step_index, self._max_action_repeat, self._max_inner_step_count = 0, 1, 1

    def add_transition(self, step: Transition, world_mask: np.ndarray) -> None:
        """Add `step` to the totals of the worlds selected by `world_mask`."""
        sums = self._sums
        sums["length"] += world_mask
        sums["cost_step_count"] += world_mask * len(step.cost_steps)
        self._max_action_repeat = max(self._max_action_repeat, len(step.cost_steps))
        for name in ("reward", "terminated", "failed", "reached_time_limit"):
            sums[name] += world_mask * getattr(step, name)
        for name, values in step.metrics.items():
            previous = self._metrics[name]
            updated = values + previous * (name != "success")
            self._metrics[name] = np.where(world_mask, updated, previous)
        for cost_step in step.cost_steps:
            self._specs = self._specs or self._stepper.get_cost_specs()
            self._add_costs(cost_step, world_mask)

    def build_episode(self, world_index: tuple[int, ...]) -> Episode:
        """Return the episode of the world at `world_index`."""
        sums = {name: values[world_index].item() for name, values in self._sums.items()}
        if not sums["cost_step_count"]:
            raise InputError(
                "an episode ended without a step of the env's CostWrapper; make sure that every"
                " outer wrapper calls `self.env.step`"
            )
        return Episode(
            reward=sums["reward"],
            length=int(sums["length"]),
            terminated=bool(sums["terminated"] or sums["failed"]),
            failed=bool(sums["failed"]),
            costs={name: float(values[world_index]) for name, values in self._costs.items()},
            metrics={
                name: float(values[world_index]) / (1 if name == "success" else sums["length"])
                for name, values in self._metrics.items()
            },
            elements=self._elements.get_totals(world_index),
            reached_time_limit=bool(sums["reached_time_limit"]),
            cost_step_count=int(sums["cost_step_count"]),
            max_action_repeat=self._max_action_repeat,
            max_inner_step_count=self._max_inner_step_count,
            incurred_costs=frozenset(
                name for name, is_incurred in self._is_incurred.items() if is_incurred[world_index]
            ),
        )

    def _add_costs(self, step: CostStep, world_mask: np.ndarray) -> None:
        bound_costs, measurements, dt, inner_step_counts = step.step_measurements
        is_measured = world_mask & ~np.asarray(step.failed)
        self._max_inner_step_count = max(self._max_inner_step_count, *inner_step_counts.values(), 1)
        for name, spec in self._specs.items():
            cost, budget = step.costs[name], spec.budget
            weight = 1.0 if budget.discount == 1 else budget.compute_step_weight(self._step_index)
            self._costs[name] += world_mask * weight * cost
            self._is_incurred[name] |= world_mask & (cost > 0)
            if spec.max_per_step is not None and not spec.counts_steps:
                max_cost = np.max(cost * is_measured) / max(inner_step_counts.get(name, 1), 1)
                if max_cost > spec.max_per_step * (1 + 1e-6):  # batched costs are float32
                    raise InputError(
                        f"cost {name!r} was {max_cost:g} in one step, which exceeds"
                        f" max_per_step={spec.max_per_step:g}; increase or omit `max_per_step`"
                    )
        self._elements.add_step(bound_costs, measurements, dt, is_measured)
        self._step_index += 1
