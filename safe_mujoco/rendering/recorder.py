"""A Gymnasium wrapper that writes a video of each episode of an env with costs."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat, override

import gymnasium as gym

from safe_mujoco.errors import InputError, make_unknown_name_error
from safe_mujoco.rendering.encoding import FRAME_RATES
from safe_mujoco.rendering.env_recording import EnvRecording
from safe_mujoco.rendering.events import has_violation
from safe_mujoco.rendering.trace import TRACE_SUFFIX, Trace
from safe_mujoco.rendering.video import parse_render_options, render
from safe_mujoco.wrappers.cost_layer import find_cost_layer

OUTPUT_FORMATS = [suffix[1:] for suffix in (*FRAME_RATES, TRACE_SUFFIX)]


class ViolationRecorder(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Writes `episode-N.mp4` when an episode ends or is interrupted by `reset` or `close`.

    Args:
        env: A built-in task, or an env with a `CostWrapper` anywhere in its wrapper stack.
        output_directory: The directory for the files. `N` continues from the highest index in it,
            so no file is overwritten.
        only_violations: Whether to write only episodes that violate a limit or exceed a budget.
        format: `mp4`, `gif`, `png`, or `trace` to render later.
        **options: The options of `render`, except `reel` and `time`.
    """

    def __init__(
        self,
        env: gym.Env,
        output_directory: str | Path,
        only_violations: bool = False,
        format: str = "mp4",
        **options: Any,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            output_directory=output_directory,
            only_violations=only_violations,
            format=format,
            **options,
        )
        if not isinstance(env, gym.Env) or (cost_layer := find_cost_layer(env)) is None:
            raise InputError(
                f"env must be a single Gymnasium env with costs, got {type(env).__name__};"
                " wrap it in CostWrapper"
            )
        gym.Wrapper.__init__(self, env)
        if format not in OUTPUT_FORMATS:
            raise make_unknown_name_error("format", format, OUTPUT_FORMATS)
        if unsupported := [key for key in options if format == "trace" or key in ("reel", "time")]:
            raise InputError(
                f"ViolationRecorder does not take {', '.join(unsupported)} with format={format!r};"
                " record with format='trace' and pass these options to render"
            )
        if format != "trace":
            parse_render_options(Path(output_directory, f"episode.{format}"), options)
        cost_layer.get_simulation()  # raises early if the env has no MuJoCo simulation
        self.output_directory = Path(output_directory).absolute()
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self.paths: list[Path] = []
        """The files written so far."""
        self._only_violations, self._format, self._options = only_violations, format, options
        self._cost_layer, self._recording = cost_layer, None
        cost_layer.listeners.append(self._record_step)

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._finish_episode(is_interrupted=True)
        result = self.env.reset(seed=seed, options=options)
        self._recording = EnvRecording(self._cost_layer)
        return result

    @override
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._recording is None:  # an inner wrapper autoresets in this step
            result = self.env.step(action)
            self._recording = EnvRecording(self._cost_layer)
            return result
        result = self.env.step(action)
        if result[-3] or result[-2]:  # terminated or truncated
            self._finish_episode(is_interrupted=False)
        return result

    @override
    def close(self) -> None:
        try:
            self._finish_episode(is_interrupted=True)
        finally:
            self.env.close()

    def _record_step(self, info: dict[str, Any]) -> None:
        if self._recording is not None:
            self._recording.add_step(info)

    def _finish_episode(self, is_interrupted: bool) -> None:
        recording, self._recording = self._recording, None
        if recording is None or not recording.step_count:
            return
        trace = recording.build_trace()
        if has_violation(trace) or not self._only_violations:
            episode_index, path = self._create_episode_file()
            env_name = self.spec.id if self.spec else type(self.unwrapped).__name__
            title = f"{env_name}: episode {episode_index}{', cut short' if is_interrupted else ''}"
            self._write_episode(replace(trace, title=title), path)

    def _create_episode_file(self) -> tuple[int, Path]:
        """Create the next episode's empty file, and return its index and path.

        The creation is exclusive, because the envs of a vector env may share the directory.
        """
        paths = self.output_directory.iterdir()
        matches = (re.match(r"episode-(\d+)\.", path.name) for path in paths)
        episode_index = max((int(match[1]) + 1 for match in matches if match), default=0)
        path = self.output_directory / f"episode-{episode_index}.{self._format}"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return self._create_episode_file()
        return episode_index, path

    def _write_episode(self, trace: Trace, path: Path) -> None:
        try:
            if self._format == "trace":
                trace.save(path)
            else:  # the current OpenGL context is thread-local, and the env may use this thread's
                with ThreadPoolExecutor(1) as executor:
                    executor.submit(render, trace, path, **self._options).result()
        except BaseException:
            path.unlink()
            raise
        self.paths.append(path)
