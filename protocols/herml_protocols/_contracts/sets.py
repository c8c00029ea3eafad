"""Image sets: one set's frames with their columns, and the check at every public boundary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.arrays import Array, Floats, State
from .._runtime.messages import HermlError

FRAME_COLUMNS = ("quality", "media", "time")

# Squared distances between kernel columns hold eighth powers, which must stay within float64.
LARGEST_VALUE = 1e30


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


class Sets(Sequence[Floats]):
    """Checked sets. Each is given as a float64 (n_frames, dimension) array when it is asked for.

    `sets` is a sequence of (n_frames, dimension) arrays or `ImageSet`s, or one 3-d array; uint8 is
    divided by 255. Errors call a set by its entry in `names`, or else by its position.
    """

    def __init__(self, sets: Iterable[Any], names: Sequence[str] | None = None) -> None:
        if isinstance(sets, Sets):
            self._arrays: list[Array] = sets._arrays
            self._names: Sequence[str] | None = sets._names
            self._columns: list[Mapping[str, Array]] = sets._columns
            return
        if isinstance(sets, str | bytes) or not isinstance(sets, Iterable):
            raise HermlError(f"Expected a sequence of sets, not {type(sets).__name__}.")
        self._arrays, self._names, self._columns = [], names, []
        for position, frames in enumerate(sets):
            name = self._name(position)
            array = _checked(frames, f"Set {name}")
            if self._arrays and array.shape[1] != self.dimension:
                raise HermlError(
                    f"Set {name} has {array.shape[1]} values a frame, but set "
                    f"{self._name(0)} has {self.dimension}. "
                    "All sets need the same dimension, with frames in rows."
                )
            self._arrays.append(array)
            self._columns.append(frames.columns if isinstance(frames, ImageSet) else {})
        if not self._arrays:
            raise HermlError("No sets were given.")
        if self.has_uint8:
            self.refuse_unscaled("other sets are")

    def _name(self, position: int) -> str:
        return repr(self._names[position]) if self._names else str(position)

    @property
    def has_uint8(self) -> bool:
        """Whether any set was given as uint8."""
        return any(array.dtype == np.uint8 for array in self._arrays)

    def refuse_unscaled(self, others: str) -> None:
        """Refuse a set that holds levels up to 255 in another type, to be compared with uint8."""
        for position, array in enumerate(self._arrays):
            if array.dtype != np.uint8 and array.max() > 2:
                raise HermlError(
                    f"Set {self._name(position)} is {array.dtype} with values up to "
                    f"{array.max():g}, but {others} uint8, which is divided by 255. Use one type."
                )

    @property
    def scale(self) -> State:
        """What `on_scale` must know of training sets."""
        peak = max(float(array.max()) for array in self._arrays)
        return {"uint8": self.has_uint8, "peak": peak}

    def on_scale(self, scale: State) -> "Sets":
        """These sets, with 8-bit levels divided by 255 just if those of the training sets were."""
        scaled = Sets(self)
        scaled._arrays = [self._on_scale(position, **scale) for position in range(len(self))]
        return scaled

    def _on_scale(self, position: int, uint8: bool, peak: float) -> Array:
        array = self._arrays[position]
        if (array.dtype == np.uint8) == uint8:
            return array
        # Values up to 2 have been divided already, unless the levels themselves are so low.
        top = float(array.max())
        if not uint8:
            return array.astype(np.float64) if peak > 2 or top <= peak else array
        if top > 255 or (top > 2 and array.min() < 0):
            raise HermlError(
                f"Set {self._name(position)} is {array.dtype} with values outside 0 to 255, but "
                "the training sets were uint8. Use one type."
            )
        are_levels = top > 2 or (peak <= 2 and np.array_equal(array, np.rint(array)))
        return array.astype(np.float64) / 255 if are_levels else array

    def take(self, positions: Iterable[int]) -> "Sets":
        """Some of the sets."""
        some, positions = Sets(self), list(positions)
        some._arrays, some._names = [self._arrays[position] for position in positions], None
        some._columns = [self._columns[position] for position in positions]
        return some

    def columns(self, position: int) -> Mapping[str, Array]:
        """Those of `quality`, `media` and `time` that the set has, each with a value a frame."""
        return self._columns[position]

    @property
    def dimension(self) -> int:
        """The number of values in a frame."""
        return int(self._arrays[0].shape[1])

    @property
    def frame_counts(self) -> list[int]:
        """The number of frames in each set."""
        return [len(array) for array in self._arrays]

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [_as_floats(array) for array in self._arrays[index]]
        return _as_floats(self._arrays[index])


def _as_floats(array: Array) -> Floats:
    floats = np.ascontiguousarray(array, dtype=np.float64)
    return floats / 255 if array.dtype == np.uint8 else floats


def _checked(frames: Any, subject: str) -> Array:
    try:
        array = np.asarray(frames)
    except ValueError:
        raise HermlError(f"{subject} has frames of unequal length.") from None
    if array.size == 0:
        raise HermlError(f"{subject} is empty.")
    if array.dtype.kind not in "biuf":
        raise HermlError(f"{subject} holds {array.dtype} values, not real numbers.")
    if array.ndim != 2:
        remedy = "flatten each frame" if array.ndim > 2 else "put a single set in a list"
        raise HermlError(
            f"{subject} has shape {array.shape}, but a set is an (n_frames, dimension) array: "
            f"{remedy}."
        )
    if array.dtype.kind == "f" and not float(np.abs(array).max()) <= LARGEST_VALUE:
        faulty = ~np.isfinite(array).all(axis=1)
        if faulty.any():
            raise HermlError(f"{subject} has NaN or infinity in frame {faulty.argmax()}.")
        raise HermlError(f"{subject} has values above {LARGEST_VALUE:g}. Scale the features down.")
    return array
