"""What a fold has seen of its tests, and `--train`, which gives it other data to learn from."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._media.reader import ReadSets
from .._runtime.messages import some_of
from ..hookspecs import (
    Array,
    Dataset,
    Fold,
    HermlError,
    Identification,
    Indices,
    Plan,
    Supervision,
    Verification,
    warn,
)
from .folds import sets_of, tested_sets

_PREFIX = "train:"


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


def trained_on(other: Dataset, plan: Plan) -> Plan:
    """Its keys and people get a prefix, since two datasets may use one name for two things."""
    own = plan.dataset
    named = {own.people[i] for i in tested_sets(*plan.folds)} & set(other.people)
    if shared := sorted(name for name in named if not name.isdecimal()):
        warn(f"{len(shared):,} name(s) are in both --train and the tests: {some_of(shared)}.")
    dataset = Dataset(
        keys=[*own.keys, *(_PREFIX + key for key in other.keys)],
        people=[*own.people, *(_PREFIX + person for person in other.people)],
        sources=[*own.sources, *other.sources],
        columns={name: [*values, *[""] * len(other.keys)] for name, values in own.columns.items()},
    )
    train = np.arange(len(own.keys), len(dataset.keys))
    supervision = Supervision.from_labels(other.people)
    folds = [
        replace(fold, train=train, supervision=supervision, threshold_pairs=_own_pairs(fold))
        for fold in plan.folds
    ]
    return replace(plan, dataset=dataset, folds=folds, official=False)


def _own_pairs(fold: Fold) -> Verification | None:
    """A threshold from another dataset would not suit this one."""
    given = fold.supervision
    if given.pairs is None or given.same is None or not given.has_both_kinds:
        return fold.threshold_pairs
    return fold.threshold_pairs or Verification(pairs=fold.train[given.pairs], same=given.same)


def leaked_sets(folds: Sequence[Fold], read: ReadSets) -> list[str]:
    """Name the test sets that share a frame with a fold's training, without being in it."""
    rows = {position: row for row, position in enumerate(read.positions)}
    owners: dict[int, set[int]] = {}
    for position in rows.keys() & set(np.concatenate([fold.train for fold in folds]).tolist()):
        for frame in frame_hashes(read.sets[rows[position]].frames):
            owners.setdefault(frame, set()).add(position)
    sharers: dict[int, set[int]] = {}
    for position in rows.keys() & tested_sets(*folds).tolist() if owners else ():
        frames = frame_hashes(read.sets[rows[position]].frames)
        if found := {owner for frame in frames for owner in owners.get(frame, ())} - {position}:
            sharers[position] = found
    leaked: set[int] = set()
    for fold in folds if sharers else ():
        train = set(fold.train.tolist())
        tested = set(tested_sets(fold).tolist()) - train
        leaked |= {each for each in tested & sharers.keys() if not train.isdisjoint(sharers[each])}
    if keys := [read.keys[rows[position]] for position in sorted(leaked)]:
        warn(
            f"{len(leaked):,} test set(s) share frames with training sets, which flatters methods "
            f"that learn: {some_of(keys)}."
        )
    return keys


def frame_hashes(frames: Array) -> Iterator[int]:
    """Vectors are alike whether they were saved in single precision or in double."""
    values = frames.astype(np.float32, copy=False) if frames.ndim == 2 else frames
    return (hash(frame.tobytes()) for frame in values)
