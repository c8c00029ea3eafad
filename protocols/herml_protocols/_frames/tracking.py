"""Detections linked into tracks, in memory that does not grow with the clip."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..hookspecs import Array
from .detectors import NoDetector
from .faces import Face
from .video import Sample

_FULL_SEARCH_EVERY = 0.5  # seconds; in between, only the surroundings of known faces are searched
_LONGEST_GAP = 2.0  # seconds that a face may be hidden
_LEAST_OVERLAP = 0.25
# A track with fewer detections, or found in less of its own span, is taken for a false alarm.
_FEWEST_DETECTIONS, _LEAST_PRESENCE = 4, 0.3


@dataclass(frozen=True, eq=False)
class Track:
    """One face through a clip."""

    frames: Array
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
        self._first_sample = self._last_sample = sample
        self._most, self._stride, self._prominence = most, 1, 0.0
        self._crops: list[Array] = []

    def add(self, face: Face, time: float, sample: int, crop: Callable[[Face], Array]) -> None:
        self.face, self.end, self._last_sample = face, time, sample
        self._prominence += face.width
        if self.detections % self._stride == 0:
            self._crops.append(crop(face))
        self.detections += 1
        if len(self._crops) > 2 * self._most:  # keep every other crop, now and from here on
            self._crops, self._stride = self._crops[::2], 2 * self._stride

    def is_credible(self, n_samples: int) -> bool:
        span = self._last_sample - self._first_sample + 1
        return self.detections >= max(
            min(_FEWEST_DETECTIONS, n_samples / 2), _LEAST_PRESENCE * span
        )

    def close(self) -> Track:
        kept = spread_evenly(len(self._crops), self._most)
        frames = np.array([self._crops[position] for position in kept])
        return Track(frames, self.start, self.end, self.detections, self._prominence)


def spread_evenly(count: int, most: int) -> list[int]:
    return [int(position) for position in np.linspace(0, count - 1, min(count, most)).round()]


def follow_faces(
    samples: Iterable[Sample], detector: NoDetector, shape: Callable[[Image.Image], Array]
) -> Iterator[Track]:
    """Each track as it ends. `shape` turns a crop into the array to keep."""
    current: list[_OpenTrack] = []
    next_full_search, number = 0.0, 0
    for number, sample in enumerate(samples, 1):
        if detector.tracks_faces:
            ended = [t for t in current if sample.after_cut or sample.time - t.end > _LONGEST_GAP]
            yield from (track.close() for track in ended if track.is_credible(number - 1))
            current = [track for track in current if track not in ended]

        near = [track.face for track in current]
        faces = detector.find(sample.image, near) if near and sample.time < next_full_search else []
        if not faces:
            faces = detector.find(sample.image)
            next_full_search = sample.time + _FULL_SEARCH_EVERY

        def crop(face: Face, image: Array = sample.image) -> Array:
            return shape(face.crop(image))

        owners = _owners(faces, current) if detector.tracks_faces else dict(enumerate(current))
        for position, face in enumerate(faces):
            if position not in owners:
                owners[position] = _OpenTrack(face, sample.time, number, detector.max_frames)
                current.append(owners[position])
            owners[position].add(face, sample.time, number, crop)
    yield from (track.close() for track in current if track.is_credible(number))


def _owners(faces: list[Face], tracks: list[_OpenTrack]) -> dict[int, _OpenTrack]:
    """The track that each face continues. Established tracks choose first."""
    owners: dict[int, _OpenTrack] = {}
    for track in sorted(tracks, key=lambda track: -track.detections):
        overlaps = {p: face.overlap(track.face) for p, face in enumerate(faces) if p not in owners}
        best = max(overlaps, key=overlaps.__getitem__, default=None)
        if best is not None and overlaps[best] >= _LEAST_OVERLAP:
            owners[best] = track
    return owners
