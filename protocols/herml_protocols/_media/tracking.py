"""Detections linked into tracks, in memory that does not grow with the clip."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Detector, Face, ImageSet
from .crops import Framing
from .faces import overlap
from .search import FaceSearch
from .video import Sample

_FULL_SEARCH_EVERY = 0.5  # seconds; in between, only the surroundings of known faces are searched
_LONGEST_GAP = 2.0  # seconds that a face may be hidden
_LEAST_OVERLAP = 0.25
# A track with fewer detections, or found in less of its own span, is taken for a false alarm.
_FEWEST_DETECTIONS, _LEAST_PRESENCE = 4, 0.3
_LONG_ENOUGH = 1.0  # seconds, for a track of fewer detections in a slow video


@dataclass(frozen=True, eq=False)
class Track:
    """One face through a clip."""

    faces: ImageSet
    """uint8 crops or, from a file of features, vectors."""
    start: float = 0.0
    end: float = 0.0
    detections: int = 0
    prominence: float = 0.0
    """The sum of the face's width over its detections. The dominant track has the most."""


class _OpenTrack:
    def __init__(self, face: Face, time: float, sample: int, most: int) -> None:
        self.face, self.start, self.end = face, time, time
        self.detections = 0
        self.is_sparse = False
        """Whether frames lie so far apart here that each must count, as a photo does."""
        self._first_sample = self._last_sample = sample
        self._most, self._stride, self._prominence = most, 1, 0.0
        self._crops: list[tuple[Array, Face, float]] = []

    def add(self, face: Face, sample: Sample, number: int, framing: Framing) -> None:
        self.face, self.end, self._last_sample = face, sample.time, number
        self._prominence += face.width
        if self.detections % self._stride == 0:
            crop = framing.of_face(Image.fromarray(sample.image), face)
            self._crops.append((crop, face, sample.time))
        self.detections += 1
        if len(self._crops) > 2 * self._most:  # keep every other crop, now and from here on
            self._crops, self._stride = self._crops[::2], 2 * self._stride

    def is_lost(self, time: float, sample: int) -> bool:
        """Whether the face was looked for in vain, and has been away for too long."""
        return sample > self._last_sample + 1 and time - self.end > _LONGEST_GAP

    def _is_credible(self, n_samples: int) -> bool:
        span = self._last_sample - self._first_sample + 1
        is_slow = self.is_sparse or self.end - self.start >= _LONG_ENOUGH
        fewest = 1 if is_slow else min(_FEWEST_DETECTIONS, n_samples / 2)
        return self.detections >= max(fewest, _LEAST_PRESENCE * span)

    def close(self, n_samples: int) -> Track | None:
        if not self._is_credible(n_samples):
            return None
        kept = spread_evenly(len(self._crops), self._most)
        crops, faces, times = zip(*(self._crops[position] for position in kept), strict=True)
        found = ImageSet(np.array(crops), time=times, **quality_of(faces))
        return Track(found, self.start, self.end, self.detections, self._prominence)


def quality_of(faces: Sequence[Face]) -> dict[str, Any]:
    """The column `quality`, if the detector gives its confidence."""
    confidences = [face.confidence for face in faces]
    return {} if None in confidences else {"quality": confidences}


def spread_evenly(count: int, most: int) -> list[int]:
    return [int(position) for position in np.linspace(0, count - 1, min(count, most)).round()]


def follow_faces(
    samples: Iterable[Sample], search: FaceSearch, framing: Framing
) -> Iterator[Track | None]:
    """Each track as it ends, or None for one that is taken for a false alarm."""
    current: list[_OpenTrack] = []
    finder, number, previous_time = _CheapFinder(search.detector), 0, 0.0
    for number, sample in enumerate(samples, 1):
        raise_if_cancelled()
        is_sparse, previous_time = sample.time - previous_time >= _LONGEST_GAP, sample.time
        for track in current:
            track.is_sparse |= is_sparse
        if search.finds_faces:
            ended = [t for t in current if sample.after_cut or t.is_lost(sample.time, number)]
            yield from (track.close(number - 1) for track in ended)
            current = [track for track in current if track not in ended]

        faces = finder.faces(sample, [track.face for track in current])
        owners = _owners(faces, current) if search.finds_faces else dict(enumerate(current))
        for position, face in enumerate(faces):
            if position not in owners:
                owners[position] = _OpenTrack(face, sample.time, number, search.max_frames)
                owners[position].is_sparse = is_sparse
                current.append(owners[position])
            owners[position].add(face, sample, number, framing)
    yield from (track.close(number) for track in current)


class _CheapFinder:
    """Looks for faces as cheaply as it can: near known ones, then everywhere, then thoroughly."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._next_full = self._next_thorough = 0.0

    def faces(self, sample: Sample, known: list[Face]) -> Sequence[Face]:
        detector, time, image = self._detector, sample.time, sample.image
        if known and time < self._next_full and (faces := detector.find_near(image, known)):
            return faces
        self._next_full = time + _FULL_SEARCH_EVERY
        if time < self._next_thorough and not sample.after_cut:
            return detector.find_quickly(image)
        self._next_thorough = self._next_full
        return detector.find(image)


def _owners(faces: Sequence[Face], tracks: list[_OpenTrack]) -> dict[int, _OpenTrack]:
    """The track that each face continues. Established tracks choose first."""
    owners: dict[int, _OpenTrack] = {}
    for track in sorted(tracks, key=lambda track: -track.detections):
        overlaps = {p: overlap(face, track.face) for p, face in enumerate(faces) if p not in owners}
        best = max(overlaps, key=overlaps.__getitem__, default=None)
        if best is not None and overlaps[best] >= _LEAST_OVERLAP:
            owners[best] = track
    return owners
