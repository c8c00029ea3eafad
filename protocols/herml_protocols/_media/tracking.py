"""A video's faces linked into tracks, each of one person, in memory that does not grow.

A face continues the track whose motion leads to it, unless its look jumps or a face network takes
it for someone else. Otherwise it starts a track. Once that has a few faces, which tell more than
one, it may yet prove to be the rest of a track that was lost nearby.
"""

import math
from array import array
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, count
from operator import attrgetter, itemgetter

import numpy as np

from .._runtime.threads import raise_if_cancelled, uninterrupted
from ..hookspecs import Detector, Face, ImageSet
from .detection import FaceSearch
from .encoding import FaceNetwork
from .faces import Framing, box_within, centre, placed, sureness, without_repeats
from .quality import promise_of
from .sampling import LONGEST_GAP, Sample
from .sightings import (
    LARGE_CHANGE,
    SMALL_CHANGE,
    Looks,
    Shot,
    Sighting,
    change_between,
    likeness,
    look_of,
    vectors_of,
)
from .tracks import BestShots, Track, confidences_of

# In seconds. Between searches of the whole frame, faces are sought only where they are expected.
_QUICK_SEARCH_EVERY, _THOROUGH_SEARCH_EVERY = 0.5, 2.0
_USUAL_WAIT = 0.1
_BRIEF_GAP = 0.35  # a face may be away this long across a cut, or before it is credible
_LONGEST_COAST = 1.0  # a hidden face is taken to move on for so long
_CHECK_EVERY = 0.35  # at most, while a face's look drifts
_YOUTH = 0.6  # until then, a track may prove to be the rest of another
_DISSOLVE = 1.0  # so late in a track, its faces may be blended with the next person's
_FIRST_PREVIEW = 1.0  # the others follow whenever the track's age has doubled
# A recording was paused if no frame comes for so many seconds, and so many times the usual wait.
_PAUSE_SECONDS, _PAUSE_RATIO = 10.0, 10

_MUCH_BETTER, _SURER = 1.15, 0.025
_SHOTS_COMPARED = 3

_NEAR, _FAR = 0.6, 2.0  # from the expected place, in face sizes
# What a doubling of size counts as, and the share of a doubling by which boxes vary anyway.
_SIZE_WEIGHT, _SIZE_JITTER = 2.5, 0.2


def follow_faces(
    samples: Iterable[Sample],
    search: FaceSearch,
    framing: Framing,
    network: FaceNetwork | None,
    previews: bool = False,
) -> Iterator[Track | None]:
    """Each track as it ends, or None for one that is taken for a false alarm.

    With `previews`, also tracks that go on. Whatever is raised, the open tracks come first.
    """
    tracker = _Tracker(search, framing, network)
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


class _OpenTrack:
    def __init__(self, first: Sighting, search: FaceSearch) -> None:
        self.face = self.first_face = first.face
        self.looks, self.first_look = Looks(first.look), first.look
        self.start = self.end = first.sample.elapsed
        self.number = self.misses = self.sure_detections = 0
        self.is_credible = self.is_settled = False
        self.is_cut = self.is_replaced = False
        """Whether, since it was last seen, the scene changed, or another track took its place."""
        self.anchor = first.shot()
        """Its best face so far that passed a check."""
        self._checked = first.sample.elapsed, first.look
        self._velocity: complex | None = None
        self._search = search
        self._prominence, self._boxes, self._previewed_at = 0.0, array("d"), 0.0
        self._good = BestShots[Shot](min(search.best_frames or _SHOTS_COMPARED, search.max_frames))
        self._all = None if search.best_frames else BestShots[Shot](search.max_frames)

    def add(self, seen: Sighting) -> None:
        face, sample = seen.face, seen.sample
        if (wait := sample.elapsed - self.end) > 0:
            velocity = (centre(face) - centre(self.face)) / wait
            self._velocity = velocity if self._velocity is None else (self._velocity + velocity) / 2
            self.looks.add(seen.look)
        self._good.offer(seen.shot_with_portrait, promise_of(face))
        if self._all:
            self._all.offer(seen.small_shot)
        self.face, self.end, self.misses, self.is_cut = face, sample.elapsed, 0, False
        self._boxes.extend((sample.time, *box_within(face, sample.image.shape[1::-1])))
        self._prominence += face.width
        self.sure_detections += self._search.is_sure(face)

    def absorb(self, rest: "_OpenTrack") -> None:
        self._good.extend(rest._good)
        if self._all and rest._all:
            self._all.extend(rest._all)
        self._boxes += rest._boxes
        self._prominence += rest._prominence
        self.sure_detections += rest.sure_detections
        self.is_credible |= rest.is_credible
        self.anchor = max(self.anchor, rest.anchor, key=attrgetter("quality"))
        self.face, self.looks, self._velocity = rest.face, rest.looks, rest._velocity
        self.end, self.misses, self._checked = rest.end, rest.misses, rest._checked
        self.is_cut, self.is_replaced = rest.is_cut, rest.is_replaced

    def fewest_detections(self, wait: float) -> int:
        """Sure ones, at so many seconds between samples. Fewer are taken for a false alarm."""
        # A detector that gives no confidence, such as a cascade, raises more of those.
        steps = (0.4, 0.8) if self.face.confidence is None else (0.15, 0.3)
        return 4 - bisect((*steps, LONGEST_GAP - 1e-6), wait)

    def expected(self, time: float) -> Face:
        # Motion says little about a frame that comes much later, as in a time lapse.
        wait = min(time - self.end, _LONGEST_COAST) if self.misses else time - self.end
        shift = (self._velocity or 0j) * wait * (wait <= _LONGEST_COAST)
        return placed(self.face, 1, shift.real, shift.imag)

    def distance(self, face: Face, time: float) -> float:
        """From where it is expected or, since people also stop, from where it was."""
        own, other = math.sqrt(self.face.area), math.sqrt(face.area)
        shift = min(abs(centre(face) - centre(each)) for each in (self.expected(time), self.face))
        growth = max(abs(math.log2(own / other)) - _SIZE_JITTER, 0)
        return math.hypot(shift / math.sqrt(own * other), _SIZE_WEIGHT * growth)

    def is_due_a_check(self, seen: Sighting) -> bool:
        """Whether it may have passed slowly to someone else, or has a better anchor to offer."""
        time, look = self._checked
        return seen.sample.elapsed - time >= _CHECK_EVERY and (
            change_between(look, seen.look) > SMALL_CHANGE
            or promise_of(seen.face) > _MUCH_BETTER**2 * promise_of(self.anchor.face)
        )

    def passed_check(self, seen: Sighting) -> None:
        self._checked = seen.sample.elapsed, seen.look
        if seen.shot().quality > _MUCH_BETTER * self.anchor.quality:
            self.anchor = seen.shot()

    def telling_shots(self, before_end: float = 0.0) -> list[Shot]:
        """Its best few, from at least so many seconds before its end if it has such."""
        shots, latest = self._good.best(attrgetter("worth")), self._boxes[-5] - before_end
        return ([shot for shot in shots if shot.time <= latest] or shots)[:_SHOTS_COMPARED]

    def is_lost(self, time: float) -> bool:
        patience = LONGEST_GAP if self.is_credible and not self.is_cut else _BRIEF_GAP
        return self.misses > 0 and time - self.end > patience

    def is_due_a_preview(self) -> bool:
        return self.end - self.start >= max(_FIRST_PREVIEW, 2 * self._previewed_at) - 1e-6

    def so_far(self, network: FaceNetwork | None, goes_on: bool = False) -> Track:
        self._previewed_at, good = self.end - self.start, self._good.best(attrgetter("worth"))
        kept = self._all.spread() if self._all else sorted(good, key=attrgetter("time"))
        found, boxes = [shot.face for shot in kept], np.array(self._boxes).reshape(-1, 5)
        times = [shot.time for shot in kept]
        return Track(
            ImageSet(np.array([shot.crop() for shot in kept]), time=times, **confidences_of(found)),
            start=float(boxes[0, 0]),
            end=float(boxes[-1, 0]),
            detections=len(boxes),
            prominence=self._prominence,
            boxes=boxes,
            portraits=[shot.portrait() for shot in good if shot.portrait],
            number=self.number,
            goes_on=goes_on,
            found=found,
            encode=partial(vectors_of, kept, network) if network else None,
        )


class _Tracker:
    def __init__(self, search: FaceSearch, framing: Framing, network: FaceNetwork | None) -> None:
        self._search, self._framing, self._network = search, framing, network
        self._finder = _CheapFinder(search)
        self._open: list[_OpenTrack] = []
        self._numbers, self._searched, self._time, self._wait = count(1), 0, 0.0, 0.0
        self._scene: Looks | None = None
        self._is_cut = False
        self._shape: tuple[int, ...] = ()

    def end_before(self, sample: Sample) -> Iterator[Track | None]:
        wait, self._time = sample.elapsed - self._time, sample.elapsed
        was_paused = self._wait > 0 and wait > max(_PAUSE_SECONDS, _PAUSE_RATIO * self._wait)
        if was_paused and self._search.finds_faces:
            yield from self.end_all()
        for track in list(self._open):
            track.is_credible |= track.sure_detections >= track.fewest_detections(wait)
            if sample.image.shape != self._shape:
                track.face = _resized(track.face, self._shape, sample.image.shape)
            if self._time - track.start >= _YOUTH:
                self._settle(track)
        self._count_in()
        for track in list(self._open):
            is_awaited = any(self._may_go_on(track, rest) for rest in self._open)
            if track.is_lost(self._time) and track.is_settled and not is_awaited:
                yield self._end(track)
        self._wait, self._shape = wait, sample.image.shape

    def search(self, sample: Sample) -> None:
        self._searched += 1
        self._is_cut, finds_faces = self._is_after_cut(sample), self._search.finds_faces
        followed = [t for t in self._open if not (t.is_replaced or t.is_lost(self._time))]
        faces = self._finder.faces(sample, followed, self._is_cut)
        seen = [Sighting(sample, face, self._framing) for face in faces if face.area > 0]
        owners = self._owners(followed, seen) if finds_faces else dict(enumerate(self._open))
        for track in self._open:
            track.misses += 1
            track.is_cut |= self._is_cut and not owners  # a cut would have left nobody in place
        for position, track in owners.items():
            track.add(seen[position])
        for position, each in enumerate(seen):
            if position not in owners and self._search.is_sure(each.face):
                for track in followed:
                    is_near = track.distance(each.face, self._time) < _NEAR
                    track.is_replaced |= is_near and track.misses > 0
                self._open.append(track := _OpenTrack(each, self._search))
                track.add(each)

    def _is_after_cut(self, sample: Sample) -> bool:
        width, height = sample.image.shape[1::-1]
        look = look_of(sample.image, complex(width, height) / 2, width, height)
        self._scene = self._scene or Looks(look)
        is_cut = self._scene.jump_to(look, self._slowness)
        self._scene.add(look)
        return is_cut

    # From one sample to the next

    def _owners(self, tracks: list[_OpenTrack], seen: list[Sighting]) -> dict[int, _OpenTrack]:
        """The track that each face continues: the assignment of greatest gain."""
        from scipy.optimize import linear_sum_assignment

        distances = np.array([[t.distance(s.face, self._time) for s in seen] for t in tracks])
        near = (distances := distances.reshape(len(tracks), len(seen))) < _NEAR
        # Most links have no rival, and need no network.
        alone = near & (near.sum(axis=0) == 1) & (near.sum(axis=1, keepdims=True) == 1)
        owners = {
            column: tracks[row]
            for row, column in np.argwhere(alone).tolist()
            if self._is_plain(tracks[row], seen[column])
        }
        gains = np.zeros_like(distances)
        for row, column in np.argwhere(distances < self._reach).tolist():
            if column not in owners and tracks[row] not in owners.values():
                rivals = list(compress(tracks, near[:, column]))
                gains[row, column] = self._gain(
                    tracks[row], seen[column], distances[row, column], rivals
                )
        for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if gains[row, column]:
                owners[column] = tracks[row]
                if self._network:
                    tracks[row].passed_check(seen[column])
        return owners

    @property
    def _slowness(self) -> float:
        """Where samples lie further apart, a face strays further and changes more."""
        return max(self._wait / _USUAL_WAIT, 1)

    @property
    def _reach(self) -> float:
        return _FAR * min(self._slowness, 2)

    def _is_plain(self, track: _OpenTrack, seen: Sighting) -> bool:
        is_steady = not (track.misses or self._is_cut or track.looks.jump_to(seen.look))
        return is_steady and not (self._network and track.is_due_a_check(seen))

    def _gain(
        self, track: _OpenTrack, seen: Sighting, distance: float, rivals: list[_OpenTrack]
    ) -> float:
        """Of a doubtful link; 0 forbids it. The `rivals` are expected where the face is."""
        change, is_near = change_between(track.looks.latest, seen.look), distance < _NEAR
        looks = seen.look, seen.look_at(track.face)  # the face may have moved, or only its box
        if self._is_cut or track.is_cut:
            is_possible = is_near and any(map(track.looks.stays_as, looks))
        elif is_near and not track.misses:
            is_possible = not all(track.looks.jump_to(look, self._slowness) for look in looks)
        else:
            is_fresh = not track.misses or self._time - track.end < _BRIEF_GAP
            is_in_reach = is_near or (is_fresh and self._search.is_sure(seen.face))
            is_possible = is_in_reach and change < LARGE_CHANGE
        if not is_possible:
            return 0.0
        is_same, cosine = likeness(self._network, [track.anchor], [seen.shot()])
        if is_same is None:  # even if the rival cannot have it, it is more likely theirs
            is_same = all(
                change <= change_between(r.looks.latest, seen.look)
                for r in rivals
                if r.misses <= track.misses
            )
        return 0.0 if not is_same else 2 - distance / self._reach - change + 2 * max(cosine, 0)

    # From one track to the next

    def _may_go_on(self, lost: _OpenTrack, rest: _OpenTrack) -> bool:
        if rest.is_settled or lost.end >= rest.start:
            return False
        is_near = lost.distance(rest.first_face, rest.start) < (_NEAR if lost.is_cut else _FAR)
        return is_near and (rest.start - lost.end <= self._wait or not lost.is_lost(rest.start))

    def _settle(self, track: _OpenTrack) -> None:
        """Join a young track to the one that it continues, if there is one."""
        lost = [each for each in self._open if self._may_go_on(each, track)]
        gains = [self._gain_of_joining(each, track) for each in lost]
        track.is_settled = True
        if any(gains):
            self._open.remove(track)
            lost[int(np.argmax(gains))].absorb(track)

    def _gain_of_joining(self, lost: _OpenTrack, rest: _OpenTrack) -> float:
        earlier = lost.telling_shots(0.0 if lost.is_cut else _DISSOLVE)
        is_same, cosine = likeness(self._network, earlier, rest.telling_shots())
        # A face that is unlike itself only for a moment is partly hidden, as by a hand.
        if (is_same is None or (rest.is_replaced and not is_same)) and not lost.is_cut:
            # After a cut a face is steady again. After a jerk it goes on changing, or comes back.
            looks = rest.first_look, rest.looks.latest
            change = min(change_between(lost.looks.latest, look) for look in looks)
            is_near = lost.distance(rest.first_face, rest.start) < _NEAR
            is_same = is_near and change < max(SMALL_CHANGE, 1.5 * rest.looks.greatest_change)
        return 2 + cosine if is_same else 0.0

    # Giving tracks out

    def _count_in(self) -> None:
        for track in self._open:
            if track.is_credible and track.is_settled and not track.number:
                track.number = next(self._numbers)

    def previews(self) -> Iterator[Track]:
        due = (track for track in self._open if track.number and track.is_due_a_preview())
        return (track.so_far(self._network, goes_on=True) for track in due)

    def end_all(self) -> Iterator[Track | None]:
        with uninterrupted():
            for track in list(self._open):
                fewest = min(
                    track.fewest_detections(self._wait), self._searched / 2
                )  # in a tiny clip
                track.is_credible |= track.sure_detections >= fewest
                self._settle(track)
            self._count_in()
            yield from map(self._end, list(self._open))

    def _end(self, track: _OpenTrack) -> Track | None:
        self._open.remove(track)
        return track.so_far(self._network) if track.is_credible else None


class _CheapFinder:
    """Looks for faces as cheaply as it can: near known ones, then everywhere, then thoroughly."""

    def __init__(self, search: FaceSearch) -> None:
        self._search = search
        self._can_look_near = type(search.detector).find_near is not Detector.find_near
        self._next_quick = self._next_thorough = 0.0

    def faces(self, sample: Sample, tracks: Sequence[_OpenTrack], after_cut: bool) -> list[Face]:
        detector, time, image = self._search.detector, sample.elapsed, sample.image
        recent = [
            track for track in tracks if not track.misses or time - track.end < _LONGEST_COAST
        ]
        expected = [track.expected(time) for track in recent] if self._can_look_near else []
        found = list(detector.find_near(image, expected)) if expected else []
        sure = list(filter(self._search.is_sure, found))
        is_one_missing = any(
            all(
                track.distance(face, time) >= _NEAR
                for face in (found if track.is_credible else sure)
            )
            for track in tracks
            if not track.misses
        )
        if after_cut or time >= self._next_thorough:
            self._next_thorough = time + _THOROUGH_SEARCH_EVERY / (1 if found else 2)
            others = detector.find(image)
        elif is_one_missing or not found or time >= self._next_quick:
            others = detector.find_quickly(image)
        else:
            return found
        self._next_quick = time + _QUICK_SEARCH_EVERY
        # A face that was levelled in its window gives way only to one that is clearly surer.
        ranked = [(sureness(face), face) for face in others]
        ranked += [(sureness(f) + _SURER * (f.landmarks is not None), f) for f in found]
        ranked.sort(key=itemgetter(0), reverse=True)
        return without_repeats(face for _, face in ranked) if found else list(others)


def _resized(face: Face, before: Sequence[int], after: Sequence[int]) -> Face:
    """Its place once the frames have another shape."""
    down, across = after[0] / before[0], after[1] / before[1]
    return Face(face.left * across, face.top * down, face.width * across, face.height * down)
