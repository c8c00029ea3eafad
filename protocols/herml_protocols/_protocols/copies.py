"""The sets that splits are drawn from. A set and its copy on two sides would be a free match."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ..hookspecs import Dataset, ImageSet, Indices, warn
from ..toolkit import Source, some_of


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
