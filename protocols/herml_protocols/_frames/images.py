"""Image files, read as a viewer shows them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..hookspecs import Array

# What Pillow raises for a damaged file, depending on the format and the damage.
UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)


def open_image(path: Path) -> Image.Image:
    with Image.open(path) as stored:
        return as_shown(stored)


def as_shown(stored: Image.Image) -> Image.Image:
    """The image upright, in 8 bits, and on white where it is transparent."""
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        white = 1.0 if image.mode == "F" else 65535
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32)) * (255 / white)
        return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def as_frame(image: Image.Image, size: tuple[int, int], colour: bool) -> Array:
    """The uint8 array that an encoder of this size and colour takes."""
    converted = image.convert("RGB" if colour else "L")
    return np.asarray(converted.resize(size, Image.Resampling.BILINEAR))


def readable_images(
    paths: Sequence[Path], unreadable: list[Path], notes: list[str]
) -> Iterator[Image.Image]:
    """Each image that can be read. The others join `unreadable`, with their cause in `notes`."""
    for path in paths:
        try:
            yield open_image(path)
        except UNREADABLE as error:
            unreadable.append(path)
            notes.append(f"{path.name} could not be read: {error}")
