"""Resolving the `[costs]` tables of a task file."""

from typing import Any, NoReturn, override

from safe_mujoco.config.tables import Table, get_table, merge_tables, validate_table
from safe_mujoco.costs import KINDS, Cost, dump_cost, resolve_cost_class
from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.utils.options import Keywords


class UntrustedCost(Cost):
    """Stands in for a user's cost class that may not be imported."""

    table: Keywords
    """The cost's whole table, with its `kind`."""

    @override
    def bind_to_model(self, binding: Any) -> NoReturn:
        raise InputError(f"the cost class {self.table['kind']!r} is not trusted")


def resolve_costs(file_tables: Table, overrides: Table, trust_code: bool) -> dict[str, Cost]:
    """Return the costs by name. An override is a table to merge, or a `Cost` that replaces one."""
    costs: dict[str, Cost] = {}
    for name, value in (file_tables | overrides).items():
        if isinstance(value, Cost):
            costs[name] = value
            continue
        if isinstance(value, type):
            raise InputError(f"cost {name!r} is a class; give an instance: {value.__name__}(...)")
        table = merge_tables(
            *(get_table(layer, name, "costs.") for layer in (file_tables, overrides))
        )
        if "kind" not in table:
            if file_tables and name not in file_tables:
                raise make_unknown_name_error("cost", name, file_tables)
            raise InputError(f"[costs.{name}] needs a kind, one of: {', '.join(KINDS)}")
        if ":" in (kind := str(table["kind"])) and not trust_code:
            costs[name] = UntrustedCost(table=table)
            continue
        try:
            cost_class = resolve_cost_class(kind)
        except InputError as error:
            raise InputError(f"[costs.{name}] {error}") from None
        options = {key: table[key] for key in table if key != "kind"}
        costs[name] = validate_table(f"costs.{name}", options, cost_class)
    return costs


def dump_costs(costs: dict[str, Cost]) -> Table:
    """Invert `resolve_costs`, with JSON values."""
    return {
        name: dict(cost.table) if isinstance(cost, UntrustedCost) else dump_cost(cost)
        for name, cost in costs.items()
    }
