"""Generation of a self-contained HTML report from one or more runs."""

import base64
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from safe_mujoco.errors import InputError
from safe_mujoco.evaluation.formatting import format_percentage
from safe_mujoco.evaluation.report import Report
from safe_mujoco.rendering.palette import get_hex_color
from safe_mujoco.rendering.video import get_events_path, render
from safe_mujoco.reporting.plots import (
    plot_cost_distributions,
    plot_lagrange_multipliers,
    plot_training_curves,
)
from safe_mujoco.training.run import Run, load
from safe_mujoco.training.trust import check_trusted
from safe_mujoco.utils.files import atomic_write
from safe_mujoco.utils.formatting import format_number
from safe_mujoco.utils.logging import get_logger


@dataclass(frozen=True)
class RunSection:
    """The template data for one run."""

    label: str
    run: Run
    report: Report
    metric_rows: list[dict[str, Any]]
    distributions_svg: bytes
    multipliers_svg: bytes | None
    episode_index: int | None
    """The episode that `video` and `violation_events` belong to."""
    video: bytes | None
    violation_events: list[dict[str, Any]]


def write_report(
    runs: Run | str | Path | Sequence[Run | str | Path],
    path: str | Path | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    trust_code: bool = False,
) -> Path:
    """Evaluate each run as `evaluate` does, write a self-contained HTML file, and return its path.

    Args:
        runs: One or more runs, each a `Run`, a run directory or the name of a built-in task.
        path: The output file. The default is `report.html` in the first run's directory, or
            `comparison.html` for several runs.
        episodes: The episode count. The default is that of each run's final evaluation.
        seed: The evaluation seed.
        trust_code: Passed to `load`.
    """
    inputs = [runs] if isinstance(runs, Run | str | Path) else runs
    loaded_runs = [
        run if isinstance(run, Run) else load(run, trust_code=trust_code) for run in inputs
    ]
    if not loaded_runs:
        raise InputError("runs is empty; pass at least one run")
    default_name = "comparison.html" if len(loaded_runs) > 1 else "report.html"
    path = Path(path or loaded_runs[0].get_output_path(default_name))
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"cannot write a report to {path}; pass a file path ending in .html")
    with atomic_write(path) as temp_path:
        sections = [_build_section(run, episodes, seed) for run in loaded_runs]
        curves = [
            (section.label, section.metric_rows, section.report)
            for section in sections
            if section.metric_rows
        ]
        training_svg = plot_training_curves(curves) if curves else None
        html = _load_template().render(sections=sections, training_svg=training_svg)
        temp_path.write_text(html, "utf-8")
    return path


def _build_section(run: Run, episode_count: int | None, seed: int) -> RunSection:
    """Evaluate `run`, render its worst episode and plot its figures."""
    label = str(run.path or run.config.name)
    check_trusted(run.config)
    get_logger().info(f"Evaluating {label}")
    (episodes, report), metric_rows = run.run_evaluation(episode_count, seed), run.read_metrics()
    episode_index, video, events = None, None, []
    if run.config.env_factory.can_record:
        episode_index, trace = run.record_episode("worst", episode_count, seed)
        with tempfile.TemporaryDirectory() as temp_directory:
            path = render(trace, Path(temp_directory, "worst.mp4"))
            video, events = path.read_bytes(), json.loads(get_events_path(path).read_bytes())
    return RunSection(
        label=label,
        run=run,
        report=report,
        metric_rows=metric_rows,
        distributions_svg=plot_cost_distributions(episodes, report),
        multipliers_svg=plot_lagrange_multipliers(metric_rows, report) if report.prices else None,
        episode_index=episode_index,
        video=video,
        violation_events=[event for event in events if event["kind"] != "use"],
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": lambda value: format_number(value, 4),
        "format_percentage": format_percentage,
        "encode_base64": lambda data: base64.b64encode(data).decode(),
        "get_hex_color": get_hex_color,
    }
    return environment.get_template("page.html")
