"""Measurement of the final pose of an episode.

After `mj_step`, the Cartesian poses in `MjData` are those of the start of the substep, so no
recorded substep contains the final pose.
"""

import dataclasses
import functools
from collections.abc import Mapping

import mujoco
import numpy as np

from safe_mujoco.costs import Cost, CostSet, KeepOut, Readings, Speed
from safe_mujoco.wrappers.cost_layer import POSE_FIELDS


class FinalPoseChecker:
    """Evaluates `KeepOut` and `Speed` costs with `measure="steps"` on an episode's final state."""

    def __init__(self, model: mujoco.MjModel, costs: Mapping[str, Cost], cost_set: CostSet) -> None:
        self._model, self._fields = model, cost_set.fields
        self._bound_costs = {
            name: cost_set.bound_costs[name]
            for name, cost in costs.items()
            if isinstance(cost, KeepOut | Speed) and cost.measure == "steps"
        }

    @functools.cached_property
    def _scratch_data(self) -> mujoco.MjData:
        return mujoco.MjData(self._model)

    def add_violations(
        self,
        data: mujoco.MjData,
        readings: Readings,
        costs: dict[str, np.ndarray],
        measurements: dict[str, np.ndarray],
    ) -> None:
        """Update `costs` and the last substep of `measurements` in place from the state in `data`.

        `readings` are those of the last control step; they supply the fields other than poses.
        """
        if not self._bound_costs:
            return
        for name in (*POSE_FIELDS, "qvel"):
            getattr(self._scratch_data, name)[:] = getattr(data, name)
        for run_stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_flex, mujoco.mj_comVel):
            run_stage(self._model, self._scratch_data)
        poses = {name: getattr(self._scratch_data, name)[None] for name in self._fields}
        final_readings = dataclasses.replace(readings, **poses)
        for name, bound_cost in self._bound_costs.items():
            final_measurement = bound_cost.measurement_function(final_readings)[0]
            measurements[name][-1] = np.maximum(measurements[name][-1], final_measurement)
            costs[name] = bound_cost.compute_cost(measurements[name], readings.dt)
