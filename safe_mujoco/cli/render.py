"""The `safe-mujoco render` subcommand."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from safe_mujoco.cli.options import EpisodeCount, EpisodeSeed, StyleFlags, TrustCodeFlag
from safe_mujoco.errors import InputError


def render_episode(
    paths: list[Path],
    /,
    *,
    episode: str | None = None,
    episode_count: EpisodeCount = None,
    seed: EpisodeSeed = None,
    output_path: Annotated[Path | None, Parameter(name="--out")] = None,
    trust_code: TrustCodeFlag = False,
    style_flags: StyleFlags = None,
) -> None:
    """Render an episode with its violations highlighted; several inputs appear side by side.

    Args:
        paths: Run directories or built-in tasks, or .trace files.
        episode: worst (default), typical, best or an episode index.
        output_path: An .mp4, .gif, .png or .trace file. By default, in the run directory.
    """
    style = style_flags or {}
    flags = {"episode": episode, "episodes": episode_count, "seed": seed}
    selection: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    trace_paths = [path for path in paths if path.suffix.lower() == ".trace" or path.is_file()]
    suffix = f"{'-compared' * (len(paths) > 1)}{'-reel' * ('reel' in style)}.mp4"
    if trace_paths:
        from safe_mujoco.rendering.video import render

        if selection or len(trace_paths) < len(paths):
            raise InputError(
                f"{trace_paths[0]} is a trace of one episode, so it takes no runs, --episode,"
                " --episodes or --seed; give only traces, or only runs"
            )
        print(render(paths, output_path or paths[0].with_name(paths[0].stem + suffix), **style))
        return
    from safe_mujoco.training.run import load

    run, *other_runs = (load(path, trust_code=trust_code) for path in paths)
    selector = selection.get("episode", "worst")
    selection["episode"] = int(selector) if selector.removeprefix("-").isdecimal() else selector
    output_path = output_path or run.get_output_path(f"episode-{selector}{suffix}")
    print(run.render(output_path, beside=other_runs, **selection, **style))
