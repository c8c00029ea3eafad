"""How each probe fared against a gallery: all that ranks and open-set rates need."""

from dataclasses import dataclass

import numpy as np

from ..hookspecs import Array, Flags, Floats, Indices
from .roc import Roc

_PROBES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Searches:
    """A person's score is that of their best set. A tie counts by its chance under a random order.

    `weights` below have a value for each probe, and leading axes for several weightings.
    """

    enrolled: Flags
    """Whether the probe's person is in the gallery. The others are strangers."""
    best: Floats
    own: Floats
    """The score of the probe's person."""
    ahead: Indices
    """The number of people who score higher than that."""
    tied: Indices
    """The number who score the same, with that person."""

    @classmethod
    def of(cls, scores: Floats, probe_people: Array, gallery_people: Array) -> "Searches":
        order = np.argsort(gallery_people, kind="stable")
        people, starts = np.unique(gallery_people[order], return_index=True)
        places = np.searchsorted(people, probe_people).clip(max=len(people) - 1)

        def search(rows: slice) -> tuple[Array, ...]:
            found = scores[rows][:, order]
            if len(people) < len(order):
                found = np.maximum.reduceat(found, starts, axis=1)
            own = np.take_along_axis(found, places[rows, None], 1)
            return found.max(axis=1), own[:, 0], (found > own).sum(1), (found == own).sum(1)

        tops = range(0, len(scores), _PROBES_AT_ONCE)
        blocks = [search(slice(top, top + _PROBES_AT_ONCE)) for top in tops]
        return cls(people[places] == probe_people, *map(np.concatenate, zip(*blocks, strict=True)))

    def hits(self, ranks: Array) -> Floats:
        """(probes, ranks): whether the probe's person is among that many best people."""
        chances = np.clip((ranks - self.ahead[:, None]) / self.tied[:, None], 0, 1)
        hits: Floats = chances * (self.enrolled & np.isfinite(self.own))[:, None]
        return hits

    def rates_at(self, ranks: Array, weights: Floats) -> Floats:
        """Among the enrolled people's probes, for each rank."""
        counted = weights * self.enrolled
        rates: Floats = np.minimum(counted @ self.hits(ranks) / counted.sum(-1, keepdims=True), 1)
        return rates

    def open_set(self, weights: Floats) -> Roc:
        """Its TAR is the TPIR, and its FAR the FPIR."""
        order = np.argsort(self.best)[::-1]
        enrolled, weights = self.enrolled[order], weights[..., order]
        named_rightly = self.hits(np.array([1]))[order, 0]
        return Roc.of_sorted(
            self.best[order], weights * enrolled, weights * ~enrolled, named_rightly
        )
