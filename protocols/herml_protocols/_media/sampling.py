"""Which frames of a video are searched for faces."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event, Thread
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .._runtime.messages import clock
from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, HermlError
from .images import as_shown, picture_of
from .video import POLL_SECONDS, UnreadableVideoError, is_stream, opened_video

_FEWEST_SAMPLES = 16  # a short clip is sampled more densely, to give about this many
LONGEST_GAP = 2.0  # seconds that a face may be hidden
_MOST_CHANNELS = 4  # so narrow a frame is one row of a picture


class _Frame(NamedTuple):
    elapsed: float
    """Seconds from the first frame."""
    image: Callable[[], Array]
    lead: float = 0.0
    """The first frame's time in a player."""


@dataclass(frozen=True, eq=False)
class Sample:
    elapsed: float
    """Seconds from the first frame. Decisions go by these, so that a late start changes none."""
    time: float
    """As a player shows it."""
    image: Array
    """(height, width, 3) RGB."""
    is_stalled: bool = False
    """Whether this is only the last sample again, because a live source has stopped sending."""


def sample_video(path: Path, fps: float, notes: list[str]) -> Iterator[Sample]:
    """About `fps` frames a second, or all if it is 0. Damage is described in `notes`."""
    interval = 1 / fps if fps else 0.0
    read = partial(_samples, path, interval, notes)
    return _through_stalls(_as_they_come(read), interval) if is_stream(path) else read(None)


def _samples(
    path: Path, interval: float, notes: list[str], abandoned: Event | None
) -> Generator[Sample, None, None]:
    with opened_video(path, abandoned) as video:
        if video.declared:
            interval = min(interval, video.declared / video.rate / _FEWEST_SAMPLES)
        frames = (
            _Frame(elapsed, partial(video.upright, picture), video.lead)
            for elapsed, picture in video.played()
        )
        yield from _sampled(frames, video.rate, interval)
    if not video.count:
        hint = "; a pipe needs a format such as MPEG-TS or Matroska" * is_stream(path)
        raise UnreadableVideoError(f"no frame of it can be decoded{hint}")
    if video.lacks_frames():
        notes.append(f"only {video.count} of its {video.declared} declared frames could be read")
    elif video.damaged_at is not None:
        notes.append(f"it is damaged, first near {clock(video.damaged_at)}; the rest was read")


def count_samples(path: Path, fps: float) -> int:
    """About how many frames `sample_video` will give, by the file's header."""
    with opened_video(path) as video:
        rate, declared = video.rate, video.declared
    wanted = max(_FEWEST_SAMPLES, round(declared * fps / rate)) if fps else declared
    return min(declared, wanted)


def sample_pictures(key: str, pictures: Iterable[Any], rate: float, fps: float) -> Iterator[Sample]:
    """As `sample_video`, of arrays or Pillow images that come `rate` times a second."""
    return _sampled(_timed_pictures(key, pictures, rate), rate, 1 / fps if fps else 0.0)


def _sampled(frames: Iterable[_Frame], rate: float, interval: float) -> Iterator[Sample]:
    """One frame each `interval` seconds, of a stream of about `rate` a second."""
    due = 0.0
    for frame in frames:
        if (elapsed := frame.elapsed) + 0.5 / rate >= due:
            yield Sample(elapsed, frame.lead + elapsed, frame.image())
            due = max(due + interval, elapsed)


def _timed_pictures(key: str, pictures: Iterable[Any], rate: float) -> Iterator[_Frame]:
    for number, given in enumerate(pictures):
        if isinstance(given, Image.Image):
            picture = as_shown(given).convert("RGB")
        elif np.ndim(given) in (2, 3) and min(np.shape(given)[:2]) > _MOST_CHANNELS:
            picture = picture_of(key, np.asarray(given)).convert("RGB")
        else:
            raise HermlError(
                f"Frame {number} is no picture. Give an iterable of (height, width, 3) arrays "
                "or of Pillow images."
            )
        yield _Frame(number / rate, partial(np.asarray, picture))


def _through_stalls(
    arrivals: Generator[Sample | float, None, None], interval: float
) -> Iterator[Sample]:
    last: Sample | None = None
    with closing(arrivals):
        for arrival in arrivals:
            if isinstance(arrival, Sample):
                interval = arrival.time - last.time if last else interval  # a slow camera's is long
                yield (last := arrival)
            elif last and not last.is_stalled and arrival > interval + LONGEST_GAP:
                yield (last := replace(last, is_stalled=True))


def _as_they_come(
    source: Callable[[Event], Generator[Sample, None, None]],
) -> Generator[Sample | float, None, None]:
    """The items of a source that may block and, while none comes, the seconds spent waiting.

    The source runs in a thread of its own, and is given the event that tells it to give up.
    """
    abandoned, queue = Event(), Queue[Sample | BaseException](maxsize=1)

    def hand_over(item: Sample | BaseException) -> bool:
        while not abandoned.is_set():
            with suppress(Full):
                queue.put(item, timeout=POLL_SECONDS)
                return True
        return False

    def read() -> None:
        try:
            with closing(source(abandoned)) as items:
                all(map(hand_over, items))
            hand_over(StopIteration())
        except BaseException as error:
            hand_over(error)

    (reader := Thread(target=read, daemon=True)).start()
    try:
        since = monotonic()
        while True:
            raise_if_cancelled()
            try:
                item = queue.get(timeout=POLL_SECONDS)
            except Empty:
                yield monotonic() - since
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item
            since = monotonic()
    finally:
        abandoned.set()
        reader.join(3 * POLL_SECONDS)
