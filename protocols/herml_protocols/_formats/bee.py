"""Writing BEE's similarity matrices and masks."""

from pathlib import Path

import numpy as np

from .._runtime.store import replacing
from ..hookspecs import Array, Floats, Verification

_LITTLE_ENDIAN = (0x12345678).to_bytes(4, "little")


def write_scores(path: Path, test: Verification, scores: Floats) -> None:
    """What the mask ignores has the most negative float32, which OpenBR reads as no score."""
    _write(path, "S2", "MF", test, scores.astype("<f4"), float(np.finfo(np.float32).min))


def write_mask(path: Path, test: Verification) -> None:
    """A byte is 0xFF for one person, 0x7F for two, and 0 for a pair that is ignored."""
    _write(path, "M2", "MB", test, np.where(test.same, 0xFF, 0x7F).astype("u1"), 0)


def _write(
    path: Path, kind: str, cell: str, test: Verification, values: Array, rest: float
) -> None:
    assert test.matrix
    name, sets = test.matrix
    place = np.zeros(sets.max() + 1, dtype=np.intp)
    place[sets] = np.arange(len(sets))
    matrix = np.full((len(sets), len(sets)), rest, dtype=values.dtype)
    matrix[tuple(place[test.pairs].T)] = values
    name = "_".join(name.split())  # PyVision cuts a name at its first blank
    header = f"{kind}\n{name}\n{name}\n{cell} {len(sets)} {len(sets)} "
    with replacing(path) as file:
        file.write(header.encode(errors="replace") + _LITTLE_ENDIAN + b"\n" + matrix.tobytes())
