"""From a clip to its face tracks, each with its nearest enrolled person."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, cycle
from typing import Any

import numpy as np

from .._media.clips import Clip, Stills
from .._media.read_log import ReadLog
from .._media.tracking import Track
from ..hookspecs import Array, Floats, ImageSet, SetModels
from .albums import people_in
from .fitted import Fitted
from .mixed_tracks import doubts_about
from .portraits import portraits_of
from .roster import Roster
from .stranger_labels import Span

Row = dict[str, Any]
# Dark enough to carry white text.
_PALETTE = ("#0072b2", "#c24e00", "#00805c", "#a8427f", "#8a6500", "#5b4bb7", "#00798c", "#b3262e")
_FRAMES_TOGETHER = 3  # fewer may be a tracker's slip, as one face passes from a track to the next
_REMEMBERED_A_NAME = 20


@dataclass(eq=False, kw_only=True)
class Sighting:
    """What is kept of a track."""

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

    def is_beside(self, other: "Sighting") -> bool:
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


@dataclass(frozen=True, eq=False)
class Namer:
    fitted: Fitted
    roster: Roster
    templates: SetModels
    threshold: float
    basis: str
    """On what the threshold rests, in words."""

    def nearest(self, probe: SetModels) -> tuple[str, float]:
        scores = self.fitted.pipeline.match(probe, self.templates)[0]
        best = int(scores.argmax())
        return self.roster.entries[best].person, float(scores[best])

    def sightings(self, clip: Clip, log: ReadLog, portrait_side: int = 0) -> Iterator[Sighting]:
        """As the tracks end. One that goes on is given when first seen, and when first named."""
        if isinstance(clip, Stills) and len(clip.pictures) > 1 and self.fitted.has_network:
            return self._of_album(clip, log, portrait_side)
        return self._of_tracks(clip, log, portrait_side)

    def _of_album(self, clip: Stills, log: ReadLog, portrait_side: int) -> Iterator[Sighting]:
        numbers = count(1)
        for track, pictures, is_bystander in people_in(clip, self.fitted, log):
            sighting = self._sighting(clip, track, track.faces, 0, portrait_side)
            if sighting.subject is not None or not is_bystander:
                sighting.number, sighting.moments = next(numbers), pictures
                yield sighting

    def _of_tracks(self, clip: Clip, log: ReadLog, portrait_side: int) -> Iterator[Sighting]:
        announced: dict[int, str | None] = {}
        for place, track in enumerate(self.fitted.reader.tracks(clip, log), 1):
            if not track.goes_on:
                announced.pop(track.number, None)
                faces = self._checked(track, clip, log)
                yield self._sighting(clip, track, faces, track.number or place, portrait_side)
            elif announced.get(track.number) is None:
                sighting = self._sighting(clip, track, track.faces, track.number, 0)
                if sighting.subject is not None or track.number not in announced:
                    announced[track.number] = sighting.subject
                    yield sighting

    def _checked(self, track: Track, clip: Clip, log: ReadLog) -> ImageSet:
        """Its faces or, if they were compared with each other, their vectors."""
        if not (self.fitted.is_untrained and track.end) or track.faces.frames.ndim <= 2:
            return track.faces
        vectors = self.fitted.encoded(track.faces, clip.key)
        if vectors.frames.ndim == 2:
            log.notes += doubts_about(track, vectors.frames, self.threshold)
        return vectors

    def _sighting(
        self, clip: Clip, track: Track, faces: ImageSet, number: int, portrait_side: int
    ) -> Sighting:
        probe = self.fitted.describe([faces], [clip.key])
        person, score = self.nearest(probe)
        return Sighting(
            span=Span(clip.key, track.start, track.end),
            number=number,
            subject=person if score >= self.threshold else None,
            score=score,
            boxes=track.boxes,
            moments=track.boxes[:, 0],
            goes_on=track.goes_on,
            portrait=next(portraits_of(track, portrait_side), None) if portrait_side else None,
            probe=None if track.goes_on else probe,
        )


def settle_names(found: Iterable[Sighting]) -> None:
    """Of one clip's faces that are in view at once, only the best match keeps a name."""
    bearers = defaultdict[str, list[Sighting]](list)
    for sighting in sorted(found, key=lambda each: -each.score):
        if (name := sighting.subject) is not None:
            if any(map(sighting.is_beside, bearers[name])):
                sighting.subject = None
            else:
                bearers[name].append(sighting)


class NamesInView:
    """As `settle_names`, for a video whose rows cannot wait for its end."""

    def __init__(self) -> None:
        self._open: dict[int, Sighting] = {}
        self._ended = defaultdict[str, deque[Sighting]](lambda: deque(maxlen=_REMEMBERED_A_NAME))

    def settled(self, sighting: Sighting) -> Sighting:
        self._open.pop(sighting.number, None)
        if (name := sighting.subject) is None:
            return sighting
        rivals = [
            *(
                e
                for e in self._open.values()
                if e.subject == name and e.span.start <= sighting.span.end
            ),
            *filter(sighting.is_beside, self._ended[name]),
        ]
        if any(rival.score >= sighting.score for rival in rivals):
            sighting.subject = None
        elif sighting.goes_on:
            self._open[sighting.number] = sighting
        else:
            self._ended[name].append(sighting)
        return sighting


def colours_of(found: Iterable[Iterable[Sighting]]) -> dict[str | None, str]:
    """By subject, for the page and the video alike. Strangers are grey."""
    people = dict.fromkeys(each.subject for clip in found for each in clip if each.subject)
    return dict(zip(people, cycle(_PALETTE), strict=False)) | {None: "#666666"}
