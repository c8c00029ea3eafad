"""A track's faces as JPEG files, which take a thirtieth of the memory."""

import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from .._media.tracking import Track, spread_evenly

_MOST_CROPS = 5


def portraits_of(track: Track, side: int | None = None) -> Iterator[bytes]:
    """The best first. A clip of crops gives some of those, and one of vectors gives none."""
    frames = track.faces.frames
    crops = spread_evenly(len(frames), _MOST_CROPS) if frames.ndim > 2 else []
    for picture in track.portraits or (Image.fromarray(frames[position]) for position in crops):
        sized = ImageOps.pad(picture, (side, side)) if side else picture
        sized.save(file := io.BytesIO(), "jpeg", quality=85 if side else 95)
        yield file.getvalue()
