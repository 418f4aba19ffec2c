"""The `safe-mujoco tasks` subcommand."""

import tomllib

from safe_mujoco.catalog import list_built_in_tasks


def list_tasks() -> None:
    """List the built-in tasks with their budgets and file paths."""
    for name, path in list_built_in_tasks().items():
        costs = tomllib.loads(path.read_text(encoding="utf-8"))["costs"]
        budgets = ", ".join(f"{key} {cost.get('budget', '-')}" for key, cost in costs.items())
        print(f"{name}  (budgets: {budgets})  {path}")
