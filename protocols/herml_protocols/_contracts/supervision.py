"""What a learner is told about its training sets, and the folds that settings are tried on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._runtime.arrays import Floats, Indices, Mask
from .._runtime.messages import HermlError

INNER_FOLDS = 3
# Above `MOST_COMPARED` sets, the host tunes and calibrates on a sample of `SAMPLED`.
MOST_COMPARED, SAMPLED = 4000, 2000
_SAMPLED_A_PERSON = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Supervision:
    """Labels, or same/different pairs. Build it with `from_labels` or `from_pairs`."""

    people: Indices
    """Each set's person, numbered from 0. From pairs: its group of sets linked as the same."""
    names: Sequence[str]
    """What messages call each set: its key, or else its position in what the user gave."""
    pairs: Indices | None = None
    """(P, 2) positions of sets, or None when there are labels."""
    same: Mask | None = None
    same_people: bool = False
    """Whether the test people are the training people: the gallery's sets are training sets."""

    @classmethod
    def from_labels(cls, labels: Iterable[Any], *, same_people: bool = False) -> "Supervision":
        """From one hashable label for each set."""
        numbers: dict[Any, int] = {}
        people = [numbers.setdefault(label, len(numbers)) for label in labels]
        names = [str(position) for position in range(len(people))]
        return cls(people=np.array(people, dtype=np.intp), names=names, same_people=same_people)

    @classmethod
    def from_pairs(cls, n_sets: int, pairs: Any, same: Any) -> "Supervision":
        """From (P, 2) positions among `n_sets` sets, and whether each pair shows one person."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        pairs = check_pairs(pairs, n_sets)
        same = np.asarray(same)
        if same.shape != (len(pairs),) or not np.isin(same, (0, 1)).all():
            raise HermlError(
                f"`same` must hold True or False (1 or 0) for each of the {len(pairs)} pairs."
            )
        same = same.astype(bool)
        links = coo_array((np.ones(same.sum()), tuple(pairs[same].T)), shape=(n_sets, n_sets))
        people = connected_components(links, directed=False)[1].astype(np.intp)
        return cls(people=people, names=list(map(str, range(n_sets))), pairs=pairs, same=same)

    def __len__(self) -> int:
        return len(self.people)

    def take(self, indices: Indices) -> "Supervision":
        """The supervision of some of the sets. Only pairs that lie among them remain."""
        people = np.unique(self.people[indices], return_inverse=True)[1]
        part = replace(self, people=people, names=[self.names[index] for index in indices])
        if self.pairs is None or self.same is None:
            return part
        positions = np.full(len(self), -1, dtype=np.intp)
        positions[indices] = np.arange(len(indices))
        pairs = positions[self.pairs]
        within = (pairs >= 0).all(axis=1)
        return replace(part, pairs=pairs[within], same=self.same[within])

    def as_pairs(self) -> tuple[Indices, Mask]:
        """The listed pairs or, from labels, every pair; and whether each shows one person."""
        if self.pairs is not None and self.same is not None:
            return self.pairs, self.same
        pairs = np.column_stack(np.triu_indices(len(self), 1))
        return pairs, self.people[pairs[:, 0]] == self.people[pairs[:, 1]]

    @property
    def has_both_kinds(self) -> bool:
        """Whether it shows at least one same-person pair and one different-person pair."""
        if self.same is not None:
            return bool(self.same.any() and not self.same.all())
        return 1 < len(np.unique(self.people)) < len(self)

    def require_both_kinds(self) -> None:
        """Raise the error that says what training needs, unless `has_both_kinds`."""
        if self.has_both_kinds:
            return
        if self.same is not None:
            need = "both same-person and different-person pairs"
            found = f"{self.same.sum()} same and {(~self.same).sum()} different"
        else:
            need = "at least two people, and two sets of at least one of them"
            count = len(np.unique(self.people))
            found = f"{len(self)} set(s) of {count} {'person' if count == 1 else 'people'}"
        raise HermlError(f"Training needs {need}; it was given {found}.")

    def sample(self, count: int, seed: int) -> Indices:
        """The ascending positions of `count` sets at most, with several of each drawn person.

        People with several sets come first. Each gives up to 10, or more where people are few.
        Where there are listed pairs, whole pairs are drawn.
        """
        if count >= len(self):
            return np.arange(len(self))
        random, sizes = np.random.default_rng(seed), np.bincount(self.people)
        if self.pairs is not None:
            paired, firsts = np.unique(random.permutation(self.pairs), return_index=True)
            return np.sort(paired[np.argsort(firsts)[:count]])
        turn_of_person = random.permutation(len(sizes)) + len(sizes) * (sizes < 2)
        order = np.lexsort((random.random(len(self)), turn_of_person[self.people]))
        turns = turn_of_person[self.people[order]]
        rounds = (np.arange(len(self)) - np.searchsorted(turns, turns)) // _SAMPLED_A_PERSON
        return np.sort(order[np.argsort(rounds, kind="stable")[:count]])

    def deal_people(self, count: int, seed: int) -> list[Indices]:
        """`count` groups of sets, with no person in two of them."""
        sizes = np.bincount(self.people)
        shuffled = np.random.default_rng(seed).permutation(len(sizes))
        # Deal people with several sets first, so that every group gets same-person pairs.
        dealt = shuffled[np.argsort(sizes[shuffled] < 2, kind="stable")]
        group_of_set = np.argsort(dealt)[self.people] % count
        return [np.flatnonzero(group_of_set == group) for group in range(count)]

    def folds_by_person(self, seed: int) -> list[Indices]:
        """Three groups of sets to hold out in turn, with no person in two of them.

        Empty unless both sides of every split have both kinds of pair, which takes 6 people.
        """
        folds = self.deal_people(INNER_FOLDS, seed)
        return folds if all(self.take(held).has_both_kinds for held in folds) else []

    def folds_by_set(self, seed: int) -> list[Indices]:
        """Three groups of sets to hold out in turn, each leaving every person in training.

        Empty unless there are labels, and half the people (two at least) have 3 sets.
        """
        sizes = np.bincount(self.people)
        if self.pairs is not None or (sizes >= INNER_FOLDS).sum() < max(2, len(sizes) / 2):
            return []
        shuffled = np.random.default_rng(seed).permutation(len(self))
        dealt = shuffled[np.argsort(self.people[shuffled], kind="stable")]
        dealt = dealt[sizes[self.people[dealt]] > 1]
        return [np.sort(dealt[fold::INNER_FOLDS]) for fold in range(INNER_FOLDS)]


def check_pairs(pairs: Any, n_sets: int) -> Indices:
    """`pairs` as a (P, 2) array of positions among `n_sets` sets."""
    expected = "Pairs must be a (P, 2) array of whole-number positions of sets"
    try:
        array = np.asarray(pairs)
    except ValueError:
        raise HermlError(f"{expected}.") from None
    if array.size == 0:
        return np.empty((0, 2), dtype=np.intp)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise HermlError(f"{expected}, not {array.dtype} of shape {array.shape}.")
    outside = ((array < 0) | (array >= n_sets)).any(axis=1)
    if outside.any():
        raise HermlError(
            f"Pair {outside.argmax()} is {array[outside.argmax()].tolist()}, "
            f"but the sets are numbered 0 to {n_sets - 1}."
        )
    return np.ascontiguousarray(array, dtype=np.intp)


def not_held(supervision: Supervision, held: Indices) -> Indices:
    """The sets that remain to train on."""
    return np.setdiff1d(np.arange(len(supervision)), held)


@dataclass(frozen=True, eq=False)
class InnerFold:
    """Sets to train on, and the held-out comparisons that judge the result."""

    train: Indices
    rows: Indices
    columns: Indices | None
    """The sets that the rows are compared with, or None for the rows themselves."""
    same: Mask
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
        train, people = not_held(supervision, held), supervision.people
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
