"""Small seeded sets of people who differ both in their mean and in how their frames vary."""

from dataclasses import dataclass

import numpy as np

from .._media.encoding import framed
from ..hookspecs import Encoder, Flags, ImageSet, Supervision

_PEOPLE, _KNOWN, _PROBED = 8, 3, 2  # the last two are sets a person
_SIDE = 6  # a frame is this many values, squared


@dataclass(frozen=True)
class Samples:
    gallery: list[ImageSet]
    """They are the training sets too."""
    probes: list[ImageSet]

    @classmethod
    def draw(cls, encoder: Encoder | None) -> "Samples":
        """Images for an encoder, or else vectors."""
        random = np.random.default_rng(0)
        looks = random.normal(1, 1, (_PEOPLE, _SIDE**2))
        motions = random.normal(0, 0.5, (_PEOPLE, 2, _SIDE**2))

        def set_of(person: int) -> ImageSet:
            count = random.integers(10, 17)
            frames = random.normal(looks[person], 0.3) + random.normal(0, 0.3, (count, _SIDE**2))
            frames += random.normal(size=(count, 2)) @ motions[person]
            if encoder:
                levels = (90 + 35 * frames).clip(0, 255).astype(np.uint8)
                frames = framed("sample", levels.reshape(-1, _SIDE, _SIDE), encoder)
            order, quality = np.arange(count), random.uniform(0.5, 1, count)
            return ImageSet(frames, quality=quality, media=order // 4, time=order / 10)

        gallery, probes = ([set_of(k // n) for k in range(_PEOPLE * n)] for n in (_KNOWN, _PROBED))
        return cls(gallery, probes)

    @property
    def genuine(self) -> Flags:
        """Whether each probe and gallery set show one person."""
        rows, columns = np.indices((len(self.probes), len(self.gallery)))
        same: Flags = rows // _PROBED == columns // _KNOWN
        return same

    def labels(self) -> Supervision:
        return Supervision.from_labels(np.arange(len(self.gallery)) // _KNOWN, same_people=True)

    def pairs(self) -> Supervision:
        """As in real lists of pairs, a set may be in no same-person pair: here, the last."""
        pairs, same = self.labels().as_pairs()
        listed = np.where(same, pairs[:, 1] < len(self.gallery) - 1, np.arange(len(same)) % 3 == 0)
        return Supervision.from_pairs(len(self.gallery), pairs[listed], same[listed])


def with_flat_sets(sets: list[ImageSet]) -> list[ImageSet]:
    """The first cut to one frame, and the last made of copies of one."""
    return [sets[0].take([0]), *sets[1:-1], sets[-1].take([0] * 5)]
