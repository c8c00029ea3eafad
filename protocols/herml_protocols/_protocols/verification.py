"""Verification of listed pairs on the user's own data. Training sees only the pairs' verdicts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.declarations import TRUTH_WORDS
from .._plugins.builtin import DRAWN_PAIRS
from ..hookspecs import (
    Dataset,
    Fold,
    HermlError,
    Indices,
    Plan,
    SplitRequest,
    Supervision,
    Verification,
    warn,
)
from .bob import find_bob_protocol
from .idle_options import GIVEN_SPLITS, refuse_options
from .matlab import MatlabCells
from .own import read_own_data, sets_by_person
from .split_files import SetFinder, first_folds, rows_by_fold

_COLUMNS = ("fold", "set_a", "set_b", "same")
_VERDICTS = {**TRUTH_WORDS, "1.0": True, "0.0": False, "same": True, "different": False}
_DRAWN_FOLDS = 5


class OwnVerification:
    def __init__(self, pairs: int, **matlab: Any) -> None:
        self._pairs = pairs
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        has_pairs = self._pairs != DRAWN_PAIRS
        if bob := find_bob_protocol(data, splits):
            refuse_options("a Bob protocol", pairs=has_pairs, **self._cells.given())
            return bob.plan(verification=True)
        dataset = read_own_data(data, self._cells)
        if splits.file:
            tests = _read(splits.file, dataset, splits.folds)
            # A run may be repeated from its saved splits, which keep to the limit already.
            most = max(np.bincount(test.same).max() for test in tests.values())
            refuse_options(GIVEN_SPLITS, pairs=has_pairs and most > self._pairs)
        else:
            tests = self._draw(dataset, splits)
        return plan_of_pairs(dataset, tests, splits.folds, "verification")

    def _draw(self, dataset: Dataset, splits: SplitRequest) -> dict[str, Verification]:
        """Folds with no person in common, and as many different-person pairs as same, at most."""
        random = np.random.default_rng(splits.seed)
        groups = sets_by_person(dataset)
        groups = sorted(
            (groups[i] for i in random.permutation(len(groups))), key=lambda g: len(g) < 2
        )
        repeated = sum(len(group) > 1 for group in groups)
        most = min(len(groups) // 2, repeated)
        count = splits.folds or max(2, min(_DRAWN_FOLDS, most))
        if not 2 <= count <= most:
            raise HermlError(
                f"Cannot draw {count} fold(s) of pairs from {len(groups)} people, {repeated} of "
                "them with several sets. It takes at least two folds, each with two people and "
                "two sets of one of them."
            )
        return {str(k + 1): self._draw_pairs(groups[k::count], random) for k in range(count)}

    def _draw_pairs(self, groups: Sequence[Indices], random: np.random.Generator) -> Verification:
        sets = np.concatenate(groups)
        people = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        pairs = np.column_stack(np.triu_indices(len(sets), 1))
        same = people[pairs[:, 0]] == people[pairs[:, 1]]
        count = min(self._pairs, same.sum(), (~same).sum())
        drawn = np.concatenate(
            [random.choice(np.flatnonzero(kind), count, replace=False) for kind in (same, ~same)]
        )
        return Verification(pairs=sets[pairs[drawn]], same=same[drawn])


def _read(path: Path, dataset: Dataset, count: int | None) -> dict[str, Verification]:
    finder, tests = SetFinder(dataset.keys), {}
    for name, rows in rows_by_fold(path, _COLUMNS, count).items():
        pairs, same = [], []
        for row in rows:
            verdict = row.values["same"]
            if verdict.lower() not in _VERDICTS:
                raise row.error(f"same is {verdict!r}, and must be 1 or 0 (or true or false).")
            pairs.append((finder.find(row, "set_a"), finder.find(row, "set_b")))
            same.append(_VERDICTS[verdict.lower()])
        if len(set(same)) == 1:
            raise rows[0].error(
                f"fold {name}, which starts here, has only "
                f"{'same' if same[0] else 'different'}-person pairs. It needs both kinds."
            )
        named_alike = [dataset.people[first] == dataset.people[second] for first, second in pairs]
        if np.mean(np.equal(named_alike, same)) < 0.5:
            warn(f"In {path}, most verdicts contradict the data's people. Does 1 mean the same?")
        tests[name] = Verification(pairs=np.array(pairs, dtype=np.intp), same=np.array(same))
    return tests


def plan_of_pairs(
    dataset: Dataset, tests: Mapping[str, Verification], count: int | None, experiment: str
) -> Plan:
    """The first `count` folds, each tested after training on the pairs of all others."""
    rows = [
        (name, dataset.keys[first], dataset.keys[second], str(int(same)))
        for name, test in tests.items()
        for (first, second), same in zip(test.pairs, test.same, strict=True)
    ]
    folds = [_fold(name, tests, experiment) for name in first_folds(list(tests), count)]
    return Plan(dataset=dataset, folds=folds, splits=[_COLUMNS, *rows])


def _fold(name: str, tests: Mapping[str, Verification], experiment: str) -> Fold:
    others = [test for other, test in tests.items() if other != name]
    pairs = np.concatenate([np.empty((0, 2), dtype=np.intp), *(test.pairs for test in others)])
    same = np.concatenate([np.empty(0, dtype=bool), *(test.same for test in others)])
    train, positions = np.unique(pairs, return_inverse=True)
    if np.isin(tests[name].pairs, train).any():
        warn("Some sets occur in several folds, so training sees sets that are then tested.")
    supervision = Supervision.from_pairs(len(train), positions.reshape(-1, 2), same)
    return Fold(name=name, train=train, supervision=supervision, tests={experiment: tests[name]})
