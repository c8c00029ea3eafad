"""Identification on the user's own data."""

from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..hookspecs import (
    Dataset,
    Flags,
    HermlError,
    Indices,
    Plan,
    SplitRequest,
)
from ..toolkit import (
    MatlabCells,
    Source,
    plan_of_bob_lists,
    plan_of_roles,
    read_own_data,
    read_roles,
)
from .copies import distinct_sets_by_person
from .idle_options import GIVEN_SPLITS, refuse_options

_DRAWN_FOLDS = 5
_EXPERIMENTS = {"any": "identification", "s2v": "still to video", "v2s": "video to still"}

Roles = dict[str, set[int]]


class OwnIdentification:
    def __init__(
        self, people: str, gallery: int, strangers: float, task: str, **matlab: Any
    ) -> None:
        self._unseen = people == "unseen"
        self._gallery, self._strangers, self._task = gallery, strangers, task
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        drawing = {
            "people": self._unseen,
            "gallery": self._gallery,
            "strangers": self._strangers,
            "task": self._task != "any",
        }
        if bob := plan_of_bob_lists(data, splits):
            refuse_options("a Bob protocol", **drawing, **self._cells.given())
            return bob
        dataset = read_own_data(data, self._cells, splits.matrix)
        if splits.file is None:
            random, stills = np.random.default_rng(splits.seed), self._stills(dataset)
            names = range(1, (splits.folds or _DRAWN_FOLDS) + 1)
            groups = distinct_sets_by_person(dataset, splits.features)
            folds = {str(name): self._draw(groups, stills, random) for name in names}
        else:
            refuse_options(GIVEN_SPLITS, **drawing)
            folds = read_roles(splits.file, dataset, splits.folds)
        plan = plan_of_roles(dataset, folds, _EXPERIMENTS[self._task])
        return replace(plan, has_features=bool(splits.matrix))

    def _stills(self, dataset: Dataset) -> Flags:
        if self._task == "any":
            return np.zeros(len(dataset.keys), dtype=bool)
        stills = np.array(list(map(_is_one_frame, dataset.sources)))
        if stills.all() or not stills.any():
            raise HermlError(
                f"task={self._task} takes both stills, which are sets of one frame, and longer "
                f"sets. Of these {len(stills):,} sets, {stills.sum():,} are stills."
            )
        return stills

    def _draw(self, groups: Sequence[Indices], stills: Flags, random: np.random.Generator) -> Roles:
        roles: Roles = {"train": set(), "gallery": set(), "probe": set()}
        order = random.permutation(len(groups))
        if self._unseen:
            # Alternate, people with several sets first, so that both halves get some of those.
            order = order[np.argsort([len(groups[p]) < 2 for p in order], kind="stable")]
            roles["train"] = {position for person in order[1::2] for position in groups[person]}
            order = order[::2]
        if self._strangers:
            count = round(self._strangers * len(order))
            if not 0 < count < len(order):
                raise HermlError(
                    f"strangers={self._strangers:g} leaves out {count} of the {len(order)} test "
                    "people. At least one must be left out, and one enrolled."
                )
            strangers, order = np.split(random.permutation(order), [count])
            sets = np.concatenate([groups[person] for person in strangers])
            roles["probe"].update(sets[stills[sets] == (self._task == "v2s")].tolist())
        has_known_probes = False
        for person in order:
            gallery, probes, spare = self._deal(random.permutation(groups[person]), stills)
            roles["gallery"].update(gallery)
            roles["probe"].update(probes)
            roles["train"].update([] if self._unseen else gallery + spare)
            has_known_probes |= bool(gallery and probes)
        if not has_known_probes and self._task != "any":
            raise HermlError("None of the test people has both a still and a longer set.")
        if not has_known_probes:
            raise HermlError(
                f"No set is left as a probe: nobody has more than {self._gallery or 1}. Testing "
                "needs two sets of a person, even for a method that needs no training."
            )
        return roles

    def _deal(self, sets: Indices, stills: Flags) -> tuple[list[int], list[int], list[int]]:
        """One person's sets as gallery, as probes, and for training alone."""
        if self._task == "any":
            enrolled = self._gallery or (len(sets) + 1) // 2
            return sets[:enrolled].tolist(), sets[enrolled:].tolist(), []
        is_enrolled = stills[sets] == (self._task == "s2v")
        gallery = sets[is_enrolled][: self._gallery or None].tolist()
        probes = sets[~is_enrolled].tolist()
        # Stills alone teach nothing about video, so half of it trains.
        spare = len(probes) // 2 if self._task == "s2v" and gallery and not self._unseen else 0
        return gallery, probes[spare:], probes[:spare]


def _is_one_frame(source: Source) -> bool:
    if isinstance(source, Path) and source.suffix.lower() == ".npy":
        with suppress(OSError, ValueError, EOFError):  # a fault is named on reading
            source = np.load(source, mmap_mode="r")
    # No frame is four pixels wide, so such an axis holds the colours of one photo.
    is_photo = isinstance(source, np.ndarray) and source.ndim == 3 and source.shape[2] <= 4
    return is_photo or (isinstance(source, Sized) and len(source) == 1)
