"""Closed-set identification on the user's own data."""

from pathlib import Path
from typing import Any

import numpy as np

from ..hookspecs import (
    Dataset,
    HermlError,
    Plan,
    SplitRequest,
)
from ..toolkit import MatlabCells, plan_of_bob_lists, plan_of_roles, read_own_data, read_roles
from .idle_options import GIVEN_SPLITS, refuse_options

_DRAWN_FOLDS = 5

Roles = dict[str, set[int]]


class OwnIdentification:
    def __init__(self, people: str, gallery: int, **matlab: Any) -> None:
        self._unseen = people == "unseen"
        self._gallery = gallery
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        drawing = {"people": self._unseen, "gallery": self._gallery}
        if bob := plan_of_bob_lists(data, splits):
            refuse_options("a Bob protocol", **drawing, **self._cells.given())
            return bob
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
        groups = dataset.sets_by_person()
        roles: Roles = {"train": set(), "gallery": set(), "probe": set()}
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
                "needs two sets of a person, even for a method that needs no training."
            )
        return roles if self._unseen else {**roles, "train": roles["gallery"]}
