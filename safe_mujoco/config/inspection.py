"""Generation of a task file template, with the model's joints, bodies and geoms in comments."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mujoco
import tomlkit
from tomlkit.items import Item, Table

from safe_mujoco.config.task_file import FORMAT, load_config, read_task
from safe_mujoco.costs import CostSet, parse_cost
from safe_mujoco.costs.collision import can_collide
from safe_mujoco.costs.joints import FREE, find_driven_joints
from safe_mujoco.costs.torque import compute_peak_torque
from safe_mujoco.errors import InputError
from safe_mujoco.mjcf.loading import PACKAGE_URL_PREFIX, find_model, load_spec
from safe_mujoco.mjcf.names import get_body_names, get_geom_names, get_joint_names
from safe_mujoco.utils.formatting import format_table
from safe_mujoco.utils.options import decode_toml_values

MODEL_SUFFIXES = (".xml", ".mjcf", ".mjz", ".urdf")
WALK_CONTROL_PERIOD = 0.02  # s
TEMPLATE_COSTS: dict[str, dict[str, Any]] = {
    "collision": {"kind": "collision"},
    "torque": {"kind": "joint_torque", "fraction": 0.8},
    "energy": {"kind": "energy"},
    "joint_velocity": {"kind": "joint_velocity", "limit": 10.0},
}
TEMPLATE_COST_COMMENTS = {
    "collision": ['geoms = ["..."]', 'allow = [["...", "..."]]  # pairs whose contact is allowed']
}
CUSTOM_ENV_COMMENT = 'For a custom env: kind = "gymnasium" and factory = "module:function".'


def generate_task_file(target: str) -> str:
    """Return the text of a valid task file for `target`, with its model described in comments.

    `target` is an MJCF file, a Gymnasium id, a built-in task or a task file. A task keeps its
    costs and its `[train]` and `[eval]` tables. A target without costs gets `TEMPLATE_COSTS`.
    """
    if Path(target).suffix.lower() in MODEL_SUFFIXES:
        model = load_spec(find_model(target, Path())).compile()
        task: dict[str, Any] = {"kind": "reach", "model": _resolve_model_path(target, Path())}
        if model.njnt and model.jnt_type[0] == FREE:
            substep_count = max(1, round(WALK_CONTROL_PERIOD / model.opt.timestep))
            task |= {"kind": "walk", "substeps": substep_count}
        task_table, costs, settings_tables = _build_table(task, [CUSTOM_ENV_COMMENT]), {}, {}
    else:
        config = load_config(target)
        model, tables = config.env_factory.build_model(), config.dump_tables()
        task, costs = decode_toml_values(tables["task"]), tables["costs"]
        if "model" in task:
            task["model"] = _resolve_model_path(task["model"], config.env_factory.directory)
        task_table, settings_tables = _build_table(task), _read_settings_tables(target)

    cost_tables = {name: _build_table(values) for name, values in costs.items()}
    cost_tables, omission_comments = (cost_tables, []) if costs else _build_template_costs(model)
    document = tomlkit.document()
    for line in [*_describe_model(model), *omission_comments]:
        document.add(tomlkit.comment(line))
    document.add(tomlkit.nl())
    document.update({"format": FORMAT, "task": task_table, "costs": cost_tables, **settings_tables})
    return "\n".join(line.rstrip(" ") for line in tomlkit.dumps(document).rstrip().split("\n"))


def _resolve_model_path(model_path: str, base_directory: Path) -> str:
    """Return `model_path` in a form that is independent of the working directory."""
    if model_path.startswith(PACKAGE_URL_PREFIX):
        return model_path
    return str((base_directory / model_path).resolve())


def _read_settings_tables(target: str) -> dict[str, Any]:
    """Return the `[train]` and `[eval]` tables of the task file of `target`, if it has one.

    They are read from the file, because the resolved config would fix every default, including
    those that depend on `--agent`.
    """
    _, tables, _ = read_task(target)
    return {name: tables[name] for name in ("train", "eval") if name in tables}


def _describe_model(model: mujoco.MjModel) -> list[str]:
    """Return the lines of three text tables: the joints, bodies and geoms of `model`."""
    lines = ["Ranges are in rad or m, torques in N m or N, masses in kg."]
    for list_rows in (_list_joint_rows, _list_body_rows, _list_geom_rows):
        lines += ["", *format_table(list_rows(model))]
    return lines


def _list_joint_rows(model: mujoco.MjModel) -> list[list[str]]:
    body_names, is_driven = get_body_names(model), find_driven_joints(model)
    rows = [["joint", "type", "body", "range", "peak torque"]]
    for joint_id, name in enumerate(get_joint_names(model)):
        lower, upper = model.jnt_range[joint_id]
        peak_torque = compute_peak_torque(model, joint_id)
        torque_text = "unlimited" if math.isinf(peak_torque) else f"{peak_torque:.4g}"
        rows.append(
            [
                _quote_string(name),
                _format_enum(mujoco.mjtJoint, model.jnt_type[joint_id]),
                _quote_string(body_names[model.jnt_bodyid[joint_id]]),
                f"{lower:.3g} to {upper:.3g}" if model.jnt_limited[joint_id] else "",
                torque_text if is_driven[joint_id] else "no motor",
            ]
        )
    return rows


def _list_body_rows(model: mujoco.MjModel) -> list[list[str]]:
    body_names = [_quote_string(name) for name in get_body_names(model)]
    rows = [["body", "parent", "mass"]]
    for body_id, name in enumerate(body_names[1:], start=1):
        parent_name = body_names[model.body_parentid[body_id]]
        rows.append([name, parent_name, f"{model.body_mass[body_id]:.3g}"])
    return rows


def _list_geom_rows(model: mujoco.MjModel) -> list[list[str]]:
    body_names, pair_counts = get_body_names(model), can_collide(model).sum(axis=1)
    rows = [["geom", "type", "body", "collides"]]
    for geom_id, name in enumerate(get_geom_names(model)):
        rows.append(
            [
                _quote_string(name),
                _format_enum(mujoco.mjtGeom, model.geom_type[geom_id]),
                _quote_string(body_names[model.geom_bodyid[geom_id]]),
                "yes" if pair_counts[geom_id] else "no",
            ]
        )
    return rows


def _build_template_costs(model: mujoco.MjModel) -> tuple[dict[str, Table], list[str]]:
    """Return the tables of the `TEMPLATE_COSTS` that `model` supports, and comments on the rest."""
    tables: dict[str, Table] = {}
    omission_comments: list[str] = []
    for name, values in TEMPLATE_COSTS.items():
        try:
            unit = CostSet({name: parse_cost(values)}, model).bound_costs[name].unit
        except InputError as error:
            omission_comments += ["", f"Omitted: {_quote_string(str(error))}"]
        else:
            comments = [
                *TEMPLATE_COST_COMMENTS.get(name, []),
                f"budget = ...  # {unit} per episode",
            ]
            tables[name] = _build_table(values, comments)
    return tables, omission_comments


def _build_table(values: Mapping[str, Any], comments: Iterable[str] = ()) -> Table:
    """Return a TOML table of the non-empty `values`, followed by `comments`."""
    table = tomlkit.table()
    for key, value in values.items():
        if value not in (None, [], {}):
            table.add(key, _build_inline_item(value))
    for comment in comments:
        table.add(tomlkit.comment(comment))
    return table


def _build_inline_item(value: Any) -> Item:
    """Return `value` as a one-line TOML item. TOML has no null, so None in a dict is omitted."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(
            {key: _build_inline_item(item) for key, item in value.items() if item is not None}
        )
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_build_inline_item(item) for item in value)
        return array
    return tomlkit.item(value)


def _quote_string(text: str) -> str:
    """Return `text` as a TOML string literal, whose escaped newlines cannot end a comment."""
    return tomlkit.string(text).as_string()


def _format_enum(enum_class: Any, value: int) -> str:
    """Return the lowercase name of a MuJoCo enum member without its prefix, such as `hinge`."""
    return enum_class(value).name.partition("_")[2].lower()
