"""Contact sensors, through which `mujoco.batch` exposes the forces that costs require."""

from collections.abc import Collection

import mujoco

from safe_mujoco.costs.base import Pair
from safe_mujoco.costs.pools import ContactPool, GeomGroup
from safe_mujoco.costs.readings import CONTACT_POINT_COUNT, Array, uses_rk4

_DATA_FORCE, _DATA_POSITION, _DATA_NORMAL = 2, 16, 32  # bits of a contact sensor's `data` attribute
_REDUCE_MAX_FORCE, _REDUCE_NET_FORCE = 2, 3  # the values of its `reduce` attribute
MAX_PAIR_SENSORS = 1000
_POINT_SENSOR_PREFIX = "safe_mujoco/contact_points"
_GEOM_OBJECT = mujoco.mjtObj.mjOBJ_GEOM


def can_use_sensors(model: mujoco.MjModel, contacts: Collection[Pair | ContactPool]) -> bool:
    """Return whether sensors can measure the forces of `contacts`, and faster than a replay.

    A sensor reads only the first stage of RK4, and cannot refer to a flex. Each sensor scans all
    contacts, so the time for all pairs grows faster than the square of the geom count.
    """
    pairs = [contact for contact in contacts if not isinstance(contact, ContactPool)]
    if len(pairs) < len(contacts):  # a cost creates pools only where sensors are exact
        return True
    if not 0 < len(pairs) <= MAX_PAIR_SENSORS or uses_rk4(model):
        return False
    return all(max(pair) < model.ngeom for pair in pairs)


def compile_with_contact_sensors(
    spec: mujoco.MjSpec,
    contacts: Collection[Pair | ContactPool],
    point_pairs: Collection[Pair] = (),
) -> mujoco.MjModel:
    """Compile a copy of `spec` whose last sensors measure the force of each pair or pool.

    Those sensors are omitted if `can_use_sensors` returns False. They follow one sensor for the
    contact points of each of `point_pairs`.
    """
    spec = spec.copy()
    sensed_contacts = contacts if can_use_sensors(model := spec.compile(), contacts) else ()
    if not sensed_contacts and not point_pairs:
        return model
    geoms, bodies = (
        {element.id: element for element in elements} for elements in (spec.geoms, spec.bodies)
    )

    def ensure_name(group: GeomGroup) -> str:
        """Return the name of the geom or body of `group`, and assign one if it has none."""
        element = (geoms if group.object_type == _GEOM_OBJECT else bodies)[group.id]
        element.name = element.name or f"safe_mujoco/{group.id}"
        return element.name

    def add_sensor(contact: Pair | ContactPool, parameters: list[int], name: str = "") -> None:
        """Add a contact sensor; `parameters` are its `data`, `reduce` and `num` attributes."""
        first, second = (
            contact
            if isinstance(contact, ContactPool)
            else (GeomGroup(_GEOM_OBJECT, geom_id) for geom_id in contact)
        )
        spec.add_sensor(
            name=name,
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=first.object_type,
            objname=ensure_name(first),
            reftype=second.object_type,
            refname=ensure_name(second),
            intprm=parameters,
        )

    point_data = _DATA_FORCE | _DATA_POSITION | _DATA_NORMAL
    for index, pair in enumerate(point_pairs):
        parameters = [point_data, _REDUCE_MAX_FORCE, CONTACT_POINT_COUNT]
        add_sensor(pair, parameters, f"{_POINT_SENSOR_PREFIX}{index}")
    for contact in sensed_contacts:
        reduction = _REDUCE_MAX_FORCE if isinstance(contact, ContactPool) else _REDUCE_NET_FORCE
        add_sensor(contact, [_DATA_FORCE, reduction, 1])
    spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    return spec.compile()


def get_contact_points(model: mujoco.MjModel, sensordata: Array, pair_count: int) -> Array:
    """Return the view of `sensordata`, `[..., nsensordata]`, that is `Readings.contact_points`."""
    sensor = model.sensor(f"{_POINT_SENSOR_PREFIX}0")
    values = sensordata.narrow(-1, int(sensor.adr[0]), pair_count * int(sensor.dim[0]))
    return values.unflatten(-1, (pair_count, CONTACT_POINT_COUNT, 3, 3))
