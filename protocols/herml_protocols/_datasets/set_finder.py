"""The set that a row of a splits file names."""

import unicodedata
from collections.abc import Sequence

from .._formats.csv_files import Row, as_inert_cell, without_decimals
from .._formats.spreadsheets import spreadsheet_cause
from .._runtime.messages import some_of


class SetFinder:
    """Finds a set by its key: as we write it, exactly, or else as people retype it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._exact = {key: index for index, key in enumerate(keys)}
        self._exact |= {as_inert_cell(key): index for index, key in enumerate(keys)}
        self._loose: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            self._loose.setdefault(_normalized(key), []).append(index)

    def find(self, row: Row, column: str) -> int:
        name = row.values[column]
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(_normalized(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise row.error(f"{name!r} could be any of {some_of(self._keys[i] for i in matches)}.")
        hint = spreadsheet_cause(name, self._keys) or f" Its sets are {some_of(self._keys, 3)}."
        raise row.error(f"the data has no set {name!r}.{hint}")


def _normalized(key: str) -> str:
    text = unicodedata.normalize("NFC", key).casefold().replace("\\", "/")
    return without_decimals(text.strip().removeprefix("./").rstrip("/"))
