"""What a protocol gives the runner: the sets, and what to train and test on."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .._runtime.arrays import Array, Indices, Mask, State
from .._runtime.messages import HermlError
from .declarations import OptionValue
from .sets import ImageSet
from .supervision import Supervision

if TYPE_CHECKING:
    from PIL.Image import Image


class Loader(ABC):
    """A set that its protocol reads in a way of its own, such as faces cut by listed boxes."""

    files: Sequence[Path]
    """All that it reads. With none, the set is known to have no face."""

    @abstractmethod
    def outline(self) -> tuple[int, int]:
        """How many frames it gives at most, and their dimension, or 0 for images."""

    @property
    @abstractmethod
    def settings(self) -> str:
        """All but the files' content that decides what it gives."""

    @abstractmethod
    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> Iterable[Array]:
        """Give each frame: a vector, or a uint8 image whose width over height is about `aspect`.

        Add a file that cannot be read to `unreadable`, and say what is amiss in `notes`.
        """


Source: TypeAlias = Array | ImageSet | Path | Sequence["Path | Image"] | Loader
"""(n, d) vectors, (n, h, w[, 3]) uint8 images, an `.npy` of either, a video, or image files."""


class Spellings(dict[str, str]):
    """macOS writes an accent as a character of its own, where keyboards compose it."""

    def first(self, name: str) -> str:
        """The name as it was spelt when it was first given."""
        return self.setdefault(unicodedata.normalize("NFC", str(name)), name)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Sets, not yet read. Each has a unique key and a person.

    Names that differ only in how their accents are encoded are one person, spelt as the first.
    """

    keys: Sequence[str]
    """Each set's name in messages, splits files and score files."""
    people: Sequence[str]
    """Whom each set shows."""
    sources: Sequence[Source]
    """Each set's frames, or where to read them."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """More about the sets, such as their camera: by name, one text for each set. They are copied
    to the results and the score files."""

    def __post_init__(self) -> None:
        if (people := list(map(Spellings().first, self.people))) != list(self.people):
            object.__setattr__(self, "people", people)
        for name, values in self.columns.items():
            if len(values) != len(self.keys):
                raise HermlError(
                    f"The column {name} has {len(values)} values for {len(self.keys)} sets."
                )

    def sets_by_person(self) -> list[Indices]:
        """The positions of each person's sets, with the people in order of first appearance."""
        groups: dict[str, list[int]] = {}
        for position, person in enumerate(self.people):
            groups.setdefault(person, []).append(position)
        return [np.array(group) for group in groups.values()]


@dataclass(frozen=True, eq=False, kw_only=True)
class Identification:
    """Rank the gallery's people for each probe. Both are positions in the dataset."""

    gallery: Indices
    probes: Indices


@dataclass(frozen=True, eq=False, kw_only=True)
class Verification:
    """Tell whether each of the (P, 2) pairs of positions in the dataset shows one person."""

    pairs: Indices
    same: Mask
    with_accuracy: bool = True
    """Accuracy needs a threshold from training, and says little where few pairs are the same."""
    matrix: tuple[str, Indices] | None = None
    """If the pairs are cells of a square matrix: its name, and its rows' sets in order. The scores
    are then saved as that matrix too."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold:
    """One training, and the tests that follow it, by experiment name."""

    name: str
    train: Indices
    supervision: Supervision
    """About the sets of `train`, in that order."""
    tests: Mapping[str, Identification | Verification]
    threshold_pairs: Verification | None = None
    """Pairs of neither the training nor the tests, on which to set the threshold for accuracy. By
    default, it is set on training sets that are held out."""

    def digest_fields(self) -> State:
        """What tells this fold from others. Results store its digest, so its keys are fixed."""
        tests = [
            (name, {"sigset" if key == "matrix" else key: v for key, v in vars(test).items()})
            for name, test in self.tests.items()
        ]
        fields = {**vars(self), "supervision": vars(self.supervision), "tests": tests}
        pairs = fields.pop("threshold_pairs")
        return fields | ({"threshold_pairs": vars(pairs)} if pairs else {})


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitRequest:
    """The user's `--splits`, `--folds`, `--seed` and `--features`."""

    file: Path | None = None
    folds: int | None = None
    seed: int = 0
    features: Path | None = None
    """If a folder, the host reads each set from `<features>/<key>.npy`, and not from its source.
    A file is one matrix, which the protocol must share out itself; see `Plan.has_features`."""

    @property
    def matrix(self) -> Path | None:
        """`features`, if it is one file."""
        return self.features if self.features and self.features.is_file() else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """A whole evaluation."""

    dataset: Dataset
    folds: Sequence[Fold]
    encoder_defaults: Mapping[str, Mapping[str, OptionValue]] = field(default_factory=dict)
    """The protocol's defaults for encoders' options, as in `{"pixels": {"size": "32x40"}}`."""
    splits: Sequence[Sequence[str]] = ()
    """The splits as a header and rows, which the host saves as `splits.csv`."""
    detector: Mapping[str, OptionValue] = field(default_factory=dict)
    """The protocol's defaults for the detector's options."""
    pooled: bool = False
    """Whether the protocol takes one ROC over the scores of all folds."""
    missing: Sequence[str] = ()
    """What a partial copy of a dataset lacks, in words. The results are then marked partial."""
    has_features: bool = False
    """Whether the sources are those of `SplitRequest.features` already, and are to be kept."""
    about: str = ""
    """What a reader of the results must know of the experiments."""
    official: bool = False
    """Whether this is a benchmark's whole standard run, so that `Method.published` compares."""
    scores_as_arrays: bool = False
    """Whether scores are saved as `.npy`, in the tests' order. CSV is slow for many millions."""
