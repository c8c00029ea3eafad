"""`--train`: a plan whose folds all train on another dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._media.reader import ReadSets
from .._runtime.messages import some_of
from ..hookspecs import Array, Dataset, Fold, Plan, Supervision, Verification, warn
from .folds import tested_sets

_PREFIX = "train:"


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
