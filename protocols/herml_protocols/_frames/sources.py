"""One set's source, read as an encoder's frames or as ready vectors."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from .._contracts.plans import Source
from ..hookspecs import Array, Encoder, HermlError
from .images import UNREADABLE, as_frame, open_image


@dataclass(frozen=True, eq=False)
class ReadSet:
    frames: Array | None
    """uint8 images at the encoder's size, (n, d) vectors, or None if nothing could be read."""
    unreadable: list[Path] = field(default_factory=list)


def read_source(key: str, source: Source, encoder: Encoder) -> ReadSet:
    if isinstance(source, np.ndarray | Path):
        array = _array(key, source)
        if array.ndim <= 2 or array.size == 0:
            return ReadSet(np.array(array))
        images = map(Image.fromarray, _checked_images(key, array))
        return ReadSet(np.array([as_frame(each, encoder.size, encoder.colour) for each in images]))
    frames, unreadable = [], []
    for path in source:
        try:
            frames.append(as_frame(open_image(path), encoder.size, encoder.colour))
        except UNREADABLE:
            unreadable.append(path)
    return ReadSet(np.array(frames) if frames else None, unreadable)


def count_images(key: str, source: Source) -> int:
    """How many images the source will give, without decoding any. Vectors count as none."""
    if not isinstance(source, np.ndarray | Path):
        return len(source)
    array = _array(key, source)
    return len(array) if array.ndim > 2 else 0


def digest_source(key: str, source: Source) -> str:
    """A digest of the source's content, whatever its files are called."""
    digest = hashlib.sha256()
    if isinstance(source, np.ndarray | Path):
        array = _array(key, source)
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()
    for path in source:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError:
            continue  # named when the set is read
    return digest.hexdigest()


def _array(key: str, source: Array | Path) -> Array:
    if isinstance(source, np.ndarray):
        return source
    try:
        return np.lib.format.open_memmap(source, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise HermlError(
            f"Set {key!r}: {source} is not a readable .npy of numbers: {error}"
        ) from None


def _checked_images(key: str, array: Array) -> Array:
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.ndim != 3 and array.shape[3:] != (3,):
        raise HermlError(
            f"Set {key!r} has shape {array.shape}. Images are (n, height, width) or "
            "(n, height, width, 3), and vectors are (n, dimension)."
        )
    if array.dtype != np.uint8 and not holds_levels(array):
        raise HermlError(
            f"Set {key!r} has {array.dtype} images that are not whole numbers from 0 to 255. "
            "Convert them to uint8, or flatten them and give them as features."
        )
    return array.astype(np.uint8, copy=False)


def holds_levels(array: Array) -> bool:
    """Whether all values are 8-bit grey levels, whatever their type."""
    return array.dtype.kind in "iuf" and bool(np.all(array == array.clip(0, 255).round()))
