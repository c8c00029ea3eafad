"""Closed-set identification on the user's own data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.messages import some_of
from ..hookspecs import (
    Dataset,
    Fold,
    HermlError,
    Identification,
    Plan,
    SplitRequest,
    Supervision,
    warn,
)
from .bob import find_bob_protocol
from .idle_options import GIVEN_SPLITS, refuse_options
from .matlab import MatlabCells
from .own import read_own_data, sets_by_person
from .split_files import SetFinder, first_folds, rows_by_fold

_COLUMNS = ("fold", "set_id", "role")
_ROLES = ("train", "gallery", "probe")
_DRAWN_FOLDS = 5

Roles = dict[str, set[int]]


class OwnIdentification:
    def __init__(self, people: str, gallery: int, **matlab: Any) -> None:
        self._unseen = people == "unseen"
        self._gallery = gallery
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        drawing = {"people": self._unseen, "gallery": self._gallery}
        if bob := find_bob_protocol(data, splits):
            refuse_options("a Bob protocol", **drawing, **self._cells.given())
            return bob.plan(verification=False)
        dataset = read_own_data(data, self._cells)
        if splits.file is None:
            random = np.random.default_rng(splits.seed)
            names = range(1, (splits.folds or _DRAWN_FOLDS) + 1)
            folds = {str(name): self._draw(dataset, random) for name in names}
        else:
            refuse_options(GIVEN_SPLITS, **drawing)
            folds = read_roles(splits.file, dataset, splits.folds)
        return plan_of_roles(dataset, folds, "identification")

    def _draw(self, dataset: Dataset, random: np.random.Generator) -> Roles:
        groups = sets_by_person(dataset)
        roles: Roles = {role: set() for role in _ROLES}
        order = random.permutation(len(groups))
        if self._unseen:
            # Alternate, people with several sets first, so that both halves get some of those.
            order = order[np.argsort([len(groups[p]) < 2 for p in order], kind="stable")]
            roles["train"] = {position for person in order[1::2] for position in groups[person]}
            order = order[::2]
        for person in order:
            sets = random.permutation(groups[person]).tolist()
            enrolled = self._gallery or (len(sets) + 1) // 2
            roles["gallery"].update(sets[:enrolled])
            roles["probe"].update(sets[enrolled:])
        if not roles["probe"]:
            raise HermlError(
                f"No set is left as a probe: nobody has more than {self._gallery or 1}. Testing "
                "needs two sets of a person, even for mean-cosine, which needs no training."
            )
        return roles if self._unseen else {**roles, "train": roles["gallery"]}


def plan_of_roles(dataset: Dataset, folds: Mapping[str, Roles], experiment: str) -> Plan:
    rows = [
        (name, dataset.keys[position], role)
        for name, roles in folds.items()
        for role in _ROLES
        for position in sorted(roles[role])
    ]
    return Plan(
        dataset=dataset,
        folds=[_fold(name, roles, dataset, experiment) for name, roles in folds.items()],
        splits=[_COLUMNS, *rows],
    )


def read_roles(path: Path, dataset: Dataset, count: int | None) -> dict[str, Roles]:
    """The first `count` folds of a splits file."""
    finder, folds = SetFinder(dataset.keys), {}
    for name, rows in rows_by_fold(path, _COLUMNS, count).items():
        roles: Roles = {role: set() for role in _ROLES}
        for row in rows:
            role = row.values["role"]
            if role.lower() not in roles:
                raise row.error(f"the role {role!r} is not train, gallery or probe.")
            roles[role.lower()].add(finder.find(row, "set_id"))
        for role in ("gallery", "probe"):
            if not roles[role]:
                raise rows[0].error(f"fold {name}, which starts here, has no {role} set.")
        if leaked := sorted(roles["probe"] & (roles["train"] | roles["gallery"])):
            warn(
                f"In fold {name}, {len(leaked)} probe(s) are also training or gallery sets, which "
                f"flatters the results: {some_of(dataset.keys[i] for i in leaked)}."
            )
        folds[name] = roles
    return {name: folds[name] for name in first_folds(list(folds), count)}


def _fold(name: str, roles: Roles, dataset: Dataset, experiment: str) -> Fold:
    train, gallery, probes = (np.array(sorted(roles[role]), dtype=np.intp) for role in _ROLES)
    supervision = Supervision.from_labels(
        (dataset.people[position] for position in train),
        same_people=roles["gallery"] <= roles["train"],
    )
    test = Identification(gallery=gallery, probes=probes)
    return Fold(name=name, train=train, supervision=supervision, tests={experiment: test})
