"""Image sets as researchers exchange them: MATLAB cells of d x n matrices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from .._formats.matrices import Cell, Value, read_matlab
from .._formats.tables import read_labels
from .._media.images import holds_levels
from .._plugins.builtin import MATLAB_OPTIONS
from .._runtime.messages import inform
from ..hookspecs import Array, Dataset, HermlError, Part
from .rows import as_names

_LABEL_LIKE = re.compile(r"lab|lbl|class|subj|person|gnd|truth|target|(^|_)(y|ids?|gt)($|_)", re.I)


@dataclass(frozen=True)
class MatlabCells:
    """How `read_own_data` finds the sets of a MATLAB file, and their people."""

    variables: str = ""
    """The cell arrays of matrices to read, joined by +. By default, all."""
    labels: str = ""
    """Their label vectors, joined by +, or a file of labels."""
    per_person: int = 0
    """Without labels: the sets lie in order of person, this many each."""
    frames: str = "auto"
    """Where a matrix has its frames: `columns`, `rows` or `auto`."""

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {
            f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default
        }

    def updated(self, options: Mapping[str, object]) -> "MatlabCells":
        """A copy with more options, which are checked and may be given as text."""
        if twice := sorted(self.given().keys() & options.keys()):
            raise HermlError(f"The option {twice[0]} is given twice.")
        return Part("A MATLAB file", MatlabCells, options=MATLAB_OPTIONS).create(
            **self.given(), **options
        )

    def read(self, path: Path) -> Dataset:
        """Set `k` of the cell array `X` has the key `X/k`, counted from 1."""
        stored = read_matlab(path)
        cells = self._cells(path, stored)
        matrices = {f"{name}/{k}": m for name in cells for k, m in enumerate(cells[name], 1)}
        people = self._people(path, stored, {name: len(each) for name, each in cells.items()})
        sets = list(matrices.values())
        sources = _frames_first(sets, self._has_frames_in_rows(path, sets))
        return Dataset(keys=list(matrices), people=people, sources=sources)

    def _has_frames_in_rows(self, path: Path, matrices: list[Array]) -> bool:
        if self.frames != "auto":
            return self.frames == "rows"
        heights, widths = ({m.shape[axis] for m in matrices if m.size} for axis in (0, 1))
        if len(heights) == len(widths) == 1 and all(m.ndim == 2 for m in matrices):
            inform(
                f"Each cell is taken as {min(widths)} frames of {min(heights)} values. If its "
                f"frames are its rows, write {path}:frames=rows."
            )
        return len(heights) > 1 and len(widths) == 1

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
            return [person for name in counts for person in self._in_order(name, stored[name])]

        people = self._listed_labels(path, stored, counts)
        if len(people) != sum(counts.values()):
            raise HermlError(
                f"{self.labels} has {len(people)} labels for {sum(counts.values())} sets. "
                "Give one for each set; a text file has one a line, and no header."
            )
        return people

    def _in_order(self, name: str, cell: Value) -> list[str]:
        """People by position: runs of a vector of cells, or the rows or columns of a matrix."""
        assert isinstance(cell, Cell)
        count, each = len(cell), self.per_person
        rows, columns = cell.rows, count // cell.rows
        if count % each or (min(rows, columns) > 1 and (rows == each) == (columns == each)):
            raise HermlError(
                f"Cannot tell which {each} sets of the {rows} x {columns} cell array {name} "
                "are one person's. Give labels instead."
            )
        by_row = rows > 1 and columns == each
        return [str(k % rows + 1 if by_row else k // each + 1) for k in range(count)]

    def _listed_labels(
        self, path: Path, stored: Mapping[str, Value], counts: dict[str, int]
    ) -> list[str]:
        names, file = _names(self.labels), Path(self.labels)
        if file.is_file():
            if file.suffix.lower() != ".mat":
                if len(counts) > 1 and not self.variables:
                    raise HermlError(
                        f"Say in which order {file} lists the sets, as in "
                        f"variables={'+'.join(counts)}."
                    )
                return read_labels(file)
            names, path, stored = [], file, read_matlab(file)
        vectors = {n: each for n, v in stored.items() if (each := _as_labels(v, f"{path}, {n}"))}
        if not names:  # take labels unasked only where their names and lengths leave no doubt
            likely = [name for name in vectors if self.labels or _LABEL_LIKE.search(name)]
            names = [name for n in counts.values() for name in likely if len(vectors[name]) == n]
            if not len(names) == len(set(names)) == len(counts):
                raise HermlError(
                    f"Cannot tell the labels of {', '.join(counts)} from {path}. After the data's "
                    "name, add labels=VARIABLE, labels=FILE or, for sets in order of person, "
                    f"per_person=N (as in {'DATA.mat' if self.labels else path}:per_person=5)."
                )
        for name in names:
            if name not in vectors:
                raise HermlError(f"{name!r} is neither a file nor a label vector of {path}.")
        return [label for name in names for label in vectors[name]]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split("+") if name.strip()]


def _as_sets(value: Value) -> list[Array]:
    if not isinstance(value, Cell):
        return []
    matrices = [cell for cell in value if isinstance(cell, np.ndarray)]
    return matrices if len(matrices) == len(value) and any(m.size > 1 for m in matrices) else []


def _as_labels(value: Value, where: str) -> list[str]:
    if isinstance(value, np.ndarray):
        return (
            as_names(value, where) if value.size in value.shape and np.isfinite(value).all() else []
        )
    if not isinstance(value, Cell):
        return []
    labels = [[cell] if isinstance(cell, str) else _as_labels(cell, where) for cell in value]
    return [each[0] for each in labels] if all(len(each) == 1 for each in labels) else []


def _frames_first(arrays: list[Array], in_rows: bool) -> list[Array]:
    # MATLAB code keeps grey levels as doubles; as uint8 they are scaled to 0..1 like any image.
    levels = all(holds_levels(array) for array in arrays if array.size)
    return [
        (array if in_rows else np.moveaxis(array, -1, 0)).astype(
            np.uint8 if levels else array.dtype
        )
        for array in arrays
    ]
