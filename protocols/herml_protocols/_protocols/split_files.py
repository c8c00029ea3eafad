"""What the two kinds of `--splits` file share: folds, and the names of sets."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from .._contracts.plans import MOST_FOLDS
from .._formats.spreadsheets import spreadsheet_cause
from .._formats.tables import Row, as_inert_cell, read_table, without_decimals
from .._runtime.messages import some_of
from ..hookspecs import HermlError


def rows_by_fold(path: Path, columns: Sequence[str], count: int | None) -> dict[str, list[Row]]:
    """The file's rows, by fold, in order of first appearance. `count` of them are to be run."""
    folds: dict[str, list[Row]] = {}
    for row in read_table(path, columns):
        name = without_decimals(row.values["fold"].casefold())
        folds.setdefault(name.lstrip("0") or "0" if name.isdigit() else name, []).append(row)
    first_folds(list(folds), count, str(path))
    return folds


def first_folds(
    names: Sequence[str], count: int | None, source: str = "the splits file"
) -> Sequence[str]:
    if count is None and len(names) > MOST_FOLDS:
        raise HermlError(
            f"There are {len(names):,} folds in {source}, and the limit is {MOST_FOLDS:,}. Is the "
            "fold column right? --folds K runs the first K."
        )
    if count is not None and count > len(names):
        raise HermlError(f"--folds is {count}, but {source} has only {len(names)}.")
    return names[:count]


class SetFinder:
    """Finds a set by its key: as we write it, exactly, or else as people retype it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._exact = {key: index for index, key in enumerate(keys)}
        self._exact |= {as_inert_cell(key): index for index, key in enumerate(keys)}
        self._loose: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            self._loose.setdefault(_loosened(key), []).append(index)

    def find(self, row: Row, column: str) -> int:
        name = row.values[column]
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(_loosened(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise row.error(f"{name!r} could be any of {some_of(self._keys[i] for i in matches)}.")
        hint = spreadsheet_cause(name, self._keys) or f" Its sets are {some_of(self._keys, 3)}."
        raise row.error(f"the data has no set {name!r}.{hint}")


def _loosened(key: str) -> str:
    text = unicodedata.normalize("NFC", key).casefold().replace("\\", "/")
    return without_decimals(text.strip().removeprefix("./").rstrip("/"))
