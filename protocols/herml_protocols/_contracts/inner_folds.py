"""Splits of the training sets, on which settings are tried."""

from dataclasses import dataclass

import numpy as np

from .arrays import Flags, Floats, Indices
from .supervision import Supervision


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
    """The listed pairs, as positions in `rows`, where there are no labels."""

    @classmethod
    def draw(cls, supervision: Supervision, split: str, seed: int) -> tuple[str, list["InnerFold"]]:
        """The split that was used, "set" or "person", and its folds: none with too little data.

        A split by set overfits when the test people are new, so "auto" takes it only when they
        are the training people, or when there are too few people for the other.
        """
        by_set_first = split == "set" or (split == "auto" and supervision.same_people)
        by_set, by_person = supervision.folds_by_set(seed), supervision.folds_by_person(seed)
        if by_set and (by_set_first or not by_person):
            return "set", [cls._holding_out(held, supervision, by_set=True) for held in by_set]
        return "person", [cls._holding_out(held, supervision, by_set=False) for held in by_person]

    @classmethod
    def _holding_out(cls, held: Indices, supervision: Supervision, by_set: bool) -> "InnerFold":
        train, people = np.setdiff1d(np.arange(len(supervision)), held), supervision.people
        if by_set:
            return cls(train, held, train, people[held, None] == people[train])
        if (within := supervision.take(held)).same is not None:
            return cls(train, held, None, within.same, within.pairs)
        return cls(train, held, None, people[held, None] == people[held])

    @property
    def compared(self) -> Indices:
        """The rows, and then any columns."""
        return self.rows if self.columns is None else np.concatenate([self.rows, self.columns])

    def merit(self, scores: Floats) -> float:
        """How well scores in the shape of `same` rank, whatever their scale. Ties count against.

        For listed pairs, the AUC. Otherwise the mean reciprocal rank of a genuine score among the
        impostors': of the best one for known people, and of each for new ones, who may enrol only
        one set.
        """
        if self.pairs is not None:
            impostors = np.sort(scores[~self.same])
            return float(np.searchsorted(impostors, scores[self.same]).mean() / len(impostors))
        ranks = []
        for row, (own, same) in enumerate(zip(scores, self.same, strict=True)):
            if self.columns is None:
                genuine = own[same & (np.arange(len(own)) != row)]
            else:
                genuine = np.sort(own[same])[-1:]
            ranks.append(1 + np.sum(own[~same] >= genuine[:, None], axis=1))
        return float(np.mean(1 / np.concatenate(ranks)))
