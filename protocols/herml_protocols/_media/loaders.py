"""Sets whose faces are where a dataset's own lists say, and plain lists of images."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from .._contracts.plans import Loader
from .._runtime.messages import some_of
from ..hookspecs import Array, Face, Floats, ImageSet, warn
from .faces import ALIGNED_SIDE, Framing, turned_crop
from .images import ImageFaults, as_frame
from .tracks import spread_evenly
from .video import UnreadableVideoError, numbered_frames

Item = TypeVar("Item")
# In heights of the crop: the eyes are this far apart, and this far above its centre.
_EYE_DISTANCE, _EYES_ABOVE_CENTRE = 0.375, 0.11


def read_images(paths: Iterable[Path], size: tuple[int, int], colour: bool) -> Array:
    """Read image files as a viewer shows them, each stretched to `size`: (width, height).

    Gives a uint8 array of shape (n, height, width), or (n, height, width, 3) with `colour`.
    Files that cannot be read are left out, and one warning counts and names them.
    """
    unreadable: list[Path] = []
    images = map(ImageFaults(unreadable).open, map(Path, paths))
    frames = [as_frame(image, size, colour) for image in images if image is not None]
    if unreadable:
        warn(f"{len(unreadable):,} unreadable image(s) are left out: {some_of(unreadable)}.")
    width, height = size
    return np.array(frames, np.uint8).reshape(-1, height, width, *([3] if colour else []))


class Window(NamedTuple):
    """Where to cut a face from a picture. The pixel (x, y) is the complex number `x + y * 1j`."""

    centre: complex
    """The middle of the crop."""
    height: complex
    """Its length is the height, and its angle is the crop's turn."""

    @classmethod
    def about_eyes(cls, first: complex, second: complex) -> "Window":
        """The window that puts two eyes level, at their usual place in a crop."""
        left, right = sorted((first, second), key=lambda eye: eye.real)
        height = (right - left) / _EYE_DISTANCE
        return cls((left + right) / 2 + 1j * _EYES_ABOVE_CENTRE * height, height)

    def cut(self, picture: Image.Image, aspect: float) -> Array:
        """The RGB crop, `aspect` times as wide as high. It is black beyond the picture's edge."""
        rows = int(np.clip(round(abs(self.height)), 1, 2 * max(picture.size)))
        size, step = (max(1, round(rows * aspect)), rows), self.height / rows
        corner = self.centre - step * complex(*size) / 2
        return np.asarray(turned_crop(picture.convert("RGB"), step, corner, size))


def thinned(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` of the items, evenly spread and in order. With 0, all of them."""
    return [items[position] for position in spread_evenly(len(items), most or len(items))]


@dataclass(frozen=True)
class ImageWindows(Loader):
    """A set of faces cut from image files. With no files, it is known to have no face."""

    files: Sequence[Path]
    windows: Sequence[Window] | float
    """One for each file, or the share of its height that a central window takes."""

    @property
    def settings(self) -> str:
        return repr(self.windows)

    def outline(self) -> tuple[int, int]:
        return len(self.files), 0

    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> Iterator[Array]:
        faults = ImageFaults(unreadable)
        for position, path in enumerate(self.files):
            if (image := faults.open(path)) is None:
                continue
            if isinstance(self.windows, float):
                window = Window(complex(*image.size) / 2, self.windows * image.height)
            else:
                window = self.windows[position]
            yield window.cut(image, aspect)
        notes += faults.notes()


@dataclass(frozen=True)
class VideoWindows(Loader):
    """A set of faces cut from some frames of a video, which is the only one of `files`."""

    files: Sequence[Path]
    windows: Mapping[int, Window]
    """By frame, counted from 1."""

    @property
    def settings(self) -> str:
        return repr(self.windows)

    def outline(self) -> tuple[int, int]:
        return len(self.windows), 0

    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> Iterator[Array]:
        count = 0
        try:
            for number, frame in numbered_frames(self.files[0], self.windows):
                count += 1
                yield self.windows[number].cut(Image.fromarray(frame), aspect)
        except UnreadableVideoError as error:
            unreadable.append(self.files[0])
            notes.append(f"it cannot be read as video: {error}")
            return
        if count < len(self.windows):
            notes.append(f"only {count} of its {len(self.windows)} listed frames could be read")


@dataclass(frozen=True, eq=False)
class ImageFaces(Loader):
    """A set of faces that the host aligns by their listed landmarks, as the encoder takes them."""

    files: Sequence[Path]
    landmarks: Floats
    """(files, 5, 2), as in `Face`."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """The keywords of `ImageSet`, with a value for each file."""

    @property
    def settings(self) -> str:
        return repr([self.landmarks.tolist(), {n: c.tolist() for n, c in self.columns.items()}])

    def outline(self) -> tuple[int, int]:
        return len(self.files), 0

    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> Iterable[Array]:
        framing = Framing((ALIGNED_SIDE, ALIGNED_SIDE), colour=True, crop="aligned")
        faces = self.cut(range(len(self.files)), framing, unreadable, notes)
        return faces.frames if faces else ()

    def cut(
        self, positions: Iterable[int], framing: Framing, unreadable: list[Path], notes: list[str]
    ) -> ImageSet | None:
        """For the host: those of the files at these positions that can be read."""
        faults, frames = ImageFaults(unreadable), {}
        for position in positions:
            if (image := faults.open(self.files[position])) is not None:
                face = Face(0, 0, *image.size, self.landmarks[position])
                frames[position] = framing.of_face(image.convert("RGB"), face)
        notes += faults.notes()
        columns = {name: column[list(frames)] for name, column in self.columns.items()}
        return ImageSet(np.array([*frames.values()]), **columns) if frames else None
