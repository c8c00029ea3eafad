"""What can be known of a set's source without decoding it."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._contracts.plans import Loader, Source
from ..hookspecs import Array, HermlError
from .detectors import NoDetector
from .files import is_video
from .video import UnreadableVideoError, count_samples


def is_faceless(source: Source) -> bool:
    return isinstance(source, Loader) and not source.files


def source_files(source: Source) -> list[Path] | None:
    """The source's image or video files, or None for an array."""
    if isinstance(source, Path):
        return [source] if is_video(source) else None
    if isinstance(source, Loader):
        return list(source.files)
    return None if isinstance(source, np.ndarray) else list(source)


def outline_source(key: str, source: Source, detector: NoDetector) -> tuple[int, int]:
    """About how many frames the source will give, and their dimension, or 0 for images."""
    if isinstance(source, Loader):
        return source.outline()
    if isinstance(source, Path) and is_video(source):
        with suppress(UnreadableVideoError):  # a fault is named when the set is read
            return min(count_samples(source, detector.fps), detector.max_frames), 0
        return 0, 0
    if (files := source_files(source)) is not None:
        return len(files), 0
    array = source_array(key, source)
    return (len(array), array.shape[1] if array.ndim == 2 else 0) if array.ndim > 1 else (0, 0)


def digest_source(key: str, source: Source) -> str:
    """A digest of the source's content, whatever its files are called."""
    digest = hashlib.sha256(source.settings.encode() if isinstance(source, Loader) else b"")
    if (files := source_files(source)) is None:
        array = source_array(key, source)
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    for path in files or ():
        with suppress(OSError), path.open("rb") as file:  # a fault is named when the set is read
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def source_array(key: str, source: Source) -> Array:
    if not isinstance(source, Path):
        return np.asarray(source)
    try:
        return np.lib.format.open_memmap(source, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise HermlError(
            f"Set {key!r}: {source} is not a readable .npy of numbers: {error}"
        ) from None


def checked_images(key: str, array: Array) -> Array:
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
