"""Decoding one image file, within limits, and with Pillow's global settings left as they are."""

import io
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

_MOST_PIXELS, _MOST_JPEG_PIXELS = 80_000_000, 300_000_000
_JPEG_REDUCTION = 4  # of each side of a JPEG that has more than _MOST_PIXELS
_JPEG_END, _JPEG_FILL = b"\xff\xd9", 128  # libjpeg leaves what is missing mid-grey
_MOST_ROWS_LOST = 0.1


def decode(path: Path, remarks: list[str]) -> Image.Image:
    """The first picture as it is stored. What is amiss, though it was read, joins `remarks`."""
    with path.open("rb") as file:
        image = _within_limit(_identified(file))
        if getattr(image, "is_animated", False):
            remarks.append("has several pages or frames, and only the first is used")
        has_deep_colour = re.search(r"RGB[AX]?;16[BLN]", str(getattr(image, "tile", "")))
        try:
            image.load()
        except OSError:
            if image.format != "JPEG":
                raise
            image = _completed_jpeg(path.read_bytes())
            remarks.append("is cut short, and was read as far as it goes")
        # Pillow keeps only the upper byte of each colour.
        if has_deep_colour and np.asarray(image)[..., :3].max() < 16:
            raise ValueError(
                "its 16-bit colour is almost black. If it holds 8 to 12 bits, scale them to 16"
            )
        return image


def declared_pixels(path: Path) -> int:
    """As `decode` would give them, by the header; 0 if it would refuse the file."""
    with suppress(Exception), path.open("rb") as file:  # a fault is named on reading
        return math.prod(_within_limit(_identified(file)).size)
    return 0


def _identified(file: IO[bytes]) -> Image.Image:
    # `Image.open` would apply Pillow's own limit, before a JPEG can be reduced or ours be stated.
    for reader in (JpegImageFile, PngImageFile, TiffImageFile):
        with suppress(SyntaxError):  # how a reader declines another format
            file.seek(0)
            return reader(file)
    with suppress(UnidentifiedImageError):
        return Image.open(file)

    from pillow_heif import HeifImageFile  # its versions for a Pillow without AVIF read that too

    with suppress(SyntaxError):
        file.seek(0)
        return HeifImageFile(file)  # type: ignore[no-untyped-call]
    raise ValueError("it is in no known image format, or its header is damaged")


def _within_limit(image: Image.Image) -> Image.Image:
    pixels = image.width * image.height
    most = _MOST_JPEG_PIXELS if image.format == "JPEG" else _MOST_PIXELS
    if pixels > most:
        raise ValueError(
            f"at {image.width:,} x {image.height:,}, it is above the limit of "
            f"{most // 10**6} megapixels for a {image.format}"
        )
    if pixels > _MOST_PIXELS:
        image.draft(None, (image.width // _JPEG_REDUCTION, image.height // _JPEG_REDUCTION))
    return image


def _completed_jpeg(data: bytes) -> Image.Image:
    image = _within_limit(JpegImageFile(io.BytesIO(data + _JPEG_END)))
    image.load()
    bottom = np.asarray(image)[int(image.height * (1 - _MOST_ROWS_LOST)) :]
    if np.isin(bottom, (_JPEG_FILL, 255 - _JPEG_FILL)).all():  # CMYK is stored inverted
        raise ValueError(f"it is cut short, and lacks over {_MOST_ROWS_LOST:.0%} of its picture")
    return image
