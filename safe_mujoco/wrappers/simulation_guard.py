"""Detection of an env that advances a second `MjData`, whose costs would not be measured."""

import operator
from collections.abc import Sequence
from typing import Self

import mujoco

from safe_mujoco.errors import SimulationError
from safe_mujoco.wrappers.step_hooks import StepFunction, set_default_hook


class SingleSimulationGuard:
    """Context manager that raises `SimulationError` if an env advances a second simulation.

    An `MjData` whose state is overwritten before it is stepped is a planner's scratch copy, and is
    allowed. One that continues from its own last `time` and `qpos` is a second simulation.

    Args:
        env: The unwrapped env.
        measured_path: The attribute path from `env` to the measured `MjData`.
        other_paths: The attribute paths to its other `MjData` objects.
    """

    def __init__(self, env: object, measured_path: str, other_paths: Sequence[str]) -> None:
        self._env, self._measured_path, self._other_paths = env, measured_path, other_paths
        self._has_conventional_name = measured_path.rpartition(".")[2].lstrip("_") == "data"
        self._final_states: dict[int, tuple[float, bytes]] = {}

    def __enter__(self) -> Self:
        self._measured_state = _get_state(operator.attrgetter(self._measured_path)(self._env))
        self._stepped_ids: set[int] = set()
        self._outer_hook = set_default_hook(self._run_substeps)
        return self

    def __exit__(self, *_: object) -> None:
        set_default_hook(self._outer_hook)
        del self._outer_hook

    def _run_substeps(
        self, step_function: StepFunction, model: mujoco.MjModel, data: mujoco.MjData, nstep: int
    ) -> None:
        if id(data) not in self._stepped_ids:
            self._stepped_ids.add(id(data))
            self._check_is_scratch_data(data)
        for _ in range(nstep):
            step_function(model, data)
        self._final_states[id(data)] = _get_state(data)

    def _check_is_scratch_data(self, data: mujoco.MjData) -> None:
        paths = [path for path in self._other_paths if operator.attrgetter(path)(self._env) is data]
        is_continued = self._measured_state != _get_state(data) == self._final_states.get(id(data))
        if is_continued or (paths and not self._has_conventional_name):
            description = f"`{paths[0]}`" if paths else "a second MjData"
            raise SimulationError(
                f"the env steps {description}, but costs are measured on `{self._measured_path}`;"
                " use a single MjData stored in `self.data`, or one sm.CostMonitor per MjData"
            )


def _get_state(data: mujoco.MjData) -> tuple[float, bytes]:
    return data.time, data.qpos.tobytes()
