"""The kinds of clip, and what can be known of each without decoding it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .._contracts.plans import Loader, Source
from ..hookspecs import Array, HermlError
from .detectors import Detector
from .files import is_video
from .images import ImageFaults, as_shown, picture_of
from .video import UnreadableVideoError, count_samples

_LEAST_PHOTO_SIDE = 8


class Clip(ABC):
    files: Sequence[Path] = ()
    """The image or video files that it decodes."""

    @abstractmethod
    def outline(self, detector: Detector) -> tuple[int, int]:
        """About how many frames it will give, and their dimension, or 0 for images."""

    def digest(self) -> str:
        """Of its content, whatever its files are called."""
        digest = hashlib.sha256(self._content())
        for path in self.files:
            with suppress(OSError), path.open("rb") as file:  # a fault is named on reading
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def _content(self) -> bytes:
        """All but the files."""
        return b""


class Video(Clip):
    def __init__(self, path: Path) -> None:
        self.files = [path]

    def outline(self, detector: Detector) -> tuple[int, int]:
        with suppress(UnreadableVideoError):  # a fault is named on reading
            return min(count_samples(self.files[0], detector.fps), detector.max_frames), 0
        return 0, 0


class Vectors(Clip):
    def __init__(self, array: Array) -> None:
        self.array = array

    def outline(self, detector: Detector) -> tuple[int, int]:
        count, dimension = self.array.shape if self.array.ndim == 2 else (0, 0)
        return detector.crops_kept(count), dimension

    def _content(self) -> bytes:
        return _array_bytes(self.array)


class Listed(Clip):
    """One that its protocol reads."""

    def __init__(self, loader: Loader) -> None:
        self.loader, self.files = loader, loader.files

    def outline(self, detector: Detector) -> tuple[int, int]:
        count, dimension = self.loader.outline()
        return detector.crops_kept(count), dimension

    def _content(self) -> bytes:
        return self.loader.settings.encode()


@dataclass(eq=False)
class Stills(Clip):
    """Pictures: files, Pillow's images, or one array of them."""

    key: str
    pictures: Sequence[Path | Image.Image] | Array

    def __post_init__(self) -> None:
        if not isinstance(self.pictures, np.ndarray):
            self.files = [picture for picture in self.pictures if isinstance(picture, Path)]

    def __len__(self) -> int:
        return len(self.pictures)

    def read(self, position: int, faults: ImageFaults) -> Image.Image | None:
        picture = self.pictures[position]
        if isinstance(picture, Path):
            return faults.open(picture)
        if isinstance(picture, Image.Image):
            return as_shown(picture)
        return picture_of(self.key, picture)

    def outline(self, detector: Detector) -> tuple[int, int]:
        return detector.crops_kept(len(self)), 0

    def _content(self) -> bytes:
        if isinstance(self.pictures, np.ndarray):
            return _array_bytes(self.pictures)
        held = (picture for picture in self.pictures if isinstance(picture, Image.Image))
        return b"".join(_array_bytes(np.asarray(picture.convert("RGBA"))) for picture in held)


def as_clip(key: str, source: Source) -> Clip:
    if isinstance(source, Loader):
        return Listed(source)
    if not isinstance(source, Path | np.ndarray):
        return Stills(key, source)
    if isinstance(source, Path) and is_video(source):
        return Video(source)
    array = source_array(key, source)
    if array.ndim <= 2 or array.size == 0:
        return Vectors(array)
    # No frame is four pixels wide, so such an axis holds the colours of one photo.
    is_photo = array.ndim == 3 and array.shape[2] <= 4 and min(array.shape[:2]) >= _LEAST_PHOTO_SIDE
    return Stills(key, array[None] if is_photo else array)


def _array_bytes(array: Array) -> bytes:
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()


def outline_source(key: str, source: Source, detector: Detector) -> tuple[int, int]:
    return as_clip(key, source).outline(detector)


def source_array(key: str, source: Source) -> Array:
    if not isinstance(source, Path):
        return np.asarray(source)
    try:
        return np.lib.format.open_memmap(source, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise HermlError(
            f"Set {key!r}: {source} is not a readable .npy of numbers: {error}"
        ) from None
