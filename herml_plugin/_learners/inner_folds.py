"""Splits of the training sets, on which a learner tries its settings."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Flags, Floats, Indices, Supervision

from .._matchers.vectors import unit_rows


@dataclass(frozen=True, eq=False)
class InnerFold:
    """Sets to train on, and the held-out comparisons that judge the result."""

    train: Indices
    rows: Indices
    columns: Indices | None
    """The sets that the rows are compared with, or None for the rows themselves."""
    same: Flags
    """(rows, columns), or one entry for each of `pairs`."""
    pairs: Indices | None = None

    @property
    def compared(self) -> Indices:
        """The sets whose embeddings `cosines` takes."""
        return self.rows if self.columns is None else np.concatenate([self.rows, self.columns])

    def pairs_of_people(self, people: Indices) -> int:
        """How many pairs of different people the comparisons span."""
        if self.pairs is not None:
            different = people[self.rows][self.pairs[~self.same]]
            return max(1, len(np.unique(np.sort(different), axis=0)))
        count = len(np.unique(people[self.compared]))
        return count * (count - 1) // 2

    def cosines(self, embedded: Floats) -> Floats:
        """The cosines of the comparisons, in the shape of `same`."""
        units = unit_rows(embedded)
        rows = units[: len(self.rows)]
        cosines = rows @ (rows if self.columns is None else units[len(self.rows) :]).T
        return cosines if self.pairs is None else cosines[tuple(self.pairs.T)]

    def merit(self, scores: Floats) -> float:
        """How well scores in the shape of `same` rank, whatever their scale. Ties count against.

        For listed pairs, the AUC. Otherwise the mean reciprocal rank of a mate among the other
        people's sets: of the best mate for known people, and of each for new ones, who may enrol
        only one set.
        """
        if self.pairs is not None:
            impostors = np.sort(scores[~self.same])
            return float(np.searchsorted(impostors, scores[self.same]).mean() / len(impostors))
        ranks = []
        for row, (own, same) in enumerate(zip(scores, self.same, strict=True)):
            if self.columns is None:
                mates = own[same & (np.arange(len(own)) != row)]
            else:
                mates = np.sort(own[same])[-1:]
            ranks.append(1 + np.sum(own[~same] >= mates[:, None], axis=1))
        return float(np.mean(1 / np.concatenate(ranks)))


def inner_folds(supervision: Supervision, split: str, seed: int) -> tuple[str, list[InnerFold]]:
    """The split that was used, and its folds: none where there is too little data.

    A split by set overfits when the test people are new, so "auto" takes it only when they are
    the training people, or when there are too few people for the other.
    """
    by_set_first = split == "set" or (split == "auto" and supervision.same_people)
    by_set, by_person = supervision.folds_by_set(seed), supervision.folds_by_person(seed)
    if by_set and (by_set_first or not by_person):
        return "set", [_held_out_sets(supervision, held) for held in by_set]
    return "person", [_held_out_people(supervision, held) for held in by_person]


def _held_out_sets(supervision: Supervision, held: Indices) -> InnerFold:
    train = np.setdiff1d(np.arange(len(supervision)), held)
    return InnerFold(
        train, held, train, supervision.people[held, None] == supervision.people[train]
    )


def _held_out_people(supervision: Supervision, held: Indices) -> InnerFold:
    train = np.setdiff1d(np.arange(len(supervision)), held)
    within = supervision.take(held)
    if within.same is not None:
        return InnerFold(train, held, None, within.same, within.pairs)
    return InnerFold(train, held, None, within.people[:, None] == within.people)
