"""Test sets that a fold has seen already: in its training, its gallery, or the same pair."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from .._media.reader import ReadSets
from .._runtime.messages import some_of
from ..hookspecs import Array, HermlError, Identification, Indices, Plan, Verification
from .folds import sets_of
from .other_training import frame_hashes


def contents_of(read: ReadSets) -> dict[int, Hashable]:
    """Equal for sets of the same frames, whatever their order or the files that held them."""
    hashes = (hash(frozenset(frame_hashes(each.frames))) for each in read.sets)
    return dict(zip(read.positions, hashes, strict=True))


def find_copies(plan: Plan, contents: Mapping[int, Hashable]) -> dict[str, str]:
    """The key of each such test set, with that of the set it repeats, which may be itself.

    Sets with equal `contents`, by position, are copies.
    """
    keys, first_with = plan.dataset.keys, dict[Hashable, int]()
    numbers = np.arange(len(keys), dtype=np.int32)
    numbers[list(contents)] = [first_with.setdefault(each, i) for i, each in contents.items()]
    return {
        keys[tested]: keys[seen]
        for fold in plan.folds
        for test in fold.tests.values()
        for tested, seen in _repeats(fold.train, test, numbers)
    }


def refuse_copies(copies: Mapping[str, str]) -> None:
    if copies:
        named = (key if key == seen else f"{key} = {seen}" for key, seen in copies.items())
        raise HermlError(
            f"{len(copies):,} test set(s) are compared with themselves or trained on, directly or "
            f"through an exact copy, which would flatter the results: {some_of(named)}. Take them "
            "out of the splits, or the copies out of the data."
        )


def _repeats(
    train: Indices, test: Identification | Verification, numbers: Array
) -> Iterator[tuple[int, int]]:
    if isinstance(test, Identification):
        seen, tested = np.append(train, test.gallery), test.probes
    else:
        probes, others = test.pairs.T
        yield from map(tuple, test.pairs[numbers[probes] == numbers[others]].tolist())
        # Pairs of a probe and a template, as Bob lists them, may train on the templates.
        has_templates = len(train) and not np.isin(probes, others).any()
        seen, tested = train, np.unique(probes) if has_templates else sets_of(test)
    owners = np.full(len(numbers), -1)
    owners[numbers[seen]] = seen
    repeated = tested[owners[numbers[tested]] >= 0]
    yield from zip(repeated.tolist(), owners[numbers[repeated]].tolist(), strict=True)
