"""A recorded episode, which is the only input of rendering, and its `.trace` file format.

The field names of these dataclasses, or their aliases, are keys of the file format.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, with_config

from safe_mujoco.costs.budget import Budget
from safe_mujoco.errors import InputError, make_format_version_error
from safe_mujoco.rendering.scene import Scene
from safe_mujoco.utils.archive import CORRUPT_FILE_ERRORS, read_archive, write_archive

FORMAT_VERSION = 1
TRACE_SUFFIX = ".trace"
MAX_CONTROL_PERIOD = 60  # s

COST_RECORD_DTYPE = np.dtype(
    [("step", "i4"), ("part", "i4"), ("peak", "f8"), ("amount", "f8"), ("at", "3f4")]
)
"""The cost of one element in one step. The field names are stored in the file.

`part` is the element index, `peak` the maximum measurement over the substeps, `amount` the
element's contribution to the step's discounted cost, and `at` the contact point in m (NaN if the
element is not a contact).
"""


@dataclass(frozen=True)
class Element:
    """One measured element of a cost, such as a joint or a contact pair."""

    name: str
    geom_ids: Annotated[list[int], Field(alias="geoms")]
    limit: float | None
    """None if the cost has only a budget."""
    is_failure: bool = False
    """Whether this is the placeholder for failed steps, which have a cost but no measurement."""

    @property
    def is_violation_source(self) -> bool:
        """Whether any cost of this element is a violation."""
        return self.limit is not None or self.is_failure


@dataclass(frozen=True)
class CostTrace:
    """The values of one cost over an episode, as the env reported them."""

    name: str
    unit: str
    budget: Budget
    measurement_unit: Annotated[str, Field(alias="level_unit")]
    elements: Annotated[list[Element], Field(alias="parts")]
    records: Annotated[np.ndarray, Field(alias="charges")]
    """Records of `COST_RECORD_DTYPE`, sorted by step."""
    region: tuple[list[float], list[float]] | None = None
    """The minimum and maximum corners of a keep-out box, in m."""

    def compute_cumulative_cost(self, step_count: int) -> np.ndarray:
        """Return the cumulative cost after 0, 1, ..., `step_count` steps."""
        step_costs = np.bincount(self.records["step"] + 1, self.records["amount"], step_count + 1)
        return step_costs.cumsum(dtype=float)

    def exceeds_budget(self, total: Any) -> Any:
        """Return whether `total`, a scalar or an array, exceeds the budget.

        The tolerance covers the rounding error from summing the elements' contributions.
        """
        return total > (np.inf if self.budget.total is None else self.budget.total * (1 + 1e-12))

    def select_violation_records(self) -> np.ndarray:
        """Return the records of limit violations and physics failures."""
        element_mask = np.array([element.is_violation_source for element in self.elements], bool)
        return self.records[element_mask[self.records["part"]]]


@dataclass(frozen=True)
class VelocityCommand:
    """The velocity that a task commands one body to follow."""

    body_id: int
    values: np.ndarray
    """`[step_count + 1, 3]`: forward and leftward velocity in m/s, and yaw rate in rad/s.

    They are in the body frame. Row `i` applies during the step that starts at pose `i`.
    """


@with_config(ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The scene, body poses and costs of one episode."""

    scene: Scene
    dt: Annotated[float, Field(ge=1e-6, le=MAX_CONTROL_PERIOD)]
    """The control period, in s."""
    poses: np.ndarray
    """`[step_count + 1, body, 7]`: position and quaternion, at the start and after each step."""
    costs: list[CostTrace]
    title: str = ""
    velocity_command: VelocityCommand | None = None
    """None if the task has no such command; the file then omits the key."""

    @property
    def step_count(self) -> int:
        """The number of control steps."""
        return len(self.poses) - 1

    @property
    def duration(self) -> float:
        """The length of the episode, in s."""
        return self.step_count * self.dt

    def save(self, path: str | Path) -> Path:
        """Write the trace to `path`, which must end in `.trace`, and return the path."""
        path = Path(path)
        if path.suffix.lower() != TRACE_SUFFIX or path.is_dir():
            raise InputError(
                f"cannot save a trace to {path}; pass a file path ending in {TRACE_SUFFIX}"
            )
        # pydantic would warn about NumPy scalars, which write_archive converts.
        fields = _get_type_adapter().dump_python(self, by_alias=True, warnings=False)
        if self.velocity_command is None:
            del fields["velocity_command"]
        write_archive(path, {"format": FORMAT_VERSION, **fields})
        return path

    @staticmethod
    def load(path: str | Path) -> "Trace":
        """Read the trace at `path`. Raise `InputError` if the file is missing or corrupt."""
        if not Path(path).is_file():
            raise InputError(f"trace file {path} does not exist; check the path")
        try:
            fields = read_archive(Path(path))
            if (version := fields.pop("format")) == FORMAT_VERSION:
                trace = _get_type_adapter().validate_python(fields)
                trace._validate_arrays()
                return trace
        except CORRUPT_FILE_ERRORS:
            raise InputError(f"{path} is corrupt or not a trace file; record it again") from None
        raise make_format_version_error(path, version, FORMAT_VERSION)

    def _validate_arrays(self) -> None:
        """Raise `ValueError` unless each array has a valid shape, and each index is in range."""
        frame_count, body_count, pose_size = self.poses.shape
        checks = [
            frame_count and body_count and pose_size == 7 and self.poses.dtype.kind == "f",
            np.isfinite(self.poses).all() and self.poses[..., 3:].any(axis=-1).all(),
            self.costs,
            all(0 <= shape.body_id < body_count for shape in self.scene.shapes),
        ]
        for cost in self.costs:
            records = cost.records
            checks += [
                records.dtype == COST_RECORD_DTYPE and records.ndim == 1,
                ((records["step"] >= 0) & (records["step"] < self.step_count)).all(),
                ((records["part"] >= 0) & (records["part"] < len(cost.elements))).all(),
                np.isfinite(records["amount"]).all(),
                cost.region is None or np.shape(cost.region) == (2, 3),
            ]
        if (command := self.velocity_command) is not None:
            checks += [
                0 <= command.body_id < body_count,
                command.values.shape == (frame_count, 3) and command.values.dtype.kind == "f",
                np.isfinite(command.values).all(),
            ]
        if not all(checks):
            raise ValueError("the trace's arrays are inconsistent")
        self.scene.check_references()


@functools.cache
def _get_type_adapter() -> TypeAdapter[Trace]:
    return TypeAdapter(Trace)
