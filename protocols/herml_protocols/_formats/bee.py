"""BEE's sigsets, similarity matrices and masks."""

import gzip
import re
import zlib
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from .._runtime.store import replacing
from ..hookspecs import Array, Floats, HermlError, Verification

MATCH, NON_MATCH, IGNORED = 0xFF, 0x7F, 0x00
_LITTLE_ENDIAN = (0x12345678).to_bytes(4, "little")
_LARGEST_FILE = 200_000_000


def read_sigset(path: Path) -> list[tuple[str, str]]:
    """Each presentation's person and file stem, in document order, which is matrix order."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise HermlError(f"{path} is above the limit of {_LARGEST_FILE // 10**6} MB.")
        root = ElementTree.fromstring(text)
    except (OSError, EOFError, zlib.error, ElementTree.ParseError) as error:
        raise HermlError(f"{path} is not a readable sigset: {error}.") from None
    # Training sigsets name the wrong folders, so only the base name counts.
    entries = [
        (
            signature.get("name", "").strip(),
            PureWindowsPath(shown.get("file-name", "").strip()).stem,
        )
        for signature in root.iterfind(".//{*}biometric-signature")
        for shown in signature.iterfind("{*}presentation")
    ]
    if not entries or not all(person and stem for person, stem in entries):
        raise HermlError(
            f"{path} must list biometric-signature elements with a name, each holding a "
            "presentation with a file-name."
        )
    return entries


def read_mask(path: Path, size: int) -> Array:
    """A (queries, targets) mask for a sigset of this size."""
    if not path.is_file() or path.stat().st_size > size**2 + 100_000:
        raise HermlError(f"{path} is not a BEE mask of {size} x {size}.")
    content = path.read_bytes()
    header = re.match(rb"[SDM]2\r?\n.*\n.*\nMB (\d+) (\d+) ....\n", content)
    mask = np.frombuffer(content[header.end() if header else 0 :], dtype=np.uint8)
    if not header or {int(header[1]), int(header[2])} != {size} or mask.size != size**2:
        raise HermlError(f"{path} is not a BEE mask of {size} x {size}.")
    if not np.isin(mask, (MATCH, NON_MATCH, IGNORED)).all():
        raise HermlError(f"{path} holds other bytes than 0xFF, 0x7F and 0x00.")
    return mask.reshape(size, size)


def write_scores(path: Path, test: Verification, scores: Floats) -> None:
    """What the mask ignores has the most negative float32, which OpenBR reads as no score."""
    _write(path, "S2", "MF", test, scores.astype("<f4"), float(np.finfo(np.float32).min))


def write_mask(path: Path, test: Verification) -> None:
    _write(path, "M2", "MB", test, np.where(test.same, MATCH, NON_MATCH).astype("u1"), IGNORED)


def _write(
    path: Path, kind: str, cell: str, test: Verification, values: Array, rest: float
) -> None:
    assert test.sigset
    name, sets = test.sigset
    place = np.zeros(sets.max() + 1, dtype=np.intp)
    place[sets] = np.arange(len(sets))
    matrix = np.full((len(sets), len(sets)), rest, dtype=values.dtype)
    matrix[tuple(place[test.pairs].T)] = values
    name = "_".join(name.split())  # PyVision cuts a name at its first blank
    header = f"{kind}\n{name}\n{name}\n{cell} {len(sets)} {len(sets)} "
    with replacing(path) as file:
        file.write(header.encode(errors="replace") + _LITTLE_ENDIAN + b"\n" + matrix.tobytes())
