"""A face in one frame of a video, and two ways to compare it: by its look, and by a network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..hookspecs import Array, Face
from .encoding import FaceNetwork, unit_length
from .faces import Framing, centre, frontality, portrait_of, surroundings
from .quality import CLEAR, POOR, promise_of, quality_of
from .sampling import Sample

# A change of look is 1 less the correlation of two thumbnails. From one sample to the next, nine
# faces in ten change by less than the first of these; different people's mostly differ by more.
SMALL_CHANGE, LARGE_CHANGE = 0.1, 0.4
_NO_CHANGE = 0.02
_JUMP = 4  # times the usual change
_THUMBNAIL, _POINTS_A_CELL = 8, 6  # along a side
_WIDEST_KEPT = 600  # pixels
_HEAD = 1.15  # over the face's box

# The shares of impostor pairs that reach the cosine above which two faces are one person's; and
# that below which two clear faces, or two middling ones, are not.
_RATE_OF_SAME, _RATE_OF_CLEAR_OTHERS, _RATE_OF_OTHERS = 2e-4, 1e-3, 0.05
_FRONTAL = 0.8  # a face that is turned further may be unlike its own front view


def look_of(image: Array, middle: complex, width: float, height: float) -> Array:
    """A thumbnail of that part, with mean 0 and length 1, so that light hardly changes it."""
    count = _THUMBNAIL * _POINTS_A_CELL
    offsets = (np.arange(count) + 0.5) / count - 0.5
    rows = (middle.imag + height * offsets).astype(int).clip(0, image.shape[0] - 1)
    columns = (middle.real + width * offsets).astype(int).clip(0, image.shape[1] - 1)
    small = Image.fromarray(image[rows[:, None], columns]).reduce(_POINTS_A_CELL)
    levels = np.asarray(small, np.float32).ravel()
    return unit_length(levels - levels.mean())


def change_between(look: Array, other: Array) -> float:
    return float(np.square(look - other).sum() / 2)


@dataclass
class Looks:
    """How something last looked, and how much that changes from one sample to the next."""

    latest: Array
    usual_change: float = LARGE_CHANGE / _JUMP
    greatest_change: float = 0.0

    def jump_to(self, look: Array, leeway: float = 1.0) -> bool:
        limit = min(max(_JUMP * self.usual_change, leeway * SMALL_CHANGE), LARGE_CHANGE)
        return change_between(self.latest, look) > limit

    def stays_as(self, look: Array) -> bool:
        """Stricter than having no jump: as in one panel of a split screen, when another cuts."""
        limit = min(max(_JUMP / 2 * self.usual_change, _NO_CHANGE), SMALL_CHANGE)
        return change_between(self.latest, look) < limit

    def add(self, look: Array) -> None:
        change = min(change_between(self.latest, look), LARGE_CHANGE)
        self.latest, self.usual_change = look, (self.usual_change + change) / 2
        self.greatest_change = max(self.greatest_change, change)


class Shot:
    """A face as the encoder takes it. It is cut out, judged and encoded at most once.

    Most shots give way to better ones, so all that is put off.
    """

    def __init__(self, cut: Callable[[], Array], face: Face, time: float) -> None:
        self.face, self.time = face, time
        self.portrait: Callable[[], Image.Image] | None = None
        self.vector: Array | None = None
        self._crop: Array | Callable[[], Array] = cut
        self._quality: float | None = None

    def crop(self) -> Array:
        if callable(self._crop):
            self._crop = self._crop()
        return self._crop

    @property
    def quality(self) -> float:
        if self._quality is None:
            self._quality = quality_of(self.crop(), self.face)
        return self._quality

    @property
    def worth(self) -> float:
        return self.quality * promise_of(self.face)


class Sighting:
    """A face in the latest sample. It is cut out only if it is needed."""

    def __init__(self, sample: Sample, face: Face, framing: Framing) -> None:
        self.sample, self.face, self._framing = sample, face, framing
        self.look = self.look_at(face)
        self._shot: Shot | None = None

    def look_at(self, box: Face) -> Array:
        return look_of(self.sample.image, centre(box), _HEAD * box.width, _HEAD * box.height)

    def shot(self) -> Shot:
        if not self._shot:
            self._window = surroundings(self.sample.image, self.face)
            cut = partial(self._framing.of_face, *self._window)
            self._shot = Shot(cut, self.face, self.sample.time)
        return self._shot

    def small_shot(self) -> Shot:
        """One that holds on to nothing but its crop."""
        self.shot().crop()
        return self.shot()

    def shot_with_portrait(self) -> Shot:
        shot = self.shot()
        shot.portrait = partial(portrait_of, *self._window)
        if max(self._window[0].size) > _WIDEST_KEPT:
            self.small_shot().portrait = shot.portrait().copy
        return shot


def vectors_of(shots: Sequence[Shot], network: FaceNetwork) -> Array:
    if fresh := [shot for shot in shots if shot.vector is None]:
        vectors = network.encode(np.array([shot.crop() for shot in fresh]))
        for shot, vector in zip(fresh, vectors, strict=True):
            shot.vector = vector
    return np.array([shot.vector for shot in shots])


class Likeness(NamedTuple):
    is_same: bool | None = None
    """Whether they show one person; None where there is no telling."""
    cosine: float = 0.0


def likeness(network: FaceNetwork | None, *sides: Sequence[Shot]) -> Likeness:
    """Of two lists of shots. Poor faces match each other by chance, but no clear one."""
    if not network:
        return Likeness()
    bests = [max(side, key=lambda shot: shot.quality) for side in sides]
    worse, better = sorted(shot.quality for shot in bests)
    are_telling = worse >= POOR and all(frontality(shot.face) >= _FRONTAL for shot in bests)
    if not are_telling and better < CLEAR:
        return Likeness()
    sums = [unit_length(vectors_of(side, network)).sum(axis=0) for side in sides]
    units = unit_length(np.array(sums))
    cosine, impostors = float(units[0] @ units[1]), network.prior(units)
    if cosine >= impostors.pair_threshold(_RATE_OF_SAME):
        return Likeness(True, cosine)
    least = impostors.pair_threshold(_RATE_OF_CLEAR_OTHERS if worse >= CLEAR else _RATE_OF_OTHERS)
    return Likeness(False if are_telling and cosine < least else None, cosine)
