"""Image sets as researchers exchange them: MATLAB cells of d x n matrices."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._frames.sources import holds_levels
from ..hookspecs import Array, Dataset, HermlError
from .mat_files import Value, read_variables
from .npz import as_names
from .tables import read_text


@dataclass(frozen=True)
class MatlabCells:
    """Which variables hold the sets, and where their labels come from."""

    variables: str = ""
    labels: str = ""
    per_person: int = 0

    def read(self, path: Path) -> Dataset:
        """Set `k` of the cell array `X` has the key `X/k`, counted from 1."""
        stored = read_variables(path)
        cells = self._cells(path, stored)
        matrices = {f"{name}/{k}": m for name in cells for k, m in enumerate(cells[name], 1)}
        people = self._people(path, stored, {name: len(each) for name, each in cells.items()})
        return Dataset(keys=list(matrices), people=people, sources=_frames_first(matrices))

    def _cells(self, path: Path, stored: Mapping[str, Value]) -> dict[str, list[Array]]:
        found = {name: sets for name, value in stored.items() if (sets := _as_sets(value))}
        wanted = _names(self.variables) or sorted(found)
        if not wanted or not set(wanted) <= set(found):
            raise HermlError(
                f"{path} has no cell array of matrices{' named ' * bool(wanted)}{self.variables}. "
                f"Its variables: {', '.join(stored) or 'none'}. Cells of cells are not read."
            )
        return {name: found[name] for name in wanted}

    def _people(self, path: Path, stored: Mapping[str, Value], counts: dict[str, int]) -> list[str]:
        if self.per_person and self.labels:
            raise HermlError("Give labels or per_person, not both.")
        if self.per_person:
            for name, count in counts.items():
                if count % self.per_person:
                    raise HermlError(
                        f"{name} has {count} sets, which is no multiple of {self.per_person}."
                    )
            return [str(k // self.per_person + 1) for n in counts.values() for k in range(n)]

        people = self._listed_labels(path, stored, counts)
        if len(people) != sum(counts.values()):
            raise HermlError(
                f"{self.labels} has {len(people)} labels for {sum(counts.values())} sets."
            )
        return people

    def _listed_labels(
        self, path: Path, stored: Mapping[str, Value], counts: dict[str, int]
    ) -> list[str]:
        names, file = _names(self.labels), Path(self.labels)
        if file.is_file():
            if file.suffix.lower() != ".mat":
                return [line.strip() for line in read_text(file).split("\n") if line.strip()]
            names, path, stored = [], file, read_variables(file)
        vectors = {n: each for n, v in stored.items() if (each := _as_labels(v, f"{path}, {n}"))}
        if not names:  # take labels unasked only where their lengths leave no doubt
            names = [name for n in counts.values() for name in vectors if len(vectors[name]) == n]
            if not len(names) == len(set(names)) == len(counts):
                raise HermlError(
                    f"Cannot tell the labels of {', '.join(counts)} from {path}. Add an option "
                    "to the protocol: labels=VARIABLE, labels=FILE or, for sets in order of "
                    "person, per_person=N (as in identification:per_person=5)."
                )
        for name in names:
            if name not in vectors:
                raise HermlError(f"{name!r} is neither a file nor a label vector of {path}.")
        return [label for name in names for label in vectors[name]]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split("+") if name.strip()]


def _as_sets(value: Value) -> list[Array]:
    if not isinstance(value, list):
        return []
    matrices = [cell for cell in value if isinstance(cell, np.ndarray)]
    return matrices if len(matrices) == len(value) and any(m.size > 1 for m in matrices) else []


def _as_labels(value: Value, where: str) -> list[str]:
    if isinstance(value, np.ndarray):
        return (
            as_names(value, where) if value.size in value.shape and np.isfinite(value).all() else []
        )
    if not isinstance(value, list):
        return []
    labels = [[cell] if isinstance(cell, str) else _as_labels(cell, where) for cell in value]
    return [each[0] for each in labels] if all(len(each) == 1 for each in labels) else []


def _frames_first(matrices: Mapping[str, Array]) -> list[Array]:
    """Frames are columns, unless only the number of columns is shared by all cells."""
    arrays = list(matrices.values())
    filled = [array for array in arrays if array.size]
    in_rows = len({a.shape[0] for a in filled}) > 1 and len({a.shape[1] for a in filled}) == 1
    # MATLAB code keeps grey levels as doubles; as uint8 they are scaled to 0..1 like any image.
    levels = all(map(holds_levels, filled))
    return [
        (array if in_rows else np.moveaxis(array, -1, 0)).astype(
            np.uint8 if levels else array.dtype
        )
        for array in arrays
    ]
