"""Folds of roles or of pairs: read from a `--splits` file, and made into a plan."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._contracts.declarations import TRUTH_WORDS
from .._formats.tables import Row, as_inert_cell, read_table, spreadsheet_cause, without_decimals
from .._runtime.messages import inform, some_of
from ..hookspecs import (
    Dataset,
    Fold,
    HermlError,
    Identification,
    Plan,
    Supervision,
    Verification,
)

MOST_FOLDS = 1000
_ROLE_COLUMNS, _PAIR_COLUMNS = ("fold", "set_id", "role"), ("fold", "set_a", "set_b", "same")
_ROLES = ("train", "gallery", "probe")
_VERDICTS = {**TRUTH_WORDS, "1.0": True, "0.0": False, "same": True, "different": False}


class SetFinder:
    """Finds a set by its key: as we write it, exactly, or else as people retype it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._exact = {key: index for index, key in enumerate(keys)}
        self._exact |= {as_inert_cell(key): index for index, key in enumerate(keys)}
        self._loose: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            self._loose.setdefault(_normalized(key), []).append(index)

    def find(self, row: Row, column: str) -> int:
        name = row.values[column]
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(_normalized(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise row.error(f"{name!r} could be any of {some_of(self._keys[i] for i in matches)}.")
        hint = spreadsheet_cause(name, self._keys) or f" Its sets are {some_of(self._keys, 3)}."
        raise row.error(f"the data has no set {name!r}.{hint}")


def _normalized(key: str) -> str:
    text = unicodedata.normalize("NFC", key).casefold().replace("\\", "/").replace("\xa0", " ")
    return without_decimals(text.strip().removeprefix("./").rstrip("/"))


def _rows_by_fold(path: Path, columns: Sequence[str], count: int | None) -> dict[str, list[Row]]:
    """The file's rows, by fold, in order of first appearance. `count` of them are to be run."""
    folds: dict[str, list[Row]] = {}
    for row in read_table(path, columns, may_be_blank=["set_b"]):
        name = without_decimals(row.values["fold"].casefold())
        folds.setdefault(name.lstrip("0") or "0" if name.isdigit() else name, []).append(row)
    first_folds(list(folds), count, str(path))
    return folds


def first_folds(
    names: Sequence[str], count: int | None, source: str = "the splits file"
) -> Sequence[str]:
    """The folds that `--folds` asks for: the first `count`, or all. Errors name the `source`."""
    if count is None and len(names) > MOST_FOLDS:
        raise HermlError(
            f"There are {len(names):,} folds in {source}, and the limit is {MOST_FOLDS:,}. Is the "
            "fold column right? --folds K runs the first K."
        )
    if count is not None and count > len(names):
        raise HermlError(f"--folds is {count}, but {source} has only {len(names)}.")
    return names[:count]


def read_roles(
    path: Path, dataset: Dataset, count: int | None = None
) -> dict[str, dict[str, set[int]]]:
    """Read the first `count` folds of a `fold,set_id,role` file, as `plan_of_roles` takes them."""
    finder, folds = SetFinder(dataset.keys), {}
    for name, rows in _rows_by_fold(path, _ROLE_COLUMNS, count).items():
        roles = {role: set[int]() for role in _ROLES}
        for row in rows:
            role = row.values["role"]
            if role.lower() not in roles:
                raise row.error(f"the role {role!r} is not train, gallery or probe.")
            roles[role.lower()].add(finder.find(row, "set_id"))
        for role in ("gallery", "probe"):
            if not roles[role]:
                raise rows[0].error(f"fold {name}, which starts here, has no {role} set.")
        if leaked := sorted(roles["probe"] & (roles["train"] | roles["gallery"])):
            raise HermlError(
                f"In fold {name} of {path}, {len(leaked)} probe(s) are also training or gallery "
                f"sets, which would flatter the results: {some_of(dataset.keys[i] for i in leaked)}"
                ". Give a probe no other role."
            )
        folds[name] = roles
    return {name: folds[name] for name in first_folds(list(folds), count)}


def plan_of_roles(
    dataset: Dataset, folds: Mapping[str, Mapping[str, Iterable[int]]], experiment: str
) -> Plan:
    """Plan an identification from the role of each set in each fold.

    `folds` holds positions in the dataset: `{"1": {"train": ..., "gallery": ..., "probe": ...}}`.
    """
    planned, rows = [], list[Sequence[str]]([_ROLE_COLUMNS])
    distinct = set[tuple[bytes, ...]]()
    for name, roles in folds.items():
        sets = {role: np.array(sorted(roles[role]), dtype=np.intp) for role in _ROLES}
        if (content := tuple(each.tobytes() for each in sets.values())) in distinct:
            continue  # a repeat is no new evidence, and would shrink the deviation
        distinct.add(content)
        rows += [(name, dataset.keys[i], role) for role in _ROLES for i in sets[role]]
        train, gallery, probes = sets.values()
        supervision = Supervision.from_labels(
            (dataset.people[i] for i in train), same_people=set(gallery) <= set(train)
        )
        tests = {experiment: Identification(gallery=gallery, probes=probes)}
        planned.append(Fold(name=name, train=train, supervision=supervision, tests=tests))
    if len(planned) < len(folds):
        inform(f"Identical folds count once, which leaves {len(planned)} of {len(folds)}.")
    return Plan(dataset=dataset, folds=planned, splits=rows)


def plan_of_listed_pairs(
    path: Path, dataset: Dataset, experiment: str, count: int | None = None
) -> Plan:
    """Plan a verification from a `fold,set_a,set_b,same` file, which may name training sets."""
    tests, training = _pairs_and_training(path, dataset, count)
    if not training:
        return plan_of_pairs(dataset, tests, experiment, count)
    if lacking := [name for name in tests if name not in training]:
        raise HermlError(f"{path} names training sets, but none for fold {some_of(lacking)}.")
    folds, rows = [], _rows_of_pairs(dataset, tests)
    rows += [(name, dataset.keys[i], "", "train") for name in tests for i in training[name]]
    for name in first_folds(list(tests), count):
        train = np.array(training[name], dtype=np.intp)
        if leaked := np.intersect1d(train, tests[name].pairs).tolist():
            raise HermlError(
                f"In fold {name} of {path}, {len(leaked)} training set(s) are also tested, which "
                f"would flatter the results: {some_of(dataset.keys[i] for i in leaked)}."
            )
        supervision = Supervision.from_labels(dataset.people[i] for i in train)
        folds.append(
            Fold(name=name, train=train, supervision=supervision, tests={experiment: tests[name]})
        )
    return Plan(dataset=dataset, folds=folds, splits=rows)


def _pairs_and_training(
    path: Path, dataset: Dataset, count: int | None
) -> tuple[dict[str, Verification], dict[str, list[int]]]:
    finder, tests, training = SetFinder(dataset.keys), {}, {}
    for name, rows in _rows_by_fold(path, _PAIR_COLUMNS, count).items():
        pairs, same, train = [], [], set()
        for row in rows:
            verdict, second = row.values["same"], row.values["set_b"]
            if verdict.lower() == "train" and not second:
                train.add(finder.find(row, "set_a"))
                continue
            if verdict.lower() not in _VERDICTS:
                raise row.error(
                    f"same is {verdict!r}, and must be 1 or 0 (or true or false), or else train "
                    "with no set_b."
                )
            if not second:
                raise row.error("set_b is missing.")
            pairs.append((finder.find(row, "set_a"), finder.find(row, "set_b")))
            same.append(_VERDICTS[verdict.lower()])
        if train:
            training[name] = sorted(train)
        if not pairs:
            raise rows[0].error(f"fold {name}, which starts here, has no pair.")
        if len(set(same)) == 1:
            raise rows[0].error(
                f"fold {name}, which starts here, has only "
                f"{'same' if same[0] else 'different'}-person pairs. It needs both kinds."
            )
        tests[name] = Verification(pairs=np.array(pairs, dtype=np.intp), same=np.array(same))
    _refuse_inverted(path, dataset, list(tests.values()))
    return tests, training


def _refuse_inverted(path: Path, dataset: Dataset, tests: Sequence[Verification]) -> None:
    people = np.array(dataset.people)
    named_alike = np.concatenate([people[t.pairs[:, 0]] == people[t.pairs[:, 1]] for t in tests])
    same = np.concatenate([test.same for test in tests])
    # Names that are only placeholders contradict one kind of verdict, and never both.
    if named_alike[same].mean() < 0.5 < named_alike[~same].mean():
        raise HermlError(
            f"In {path}, most verdicts contradict the data's people. Write 1 for a pair that shows "
            "one person, and 0 for two."
        )


def plan_of_pairs(
    dataset: Dataset, tests: Mapping[str, Verification], experiment: str, count: int | None = None
) -> Plan:
    """Plan a verification from each fold's pairs, given by the fold's name.

    Each of the first `count` folds is tested after training on the pairs of all other folds.
    """
    folds = [_fold_of_pairs(name, tests, experiment) for name in first_folds(list(tests), count)]
    return Plan(dataset=dataset, folds=folds, splits=_rows_of_pairs(dataset, tests))


def _rows_of_pairs(dataset: Dataset, tests: Mapping[str, Verification]) -> list[Sequence[str]]:
    rows = (
        (name, dataset.keys[first], dataset.keys[second], str(int(same)))
        for name, test in tests.items()
        for (first, second), same in zip(test.pairs, test.same, strict=True)
    )
    return [_PAIR_COLUMNS, *rows]


def _fold_of_pairs(name: str, tests: Mapping[str, Verification], experiment: str) -> Fold:
    others = [test for other, test in tests.items() if other != name]
    pairs = np.concatenate([np.empty((0, 2), dtype=np.intp), *(test.pairs for test in others)])
    same = np.concatenate([np.empty(0, dtype=bool), *(test.same for test in others)])
    # A pair that holds a tested set must not train.
    is_apart = ~np.isin(pairs, tests[name].pairs).any(axis=1)
    train, positions = np.unique(pairs[is_apart], return_inverse=True)
    supervision = Supervision.from_pairs(len(train), positions.reshape(-1, 2), same[is_apart])
    fold = Fold(name=name, train=train, supervision=supervision, tests={experiment: tests[name]})
    if is_apart.all():
        return fold
    inform("Some sets occur in several folds. No fold trains on a pair with a set that it tests.")
    # The pairs that neither train nor are tested can set the threshold, if they are the most.
    tested = set(map(frozenset, tests[name].pairs.tolist()))
    spare = ~is_apart & np.array([frozenset(pair) not in tested for pair in pairs.tolist()])
    if len(set(same[spare])) < 2 or (supervision.has_both_kinds and spare.sum() < is_apart.sum()):
        return fold
    return replace(fold, threshold_pairs=Verification(pairs=pairs[spare], same=same[spare]))
