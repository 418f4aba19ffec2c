"""Progress on stderr: a live bar on a terminal, and a few plain lines in a pipe."""

from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from safe_mujoco.utils.formatting import format_number
from safe_mujoco.utils.logging import get_logger

PLAIN_LINE_COUNT = 10


class TrainingProgress:
    """Shows the reward and the costs against `budgets`, over `update_count` updates."""

    def __init__(
        self, budgets: Mapping[str, float | None], update_count: int, completed_count: int = 0
    ) -> None:
        self._budgets, self._update_count = budgets, update_count
        console = Console(stderr=True)
        self._bar = Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=console)
        self._task = self._bar.add_task("Training", total=update_count, completed=completed_count)
        self._live = Live(self._bar, console=console) if console.is_interactive else None

    def __enter__(self) -> Self:
        if self._live is not None:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()

    def log_row(self, row: Mapping[str, Any]) -> None:
        """Show one row of metrics."""
        update, line = row["update"], Text(f"reward {format_number(row['reward'])}")
        for name, budget in self._budgets.items():
            cost = row["costs"][name]
            text = f"  {name} {format_number(cost)}"
            if budget is None:
                line.append(text)
            else:
                line.append(f"{text}/{budget:g}", "red" if cost > budget else "green")
        if row["physics_failures"]:
            line.append(f"  physics failed {row['physics_failures']} times", "red")
        line.append(f"  {row['steps'] / row['seconds']:,.0f} steps/s", "dim")

        if self._live is not None:
            self._bar.update(self._task, completed=update)
            self._live.update(Group(self._bar, line))
        elif update * PLAIN_LINE_COUNT % self._update_count < PLAIN_LINE_COUNT:
            get_logger().info(f"{update / self._update_count:4.0%}  {line.plain}")
