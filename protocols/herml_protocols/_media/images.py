"""Image files, decoded within limits and shown as a viewer shows them."""

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from .._runtime.messages import some_of
from ..hookspecs import Array, HermlError

_MOST_PIXELS, _MOST_JPEG_PIXELS = 80_000_000, 300_000_000
_JPEG_REDUCTION = 4  # of each side of a JPEG that has more than _MOST_PIXELS
_JPEG_END, _JPEG_FILL = b"\xff\xd9", 128  # libjpeg leaves what is missing mid-grey
_MOST_ROWS_LOST = 0.1

# What Pillow and its plugins raise for a damaged file, depending on the format and the damage.
UNREADABLE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, LookupError),
    *(OverflowError, struct.error, Image.DecompressionBombError),
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEPTHS = (8, 10, 12, 14)  # the bits that cameras and converters store unscaled in wider files
_OVERSHOOT = 1.25  # resampling takes floats somewhat past white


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

    from pillow_heif import HeifImageFile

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


def open_image(path: Path, remarks: list[str] | None = None) -> Image.Image:
    remarks = [] if remarks is None else remarks
    return as_shown(decode(path, remarks), remarks)


def as_shown(stored: Image.Image, remarks: list[str] | None = None) -> Image.Image:
    """The image upright, in 8-bit grey or RGB, and on white where it is transparent."""
    image = _upright(stored)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        return Image.fromarray(_eight_bits(np.asarray(image), [] if remarks is None else remarks))
    if image.has_transparency_data:
        colour = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), colour)
    shown = image if image.mode in ("L", "RGB") else image.convert("RGB")
    shown.info = {}  # so that its orientation is not applied again
    return shown


def _upright(stored: Image.Image) -> Image.Image:
    """A copy. `ImageOps.exif_transpose` also rewrites the tags, and fails on a mistyped one."""
    stored.load()  # which turns a TIFF, and drops its tag
    with suppress(*UNREADABLE):
        return stored.transpose(_TURNS[int(stored.getexif()[ExifTags.Base.Orientation])])
    return stored.copy()


def _eight_bits(stored: Array, remarks: list[str]) -> Array:
    """Files do not say what is white, so it is the least usual range that holds their levels."""
    levels = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
    is_float = stored.dtype.kind == "f"
    brightest = np.quantile(levels, 0.999, method="lower")  # a few pixels may be stuck at white
    peak = float(levels.max(initial=0)) / _OVERSHOOT if is_float else float(brightest)
    bits = next((bits for bits in _DEPTHS if peak < 2**bits), 16)
    if peak >= 2**16 or levels.min(initial=0) < (1 - _OVERSHOOT) * peak:
        remarks.append("has levels below 0 or above 65,535, which are clipped")
    if is_float and peak <= 1:
        levels *= 255
    elif bits == 16 or not (levels % 257).any():  # 257 scales 8 bits to 16, however dark
        levels *= 255 / 65535
    elif bits > 8:
        levels //= 2 ** (bits - 8)
        remarks.append(f"is taken to hold {bits}-bit levels, as none is higher")
    shown: Array = levels.round().clip(0, 255).astype(np.uint8)
    return shown


def as_frame(image: Image.Image, size: tuple[int, int], colour: bool) -> Array:
    """The uint8 array that an encoder of this size and colour takes."""
    converted = image.convert("RGB" if colour else "L")
    return np.asarray(converted.resize(size, Image.Resampling.BILINEAR))


class ImageFaults:
    """Opens one clip's images, and keeps what was wrong with them."""

    def __init__(self, unreadable: list[Path]) -> None:
        self._unreadable = unreadable
        self._by_kind: dict[str, list[tuple[str, str]]] = {}

    def open(self, path: Path) -> Image.Image | None:
        image, remarks = None, list[str]()
        try:
            image = open_image(path, remarks)
        except UNREADABLE as error:
            self._unreadable.append(path)
            cause = getattr(error, "strerror", None) or str(error).strip()
            remarks = [f"could not be read: {cause}"]
        for remark in remarks:
            kind = re.sub(r"\d+", "", remark) if image is None else remark
            self._by_kind.setdefault(kind, []).append((path.name, remark))
        return image

    def notes(self) -> Iterator[str]:
        """Files with the same fault share one."""
        for (first, remark), *rest in self._by_kind.values():
            others = f"; likewise {some_of((name for name, _ in rest), 3)}" if rest else ""
            yield f"{first} {remark}{others}"


def picture_of(key: str, array: Array) -> Image.Image:
    """One grey, RGB or RGBA picture."""
    if array.ndim != 2 and array.shape[2:] not in ((1,), (3,), (4,)):
        raise HermlError(
            f"Set {key!r} has shape {array.shape} a frame. Images are (n, height, width) or "
            "(n, height, width, 3), and vectors are (n, dimension)."
        )
    if array.dtype != np.uint8 and not holds_levels(array):
        raise HermlError(
            f"Set {key!r} has {array.dtype} images that are not whole numbers from 0 to 255. "
            "Scale them so, as uint8. If they are features, flatten them."
        )
    levels = array[..., 0] if array.shape[2:] == (1,) else array
    picture = Image.fromarray(levels.astype(np.uint8, copy=False))
    return as_shown(picture) if picture.mode == "RGBA" else picture


def holds_images(frames: Any) -> bool:
    try:
        return np.ndim(frames) > 2 and np.size(frames) > 0
    except ValueError:  # frames of unequal length, which `Sets` explains
        return False


def holds_levels(array: Array) -> bool:
    """Whether all values are 8-bit grey levels, whatever their type."""
    return array.dtype.kind in "iuf" and bool(np.all(array == array.clip(0, 255).round()))
