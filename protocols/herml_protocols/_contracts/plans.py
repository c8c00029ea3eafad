"""What a protocol gives the runner: the sets, and what to train and test on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from .arrays import Array, Flags, Indices
from .parts import OptionValue
from .supervision import Supervision

Source: TypeAlias = Array | Path | Sequence[Path]
"""(n, d) vectors, (n, h, w[, 3]) uint8 images, an `.npy` of either, a video, or image files."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Sets, not yet read. Each has a unique key and a person."""

    keys: Sequence[str]
    people: Sequence[str]
    sources: Sequence[Source]


@dataclass(frozen=True, eq=False, kw_only=True)
class Identification:
    """Rank the gallery's people for each probe. Both are positions in the dataset."""

    gallery: Indices
    probes: Indices


@dataclass(frozen=True, eq=False, kw_only=True)
class Verification:
    """Tell whether each of the (P, 2) pairs of positions in the dataset shows one person."""

    pairs: Indices
    same: Flags


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold:
    """One training, and the tests that follow it, by experiment name."""

    name: str
    train: Indices
    supervision: Supervision
    """About the sets of `train`, in that order."""
    tests: Mapping[str, Identification | Verification]


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitRequest:
    """The user's `--splits`, `--folds` and `--seed`."""

    file: Path | None = None
    folds: int | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """A whole evaluation."""

    dataset: Dataset
    folds: Sequence[Fold]
    pixels: Mapping[str, OptionValue] = field(default_factory=dict)
    """The protocol's defaults for the pixel encoder's `size` and `equalize`."""
    splits: Sequence[Sequence[str]] = ()
    """The splits as a header and rows, which the host saves as `splits.csv`."""
