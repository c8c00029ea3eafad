"""Identification and verification on the user's own data."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..hookspecs import (
    Dataset,
    EvaluationProtocol,
    HermlError,
    ImageSet,
    Indices,
    Mask,
    Plan,
    SplitRequest,
    Verification,
    warn,
)
from ..toolkit import (
    MatlabCells,
    Source,
    plan_of_bob_lists,
    plan_of_listed_pairs,
    plan_of_pairs,
    plan_of_roles,
    read_own_data,
    read_roles,
    some_of,
)
from .audit import GIVEN_SPLITS, refuse_options

_DRAWN_FOLDS = 5
_EXPERIMENTS = {"any": "identification", "s2v": "still to video", "v2s": "video to still"}

Roles = dict[str, set[int]]

_DEFAULT_PAIRS = 300  # as the option declares


def distinct_sets_by_person(dataset: Dataset, features: Path | None) -> list[Indices]:
    """As `Dataset.sets_by_person`, with only the first of any sets that are exact copies."""
    sources = dataset.sources
    if features and features.is_dir():
        sources = [features / f"{key}.npy" for key in dataset.keys]
    copies = [
        group
        # Only sets that look alike at a glance are worth reading in full.
        for suspects in _alike(range(len(sources)), lambda i: _glance(sources[i]))
        for group in _alike(suspects, lambda i: _digest(sources[i]))
    ]
    if copies:
        named = (" = ".join(dataset.keys[position] for position in group) for group in copies)
        warn(f"Of sets that are exact copies of others, only the first is used: {some_of(named)}.")
    repeats = {position for group in copies for position in group[1:]}
    groups = ([i for i in group if i not in repeats] for group in dataset.sets_by_person())
    return [np.array(group) for group in groups if group]


def _alike(positions: Iterable[int], mark: Callable[[int], Hashable]) -> list[list[int]]:
    """Sets with no mark are like no other. Whatever is wrong with them is named on reading."""
    groups: dict[Hashable, list[int]] = {}
    for position in positions:
        try:
            groups.setdefault(mark(position), []).append(position)
        except OSError:
            continue
    return [group for found, group in groups.items() if found and len(group) > 1]


def _glance(source: Source) -> Hashable:
    if isinstance(source, np.ndarray | ImageSet):
        return hash(np.asarray(source)[:1].tobytes())
    return sum(file.stat().st_size for file in _files(source))


def _digest(source: Source) -> Hashable:
    if isinstance(source, np.ndarray | ImageSet):
        return hashlib.sha256(np.asarray(source).tobytes()).digest()
    digests = set()
    for path in _files(source):
        with path.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
    return frozenset(digests)


def _files(source: Source) -> list[Path]:
    listed = source if isinstance(source, Sequence) else [source]
    return [each for each in listed if isinstance(each, Path)]


class OwnIdentification(EvaluationProtocol):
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

    def _stills(self, dataset: Dataset) -> Mask:
        if self._task == "any":
            return np.zeros(len(dataset.keys), dtype=bool)
        stills = np.array(list(map(_is_one_frame, dataset.sources)))
        if stills.all() or not stills.any():
            raise HermlError(
                f"task={self._task} takes both stills, which are sets of one frame, and longer "
                f"sets. Of these {len(stills):,} sets, {stills.sum():,} are stills."
            )
        return stills

    def _draw(self, groups: Sequence[Indices], stills: Mask, random: np.random.Generator) -> Roles:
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

    def _deal(self, sets: Indices, stills: Mask) -> tuple[list[int], list[int], list[int]]:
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


class OwnVerification(EvaluationProtocol):
    def __init__(self, pairs: int, **matlab: Any) -> None:
        self._pairs = pairs
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        has_pairs = self._pairs != _DEFAULT_PAIRS
        if bob := plan_of_bob_lists(data, splits, verification=True):
            refuse_options("a Bob protocol", pairs=has_pairs, **self._cells.given())
            return bob
        dataset = read_own_data(data, self._cells, splits.matrix)
        if splits.file:
            plan = plan_of_listed_pairs(splits.file, dataset, "verification", splits.folds)
            # A run may be repeated from its saved splits, which keep to the limit already.
            most = max(Counter((row[0], row[3]) for row in plan.splits if row[2]).values())
            refuse_options(GIVEN_SPLITS, pairs=has_pairs and most > self._pairs)
        else:
            plan = plan_of_pairs(dataset, self._draw(dataset, splits), "verification", splits.folds)
        return replace(plan, has_features=bool(splits.matrix))

    def _draw(self, dataset: Dataset, splits: SplitRequest) -> dict[str, Verification]:
        """Folds with no person in common, and as many different-person pairs as same, at most."""
        random = np.random.default_rng(splits.seed)
        groups = distinct_sets_by_person(dataset, splits.features)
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
