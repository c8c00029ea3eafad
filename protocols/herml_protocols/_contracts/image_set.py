"""One set's frames, with what is known of each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array
from .errors import HermlError

FRAME_COLUMNS = ("quality", "media", "time")


class ImageSet:
    """Frames, and columns with one value for each. It is taken wherever a set's bare array is.

    Args:
        frames: (n, dimension) vectors, or (n, height, width[, 3]) images.
        quality: Numbers, higher for a better frame.
        media: Numbers or names. Frames of one photo or video share one.
        time: Seconds.
    """

    def __init__(
        self,
        frames: ArrayLike,
        *,
        quality: ArrayLike | None = None,
        media: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> None:
        self.frames: Array = np.asarray(frames)
        given = zip(FRAME_COLUMNS, (quality, media, time), strict=True)
        self.columns: Mapping[str, Array] = {
            name: self._checked(name, values) for name, values in given if values is not None
        }

    def _checked(self, name: str, values: ArrayLike) -> Array:
        column = np.asarray(values)
        if column.shape != self.frames.shape[:1]:
            raise HermlError(
                f"The column {name} has shape {column.shape}, and the frames {self.frames.shape}. "
                "It needs one value a frame."
            )
        if name == "media":
            return column.astype(str) if column.dtype.hasobject else column
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise HermlError(f"The column {name} must hold finite numbers.")
        return column.astype(np.float64, copy=False)

    def with_frames(self, frames: ArrayLike) -> "ImageSet":
        """The same columns, beside these frames."""
        return ImageSet(frames, **self.columns)

    def take(self, positions: Any) -> "ImageSet":
        """Some of the frames, by a slice or by their positions."""
        columns = {name: column[positions] for name, column in self.columns.items()}
        return ImageSet(self.frames[positions], **columns)

    def __len__(self) -> int:
        return len(self.frames)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.frames, dtype) if copy else np.asarray(self.frames, dtype)
