"""Video, decoded as a stream of sampled, upright frames."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.extras import require_extra
from ..hookspecs import Array

_FEWEST_SAMPLES = 16  # a short clip is sampled more densely, to give about this many
# A cut changes a thumbnail by this many levels on average, and this many times the change before.
_CUT_LEVELS, _CUT_JUMP = 12, 3


class UnreadableVideoError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Sample:
    time: float
    """Seconds from the first frame."""
    image: Array
    """(height, width, 3) RGB."""
    after_cut: bool = False


def sample_video(path: Path, fps: float, notes: list[str]) -> Iterator[Sample]:
    """About `fps` frames a second, or all if it is 0. Damage is described in `notes`."""
    with _opened(path) as (av, container, stream):
        yield from _samples(av, container, stream, fps, notes)


def numbered_frames(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, Array]]:
    """Those of the numbered frames, counted from 1, that the video has."""
    with _opened(path) as (av, container, stream):
        for number, frame in enumerate(islice(_frames(av, container, stream), max(numbers)), 1):
            if number in numbers:
                yield number, _upright(frame, stream)


def count_samples(path: Path, fps: float) -> int:
    """About how many frames `sample_video` will give, by the file's header."""
    with _opened(path) as (av, container, stream):
        rate, _, declared = _declared(av, container, stream)
    sampled = max(_FEWEST_SAMPLES, round(declared * fps / rate)) if fps else declared
    return min(declared, sampled)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, Any]]:
    av = require_extra("av", "video", "Reading video")
    try:
        # An absolute path cannot be taken for one of FFmpeg's protocols.
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise UnreadableVideoError("it has no video stream that can be decoded")
            yield av, container, stream
    except (av.FFmpegError, OSError) as error:
        raise UnreadableVideoError(error.strerror) from None


def _declared(av: Any, container: Any, stream: Any) -> tuple[float, float, int]:
    """The frame rate, the seconds and the number of frames; the last two are 0 if unknown."""
    rate = float(stream.average_rate or stream.guessed_rate or 25)
    seconds = float(stream.duration * stream.time_base) if stream.duration else None
    seconds = seconds or (container.duration or 0) / av.time_base
    return rate, seconds, stream.frames or round(seconds * rate)


def _samples(
    av: Any, container: Any, stream: Any, fps: float, notes: list[str]
) -> Iterator[Sample]:
    rate, seconds, declared = _declared(av, container, stream)
    interval = 1 / fps if fps else 0.0
    if declared:
        interval = min(interval, declared / rate / _FEWEST_SAMPLES)

    cuts, after_cut = _CutFinder(), False
    count, origin, time, due = 0, None, 0.0, 0.0
    for count, frame in enumerate(_frames(av, container, stream), 1):
        stamp = (count - 1) / rate if frame.time is None else frame.time
        origin = stamp if origin is None else origin
        time = stamp - origin if stamp - origin >= time else time + 1 / rate
        after_cut |= cuts.is_cut(frame)
        if time + 0.5 / rate >= due:
            yield Sample(time, _upright(frame, stream), after_cut)
            after_cut, due = False, max(due + interval, time)
    if count == 0:
        raise UnreadableVideoError("no frame of it can be decoded")
    # Containers declare a few frames too many, or only a duration, which a variable rate may fill.
    too_few = count < 0.98 * declared - 2
    if too_few and (stream.frames or time + 1 / rate < 0.9 * seconds):
        notes.append(f"only {count} of its {declared} declared frames could be read")


def _frames(av: Any, container: Any, stream: Any) -> Iterator[Any]:
    """Every frame that can be decoded. The caller sees any loss from their count."""
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                continue
    except av.FFmpegError:
        return


def _upright(frame: Any, stream: Any) -> Array:
    """The frame as a player shows it: with square pixels, and turned by its rotation tag."""
    width = math.ceil(frame.width * (stream.sample_aspect_ratio or 1))
    image = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


class _CutFinder:
    """Tells where the scene changes, since a face in the same place is then someone else's."""

    def __init__(self) -> None:
        self._thumbnail: Array | None = None
        self._change = 0.0

    def is_cut(self, frame: Any) -> bool:
        small = frame.to_ndarray(width=32, height=24, format="rgb24", interpolation="AREA")
        previous, self._thumbnail = self._thumbnail, small.astype(np.int16)
        if previous is None:
            return False
        before, self._change = self._change, float(np.abs(self._thumbnail - previous).mean())
        return self._change > max(_CUT_LEVELS, _CUT_JUMP * before)
