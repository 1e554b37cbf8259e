"""Writing an episode's pictures to a video file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np

from harness.errors import UserError

_ENCODINGS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}


def check_path(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS:
        raise UserError(f"The video {path} must end in {' or '.join(_ENCODINGS)}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent} for the video.")


def write(path: Path, pictures: Iterator[np.ndarray], pictures_per_second: float) -> None:
    try:
        first = next(pictures)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"Cannot draw this environment: {error}") from error
    path.write_bytes(b"")  # ffmpeg would only log that it cannot write there.
    codec, pixel_format = _ENCODINGS[path.suffix.lower()]
    encoder = imageio_ffmpeg.write_frames(
        str(path.absolute()),
        size=(first.shape[1], first.shape[0]),
        fps=pictures_per_second,
        codec=codec,
        pix_fmt_out=pixel_format,
        quality=8,
        macro_block_size=2,
        ffmpeg_log_level="error",
    )
    encoder.send(None)
    try:
        for picture in itertools.chain([first], pictures):
            encoder.send(np.ascontiguousarray(picture))
    finally:
        encoder.close()
