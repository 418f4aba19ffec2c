"""JSON serialization of an `EnvSpec` whose `costs` argument contains `Cost` objects."""

from dataclasses import fields, replace
from typing import override

from gymnasium.envs.registration import EnvSpec

from safe_mujoco.costs import Cost, dump_cost


class TaskEnvSpec(EnvSpec):
    """An `EnvSpec` whose `to_json` writes each `Cost` object as the table of a task file."""

    @override
    def to_json(self) -> str:
        tables = {
            name: dump_cost(cost) if isinstance(cost, Cost) else cost
            for name, cost in self.kwargs["costs"].items()
        }
        return EnvSpec.to_json(replace(self, kwargs=self.kwargs | {"costs": tables}))


class SerializableSpecMixin:
    """Converts the `spec` that `gym.make` or `gym.make_vec` assigns to a `TaskEnvSpec`."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that recreates this env, or None if it was constructed directly."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None and "costs" in spec.kwargs:
            spec = TaskEnvSpec(
                **{field.name: getattr(spec, field.name) for field in fields(spec) if field.init}
            )
        self._spec = spec
