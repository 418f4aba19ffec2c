"""The names of a model's elements, and their selection by glob patterns."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

import mujoco
import numpy as np
from pydantic import BeforeValidator, Field

from safe_mujoco.errors import InputError, format_suggestions

Patterns = Annotated[
    Sequence[str] | str,
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
"""One glob pattern or several. After validation, the value is always a sequence."""


def get_body_names(model: mujoco.MjModel) -> list[str]:
    """Return the name of each body. An unnamed body gets a name such as `body3`."""
    return [model.body(body_id).name or f"body{body_id}" for body_id in range(model.nbody)]


def get_geom_names(model: mujoco.MjModel) -> list[str]:
    """Return the name of each geom. An unnamed geom gets a name such as `torso/geom3`."""
    body_names = get_body_names(model)
    return [
        model.geom(geom_id).name or f"{body_names[body_id]}/geom{geom_id}"
        for geom_id, body_id in enumerate(model.geom_bodyid)
    ]


def get_joint_names(model: mujoco.MjModel) -> list[str]:
    """Return the name of each joint. An unnamed joint gets a name such as `joint3`."""
    return [model.joint(joint_id).name or f"joint{joint_id}" for joint_id in range(model.njnt)]


def get_collider_names(model: mujoco.MjModel) -> list[str]:
    """Return the names of the geoms, followed by those of the flexes."""
    flex_names = [
        mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, flex_id) or f"flex{flex_id}"
        for flex_id in range(model.nflex)
    ]
    return get_geom_names(model) + flex_names


def select_names(element_type: str, patterns: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return the sorted indices of the `names` that match any of the glob `patterns`.

    Raises:
        InputError: If a pattern matches no name. The message includes `element_type`.
    """
    indices: set[int] = set()
    for pattern in patterns:
        # Equality is tested because a name such as `leg[0]` does not match itself as a pattern.
        matches = {
            index
            for index, name in enumerate(names)
            if name == pattern or fnmatchcase(name, pattern)
        }
        if not matches:
            raise InputError(
                f"no {element_type} matches {pattern!r}; {format_suggestions(pattern, names)}"
            )
        indices |= matches
    return sorted(indices)


def get_body_geoms(model: mujoco.MjModel, body_ids: Iterable[int]) -> list[int]:
    """Return the ids of the geoms of `body_ids`, excluding those of their children."""
    return [
        int(model.body_geomadr[body_id]) + offset
        for body_id in body_ids
        for offset in range(model.body_geomnum[body_id])
    ]


def get_link_geoms(model: mujoco.MjModel, body_id: int) -> list[int]:
    """Return the ids of the geoms of `body_id` and of all bodies welded to it."""
    weld_ids = model.body_weldid
    return np.flatnonzero(weld_ids[model.geom_bodyid] == weld_ids[body_id]).tolist()


def get_display_geoms(model: mujoco.MjModel, geom_id: int) -> list[int]:
    """Return the ids that represent `geom_id` in a video: itself and its body's visual meshes.

    If `geom_id` is in a hidden group, all of the body's visual geoms are included.
    """
    visual_ids = [
        index
        for index in get_body_geoms(model, [model.geom_bodyid[geom_id]])
        if not model.geom_contype[index] | model.geom_conaffinity[index]
    ]
    mesh_ids = [index for index in visual_ids if model.geom_dataid[index] >= 0]
    is_hidden = model.geom_group[geom_id] > 2
    return [geom_id, *(visual_ids if is_hidden else mesh_ids)]


def find_moving_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the bodies that a joint or a mocap body moves."""
    return (model.body_weldid != 0) | (model.body_mocapid[model.body_rootid] >= 0)


def find_moving_colliders(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the geoms that can move, followed by True for each flex."""
    return np.append(find_moving_bodies(model)[model.geom_bodyid], np.ones(model.nflex, bool))


def _add_jointless_children(model: mujoco.MjModel, body_ids: Iterable[int]) -> list[int]:
    """Return `body_ids` with their rigidly attached descendants, except for the world body's."""
    selected_ids = set(body_ids)
    is_jointless = (model.body_jntnum == 0) & (model.body_mocapid < 0) & (model.body_parentid != 0)
    for child_id in np.flatnonzero(is_jointless).tolist():  # a parent's id is below its child's
        if model.body_parentid[child_id] in selected_ids:
            selected_ids.add(child_id)
    return sorted(selected_ids)


class GeomSelector:
    """Resolves patterns to geom and flex ids. A body resolves to its geoms.

    With `includes_children`, a body also resolves to the geoms of its jointless descendants.
    """

    def __init__(self, model: mujoco.MjModel, includes_children: bool = True) -> None:
        self._model, self._includes_children = model, includes_children
        self._collider_names, self._body_names = get_collider_names(model), get_body_names(model)

    def select_monitored_geoms(
        self, geom_patterns: Iterable[str] | None, body_patterns: Iterable[str] | None
    ) -> list[tuple[str, list[int]]]:
        """Return each pattern with its ids. If both arguments are None, select all that move."""
        if geom_patterns is None and body_patterns is None:
            return [("*", np.flatnonzero(find_moving_colliders(self._model)).tolist())]
        geom_matches = [
            (pattern, select_names("geom", [pattern], self._collider_names))
            for pattern in geom_patterns or ()
        ]
        body_matches = [
            (pattern, self.get_body_geoms(select_names("body", [pattern], self._body_names)))
            for pattern in body_patterns or ()
        ]
        return geom_matches + body_matches

    def select_geoms_or_bodies(self, pattern: str) -> list[int]:
        """Return the ids of the geoms that match `pattern`, or else those of matching bodies."""
        collider_ids, body_ids = self._match_pattern(pattern)
        return collider_ids or self.get_body_geoms(body_ids)

    def select_obstacles(self, pattern: str) -> list[int]:
        """Return the id of the geom named `pattern`, or the ids of all matching geoms and bodies.

        The world body includes every body that is fixed to it.
        """
        if pattern in self._collider_names:
            return self.select_geoms_or_bodies(pattern)
        collider_ids, body_ids = self._match_pattern(pattern)
        if 0 in body_ids:
            body_ids += np.flatnonzero(~find_moving_bodies(self._model)).tolist()
        return sorted({*collider_ids, *self.get_body_geoms(body_ids)})

    def get_body_geoms(self, body_ids: Sequence[int]) -> list[int]:
        """Return the geom ids to which `body_ids` resolve."""
        if self._includes_children:
            body_ids = _add_jointless_children(self._model, body_ids)
        return get_body_geoms(self._model, body_ids)

    def _match_pattern(self, pattern: str) -> tuple[list[int], list[int]]:
        """Return the ids of the colliders, and those of the bodies, that match `pattern`."""
        collider_count = len(self._collider_names)
        indices = select_names("geom or body", [pattern], self._collider_names + self._body_names)
        return (
            [index for index in indices if index < collider_count],
            [index - collider_count for index in indices if index >= collider_count],
        )
