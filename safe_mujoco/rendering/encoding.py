"""Streaming encoding of frames to an MP4, GIF or PNG file."""

import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

FRAME_RATES = {".mp4": 25.0, ".gif": 12.5, ".png": 25.0}


def encode_frames(frames: Iterator[np.ndarray], temp_path: Path) -> None:
    """Write RGB `frames`, each `[height, width, 3]`, in the format of the suffix of `temp_path`.

    Intermediate files go to the directory of `temp_path`, which must be a temporary directory.
    """
    fps = FRAME_RATES[temp_path.suffix]
    if temp_path.suffix == ".png":
        Image.fromarray(next(frames)).save(temp_path)
    elif temp_path.suffix == ".mp4":
        _encode_h264(frames, fps, temp_path, "-crf 24 -pix_fmt yuv420p -movflags +faststart")
    else:  # two passes, because in one pass ffmpeg buffers all frames to compute the palette
        video_path, palette_path = temp_path.with_suffix(".mkv"), temp_path.with_suffix(".png")
        _encode_h264(frames, fps, video_path, "-qp 0 -pix_fmt yuv444p")  # lossless
        _run_ffmpeg("-i", video_path, "-vf", "palettegen", palette_path)
        _run_ffmpeg(
            "-i", video_path, "-i", palette_path, "-lavfi", "paletteuse=dither=none", temp_path
        )


def _encode_h264(frames: Iterator[np.ndarray], fps: float, path: Path, output_options: str) -> None:
    first_frame = next(frames)
    height, width, _ = first_frame.shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    arguments = f"{input_options} -c:v libx264 -preset veryfast {output_options}".split()
    _run_ffmpeg(*arguments, path, frames=itertools.chain([first_frame], frames))


def _run_ffmpeg(*arguments: str | Path, frames: Iterator[np.ndarray] | None = None) -> None:
    """Run ffmpeg with `frames` piped to its stdin, and raise `OSError` if it fails."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin is not None
        try:
            for frame in frames or ():
                process.stdin.write(frame.tobytes())
        except BrokenPipeError:
            pass  # ffmpeg exited; its stderr is reported below
        finally:
            stderr = process.communicate()[1].decode(errors="replace")
    if process.returncode or "No space left" in stderr:
        raise OSError(f"ffmpeg could not write the video: {' '.join(stderr.split())}")
