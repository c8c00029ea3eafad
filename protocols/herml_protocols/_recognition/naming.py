"""From a clip's tracks to appearances, each with its nearest enrolled person."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .._media.clips import Clip, ReadLog
from .._media.encoding import unit_length
from .._media.tracking import Track
from .._runtime.messages import clock
from ..hookspecs import Array, Floats, ImageSet, SetModels
from .clustering import Span, tracks_by_person
from .drawing import portraits_of
from .model import Model
from .watchlist import Watchlist

Row = dict[str, Any]

_FRAMES_TOGETHER = 3  # fewer may be a tracker's slip, as one face passes from a track to the next
_REMEMBERED_A_NAME = 20
_FEWEST_A_SIDE = 2  # one turned face must not cast doubt on a track


class Threshold(NamedTuple):
    score: float
    """The least that earns a name."""
    basis: str
    """On what it rests, in words."""


@dataclass(eq=False, kw_only=True)
class Appearance:
    """What is kept of a track once it is matched. It becomes a row."""

    span: Span
    number: int
    subject: str | None
    score: float
    boxes: Floats
    moments: Array
    """The times, or the pictures, in which the face was found."""
    goes_on: bool
    portrait: bytes | None
    """A small JPEG, if one was asked for."""
    probe: SetModels | None
    """Until it has a name for good, or a stranger's label."""
    stranger: str | None = None

    @property
    def label(self) -> str:
        return self.stranger or self.subject or ""

    def is_beside(self, other: "Appearance") -> bool:
        """Whether the two, of one clip, were in view at once."""
        if not self.span.meets(other.span):
            return False
        fewest = max(1, min(_FRAMES_TOGETHER, len(self.moments), len(other.moments)))
        return len(np.intersect1d(self.moments, other.moments)) >= fewest

    def row(self) -> Row:
        return {
            **self.span.row(self.number),
            "subject": self.subject,
            "score": self.score,
            "stranger": self.stranger,
            "boxes": [[round(time, 3), *map(int, box)] for time, *box in self.boxes.tolist()],
            **({"provisional": True} if self.goes_on else {}),
        }


def name_tracks(
    clip: Clip, log: ReadLog, watchlist: Watchlist, threshold: float, portrait_side: int, live: bool
) -> Iterator[Appearance]:
    """As the tracks end. If `live`, one that goes on is given when first seen and first named."""
    model = watchlist.model
    if len(clip.stills) > 1 and model._reading.has_network:
        tracks: Iterable[Track] = tracks_by_person(clip, log, model)
    else:
        tracks = model._reader.tracks(clip, log, previews=live)
    announced, numbers = dict[int, str | None](), count(1)
    for track in tracks:
        if track.goes_on and announced.get(track.number) is not None:
            continue
        faces = (
            track.faces if track.goes_on else _with_doubts_noted(track, clip, log, model, threshold)
        )
        probe = model._describe([faces], [clip.key])
        person, score = watchlist.nearest(probe)
        subject = person if score >= threshold else None
        if subject is None and (
            track.is_bystander or (track.goes_on and track.number in announced)
        ):
            continue
        if track.goes_on:
            announced[track.number] = subject
        else:
            announced.pop(track.number, None)
        wants_portrait = portrait_side and not track.goes_on
        yield Appearance(
            span=Span(clip.key, track.start, track.end),
            number=track.number or next(numbers),
            subject=subject,
            score=score,
            boxes=track.boxes,
            moments=track.pictures if len(track.pictures) else track.boxes[:, 0],
            goes_on=track.goes_on,
            portrait=next(portraits_of(track, portrait_side), None) if wants_portrait else None,
            probe=None if track.goes_on else probe,
        )


def _with_doubts_noted(
    track: Track, clip: Clip, log: ReadLog, model: Model, threshold: float
) -> ImageSet:
    """Its faces or, if they could be compared with each other by the cosine, their vectors."""
    if not (model._is_untrained and track.end) or track.faces.frames.ndim <= 2:
        return track.faces
    vectors = model._encoded(track.faces, clip.key)
    if vectors.frames.ndim == 2 and _changes_person(vectors.frames, threshold):
        span = f"{clock(track.start, 1)} to {clock(track.end, 1)}"
        log.notes.append(
            f"the track from {span} may pass from one person to another, as in a dissolve"
        )
    return vectors


def _changes_person(vectors: Floats, threshold: float) -> bool:
    units = unit_length(vectors)
    cuts = range(_FEWEST_A_SIDE, len(units) - _FEWEST_A_SIDE + 1)
    sides = ((unit_length(units[:n].sum(0)), unit_length(units[n:].sum(0))) for n in cuts)
    return any(earlier @ later < threshold for earlier, later in sides)


def settle_names(found: Iterable[Appearance]) -> None:
    """Of one clip's faces that are in view at once, only the best match keeps a name."""
    named = defaultdict[str, list[Appearance]](list)
    for appearance in sorted(found, key=lambda each: -each.score):
        if (name := appearance.subject) is not None:
            if any(map(appearance.is_beside, named[name])):
                appearance.subject = None
            else:
                named[name].append(appearance)


class NamesInView:
    """As `settle_names`, for a video whose rows cannot wait for its end."""

    def __init__(self) -> None:
        self._open: dict[int, Appearance] = {}
        self._ended = defaultdict[str, deque[Appearance]](lambda: deque(maxlen=_REMEMBERED_A_NAME))

    def settled(self, appearance: Appearance) -> Appearance:
        self._open.pop(appearance.number, None)
        if (name := appearance.subject) is None:
            return appearance
        end = appearance.span.end
        rivals = [e for e in self._open.values() if e.subject == name and e.span.start <= end]
        rivals += filter(appearance.is_beside, self._ended[name])
        if any(rival.score >= appearance.score for rival in rivals):
            appearance.subject = None
        elif appearance.goes_on:
            self._open[appearance.number] = appearance
        else:
            self._ended[name].append(appearance)
        return appearance
