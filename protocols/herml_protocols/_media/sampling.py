"""Which frames of a stream are searched for faces, and where its scene changes."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..hookspecs import Array, Face, HermlError
from .images import as_shown, picture_of

THUMBNAIL = (32, 24)
LONGEST_GAP = 2.0  # seconds that a face may be hidden
# A cut changes a thumbnail by this many levels on average, and this many times the change before.
_CUT_LEVELS, _CUT_JUMP = 12, 3
# Within a face, the median change is taken, which a passing hand hardly moves. A jerk of a
# close-up gave up to 13 levels, and a cut between two people in one panel mostly over 17.
_FACE_CUT_LEVELS, _STILL_LEVELS = 15, 4
_MOST_CHANNELS = 4  # so narrow a frame is one row of a picture
_EARLIER = 2  # frames; of two, one may be a repeat that changes nothing


class Frame(NamedTuple):
    elapsed: float
    """Seconds from the first frame."""
    thumbnail: Array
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
    after_cut: bool
    changes: Array
    """How far each frame since the last sample, and `_EARLIER` more, changed the thumbnail."""
    is_stalled: bool = False
    """Whether this is only the last sample again, because a live source has stopped sending."""

    def replaces(self, face: Face) -> bool:
        """Whether the scene changed where this face was. Part of a split screen can cut alone."""
        rows, columns = (
            _cells(start / side, (start + length) / side, count)
            for start, length, side, count in zip(
                (face.top, face.left),
                (face.height, face.width),
                self.image.shape[:2],
                self.changes.shape[1:],
                strict=True,
            )
        )
        levels = np.median(self.changes[:, rows, columns], axis=(1, 2))
        if self.after_cut:
            return bool(levels[_EARLIER:].max() > _STILL_LEVELS)
        return any(
            level > max(_FACE_CUT_LEVELS, _CUT_JUMP * levels[place : place + _EARLIER].max())
            for place, level in enumerate(levels[_EARLIER:])
        )


def _cells(low: float, high: float, count: int) -> slice:
    first = min(max(0, math.floor(low * count)), count - 1)
    return slice(first, max(first + 1, math.ceil(high * count)))


def sampled(frames: Iterable[Frame], rate: float, interval: float) -> Iterator[Sample]:
    """One frame each `interval` seconds, of a stream of about `rate` a second."""
    previous: Array | None = None
    changes, change, after_cut, due = list[Array](), 0.0, False, 0.0
    for frame in frames:
        thumbnail = frame.thumbnail.astype(np.int16)
        if previous is None or previous.shape != thumbnail.shape:
            previous, changes = thumbnail, [np.full(thumbnail.shape[:2], 255.0)] * _EARLIER
        changes.append(np.abs(thumbnail - previous).mean(axis=2))
        previous, before, change = thumbnail, change, float(changes[-1].mean())
        after_cut |= change > max(_CUT_LEVELS, _CUT_JUMP * before)
        if (elapsed := frame.elapsed) + 0.5 / rate >= due:
            yield Sample(elapsed, frame.lead + elapsed, frame.image(), after_cut, np.array(changes))
            changes, after_cut, due = changes[-_EARLIER:], False, max(due + interval, elapsed)


def timed_pictures(key: str, pictures: Iterable[Any], rate: float) -> Iterator[Frame]:
    """Arrays or Pillow images that come `rate` times a second."""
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
        thumbnail = np.asarray(picture.resize(THUMBNAIL, Image.Resampling.BOX))
        yield Frame(number / rate, thumbnail, partial(np.asarray, picture))
