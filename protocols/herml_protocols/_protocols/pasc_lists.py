"""PaSC's sigsets and masks, which are in the formats of BEE."""

import gzip
import re
import zlib
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from ..hookspecs import Flags, HermlError

_MATCH, _NON_MATCH, _IGNORED = 0xFF, 0x7F, 0x00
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


def read_mask(path: Path, size: int) -> tuple[Flags, Flags]:
    """Which pairs of a sigset of this size show one person, and which count."""
    fits = path.is_file() and path.stat().st_size <= size**2 + 100_000
    content = path.read_bytes() if fits else b""
    header = re.match(rb"[SDM]2\r?\n.*\n.*\nMB (\d+) (\d+) ....\n", content)
    mask = np.frombuffer(content[header.end() if header else 0 :], dtype=np.uint8)
    if not header or {int(header[1]), int(header[2])} != {size} or mask.size != size**2:
        raise HermlError(f"{path} is not a BEE mask of {size} x {size}.")
    if not np.isin(mask, (_MATCH, _NON_MATCH, _IGNORED)).all():
        raise HermlError(f"{path} holds other bytes than 0xFF, 0x7F and 0x00.")
    mask = mask.reshape(size, size)
    return mask == _MATCH, mask != _IGNORED
