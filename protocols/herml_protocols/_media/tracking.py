"""Detections linked into tracks, in memory that does not grow with the clip."""

import heapq
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, zip_longest
from operator import attrgetter, itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from .._runtime.threads import raise_if_cancelled, uninterrupted
from ..hookspecs import Array, Detector, Face, Floats, ImageSet, Indices
from .detection import FaceSearch
from .faces import Framing, box_within, overlap, portrait_of
from .sampling import LONGEST_GAP, Sample

Kept = TypeVar("Kept")
_SHARP_WIDTH = 100  # pixels; face networks gain nothing from more
_CLEARLY_BETTER = 1.02

_FULL_SEARCH_EVERY = 0.5  # seconds; in between, only the surroundings of known faces are searched
# A recording was paused if no frame comes for so many seconds, and so many times the usual wait.
_PAUSE_SECONDS, _PAUSE_RATIO = 10.0, 10
_LEAST_OVERLAP = 0.25
# A track with fewer detections, or found in less of its own span, is taken for a false alarm.
_FEWEST_DETECTIONS, _LEAST_PRESENCE = 4, 0.3
_LONG_ENOUGH = 1.0  # seconds, for a track of fewer detections in a slow video
_FIRST_PREVIEW = 1.0  # seconds into a track; the others follow whenever its age has doubled


def spread_evenly(count: int, most: int) -> list[int]:
    return [int(position) for position in np.linspace(0, count - 1, min(count, most)).round()]


def thinned_set(frames: ImageSet, most: int) -> ImageSet:
    return frames.take(spread_evenly(len(frames), most)) if 0 < most < len(frames) else frames


def goodness(face: Face) -> float:
    """A detector is less confident of a face that is turned, blurred or partly hidden."""
    confidence = 1.0 if face.confidence is None else face.confidence
    return confidence * float(np.sqrt(min(face.width, _SHARP_WIDTH)))


class BestShots(Generic[Kept]):
    """Cuts a track into equal stretches, and keeps the best of each; of equals, the first."""

    def __init__(self, most: int) -> None:
        self._most, self._stride, self._offered = most, 1, 0
        self._best: list[tuple[float, Kept]] = []

    def offer(self, cut: Callable[[], Kept], worth: float = 0.0) -> None:
        if self._offered % self._stride == 0:
            self._best.append((worth, cut()))
        elif worth > _CLEARLY_BETTER * self._best[-1][0]:
            self._best[-1] = worth, cut()
        self._offered += 1
        if len(self._best) > 2 * self._most:
            pairs = zip_longest(self._best[::2], self._best[1::2], fillvalue=self._best[-1])
            self._best = [max(pair, key=itemgetter(0)) for pair in pairs]
            self._stride *= 2

    def spread(self) -> list[Kept]:
        return [self._best[place][1] for place in spread_evenly(len(self._best), self._most)]

    def best(self) -> list[Kept]:
        """One from each part of the track; the best first."""
        parts = np.array_split(range(len(self._best)), self._most)
        chosen = (max((self._best[n] for n in p), key=itemgetter(0)) for p in parts if len(p))
        return [kept for _, kept in sorted(chosen, key=itemgetter(0), reverse=True)]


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
    boxes: Floats = field(default_factory=lambda: np.empty((0, 5)))
    """Each detection's seconds, left, top, width and height, within the frame."""
    portraits: Sequence[Image.Image] = ()
    """A few faces with their surroundings, for people to look at; the best first."""
    number: int = 0
    """In a video, counted from 1 in the order in which tracks became credible."""
    goes_on: bool = False
    pictures: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """Among stills, the positions of those that show the face."""
    is_bystander: bool = False
    """Among stills, whether it is only ever beside a more prominent face."""

    @property
    def face_width(self) -> float | None:
        """In pixels, if a detector found it."""
        return float(np.median(self.boxes[:, 3])) if len(self.boxes) else None


def most_prominent(tracks: Iterable[Track], most: int) -> tuple[list[Track], int]:
    """So many, the dominant one first, and the number of all. No others are held."""
    leaders, total = list[Track](), 0
    for track in tracks:
        leaders = heapq.nlargest(most, [*leaders, track], attrgetter("prominence"))
        total += 1
    return leaders, total


class _Cut(NamedTuple):
    crop: Array
    face: Face
    time: float
    portrait: Image.Image | None = None


class _OpenTrack:
    def __init__(self, face: Face, first: Sample, sample: int, search: FaceSearch) -> None:
        self.face, self.start, self.end = face, first.elapsed, first.elapsed
        self.detections = self.number = 0
        self.is_sparse = False
        """Whether frames lie so far apart here that each must count, as a photo does."""
        self._first_sample = self._last_sample = sample
        self._prominence, self._boxes, self._previewed_at = 0.0, array("d"), 0.0
        self._good = BestShots[_Cut](min(search.best_frames or 1, search.max_frames))
        self._all = None if search.best_frames else BestShots[_Cut](search.max_frames)

    def add(self, face: Face, sample: Sample, number: int, framing: Framing) -> None:
        @cache
        def cut() -> tuple[Image.Image, _Cut]:
            whole = Image.fromarray(sample.image)
            return whole, _Cut(framing.of_face(whole, face), face, sample.time)

        def with_portrait() -> _Cut:
            return cut()[1]._replace(portrait=portrait_of(cut()[0], face))

        self._good.offer(with_portrait, goodness(face))
        if self._all:
            self._all.offer(lambda: cut()[1])
        self.face, self.end, self._last_sample = face, sample.elapsed, number
        self._boxes.extend((sample.time, *box_within(face, sample.image.shape[1::-1])))
        self._prominence += face.width
        self.detections += 1

    def is_lost(self, time: float, sample: int) -> bool:
        """Whether the face was looked for in vain, and has been away for too long."""
        return sample > self._last_sample + 1 and time - self.end > LONGEST_GAP

    def is_credible(self, n_samples: float = math.inf) -> bool:
        span = self._last_sample - self._first_sample + 1
        is_slow = self.is_sparse or self.end - self.start >= _LONG_ENOUGH
        fewest = 1 if is_slow else min(_FEWEST_DETECTIONS, n_samples / 2)
        is_present = self.detections >= max(fewest, _LEAST_PRESENCE * span)
        return is_present or self._previewed_at > 0  # one that was announced must be closed

    def is_due(self) -> bool:
        return self.end - self.start >= max(_FIRST_PREVIEW, 2 * self._previewed_at) - 1e-6

    def preview(self) -> Track:
        self._previewed_at = self.end - self.start
        return self.so_far(goes_on=True)

    def so_far(self, goes_on: bool = False) -> Track:
        good = self._good.best()
        kept = self._all.spread() if self._all else sorted(good, key=lambda each: each.time)
        crops, faces, times, _ = zip(*kept, strict=True)
        boxes = np.array(self._boxes).reshape(-1, 5)
        return Track(
            ImageSet(np.array(crops), time=times, **quality_of(faces)),
            float(boxes[0, 0]),
            float(boxes[-1, 0]),
            self.detections,
            self._prominence,
            boxes,
            [each.portrait for each in good if each.portrait],
            self.number,
            goes_on,
        )


def quality_of(faces: Sequence[Face]) -> dict[str, Any]:
    """The column `quality`, if the detector gives its confidence."""
    confidences = [face.confidence for face in faces]
    return {} if None in confidences else {"quality": confidences}


def follow_faces(
    samples: Iterable[Sample], search: FaceSearch, framing: Framing, previews: bool = False
) -> Iterator[Track | None]:
    """Each track as it ends, or None for one that is taken for a false alarm.

    With `previews`, also tracks that go on. Whatever is raised, the open tracks come first.
    """
    tracker = _Tracker(search, framing)
    try:
        for sample in samples:
            raise_if_cancelled()
            if sample.is_stalled:
                yield from tracker.end_all()
                continue
            with uninterrupted():
                yield from tracker.end_before(sample)
                tracker.search(sample)
                yield from tracker.previews() if previews else ()
    except GeneratorExit:
        raise
    except BaseException:
        yield from tracker.end_all()
        raise
    yield from tracker.end_all()


class _Tracker:
    def __init__(self, search: FaceSearch, framing: Framing) -> None:
        self._search, self._framing, self._finder = search, framing, _CheapFinder(search.detector)
        self._open: list[_OpenTrack] = []
        self._numbers, self._searched, self._time, self._wait = count(1), 0, 0.0, 0.0
        self._is_sparse = self._after_cut = False
        self._shape: tuple[int, ...] = ()

    def end_before(self, sample: Sample) -> Iterator[Track | None]:
        wait, self._time = sample.elapsed - self._time, sample.elapsed
        was_paused = self._wait > 0 and wait > max(_PAUSE_SECONDS, _PAUSE_RATIO * self._wait)
        self._is_sparse, self._wait = wait >= LONGEST_GAP, wait
        if sample.image.shape != self._shape:
            for track in self._open:
                track.face = _resized(track.face, self._shape, sample.image.shape)
            self._shape = sample.image.shape
        self._after_cut = sample.after_cut
        for track in self._open:
            track.is_sparse |= self._is_sparse
        for track in list(self._open) if self._search.finds_faces else ():
            is_cut = sample.replaces(track.face) if self._search.thorough else sample.after_cut
            self._after_cut |= is_cut
            if is_cut or was_paused or track.is_lost(sample.elapsed, self._searched + 1):
                yield self._end(track)

    def search(self, sample: Sample) -> None:
        self._searched += 1
        faces = self._finder.faces(sample, [track.face for track in self._open], self._after_cut)
        by_place = self._search.finds_faces
        owners = _owners(faces, self._open) if by_place else dict(enumerate(self._open))
        for position, face in enumerate(faces):
            if not (track := owners.get(position)):
                track = _OpenTrack(face, sample, self._searched, self._search)
                track.is_sparse = self._is_sparse
            track.add(face, sample, self._searched, self._framing)
            if position not in owners:
                self._open.append(track)
        for track in self._open:
            if not track.number and track.is_credible():
                track.number = next(self._numbers)

    def previews(self) -> Iterator[Track]:
        return (track.preview() for track in self._open if track.is_due() and track.is_credible())

    def end_all(self) -> Iterator[Track | None]:
        with uninterrupted():
            yield from map(self._end, list(self._open))

    def _end(self, track: _OpenTrack) -> Track | None:
        self._open.remove(track)
        if not track.is_credible(self._searched):
            return None
        track.number = track.number or next(self._numbers)
        return track.so_far()


class _CheapFinder:
    """Looks for faces as cheaply as it can: near known ones, then everywhere, then thoroughly."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._next_full = self._next_thorough = 0.0

    def faces(self, sample: Sample, known: list[Face], after_cut: bool) -> Sequence[Face]:
        detector, time, image = self._detector, sample.elapsed, sample.image
        is_steady = known and time < self._next_full and not after_cut
        if is_steady and (faces := detector.find_near(image, known)):
            return faces
        self._next_full = time + _FULL_SEARCH_EVERY
        if time < self._next_thorough and not after_cut:
            return detector.find_quickly(image)
        self._next_thorough = self._next_full
        return detector.find(image)


def _resized(face: Face, before: Sequence[int], after: Sequence[int]) -> Face:
    """Its place once the frames have another shape."""
    down, across = after[0] / before[0], after[1] / before[1]
    return Face(face.left * across, face.top * down, face.width * across, face.height * down)


def _owners(faces: Sequence[Face], tracks: list[_OpenTrack]) -> dict[int, _OpenTrack]:
    """The track that each face continues. Established tracks choose first."""
    owners: dict[int, _OpenTrack] = {}
    for track in sorted(tracks, key=lambda track: -track.detections):
        overlaps = {p: overlap(face, track.face) for p, face in enumerate(faces) if p not in owners}
        best = max(overlaps, key=overlaps.__getitem__, default=None)
        if best is not None and overlaps[best] >= _LEAST_OVERLAP:
            owners[best] = track
    return owners
