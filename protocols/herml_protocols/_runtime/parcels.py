"""A call packed for another process, without its large arrays, its context and its bars.

Dask's own pickling would put a copy of all set models in every task, and cannot pickle the
context's threads. Dask replaces a scattered array only where it is a task's direct argument, and a
plugin's function may hold it anywhere, such as in a closure.
"""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._contracts.arrays import Array
from .._contracts.context import Context
from .local_context import LocalContext

_LARGE = 2**16  # bytes


@dataclass(frozen=True)
class Advance:
    """A bar's function. In a parcel it becomes one that notes the steps, to be sent back."""

    advance: Callable[[int], None]

    def __call__(self, steps: int) -> None:
        self.advance(steps)


class Freight:
    """A large array in transit. It may arrive at any offset, and compiled code needs it aligned."""

    def __init__(self, array: Array) -> None:
        self.array = np.require(array, requirements="A")

    def __reduce__(self) -> tuple[type["Freight"], tuple[Array]]:
        return Freight, (self.array,)

    def __sizeof__(self) -> int:
        return int(self.array.nbytes)


@dataclass(frozen=True)
class Parcel:
    content: bytes

    @classmethod
    def of(cls, value: object) -> tuple["Parcel", list[Array]]:
        """The parcel, and the large arrays that it refers to."""
        import cloudpickle

        arrays: list[Array] = []

        class Packer(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, each: object) -> tuple[str, int] | None:
                if isinstance(each, np.ndarray) and each.nbytes >= _LARGE:
                    arrays.append(each)
                    return "array", len(arrays) - 1
                if isinstance(each, LocalContext):
                    return "context", 0
                return ("bar", id(each)) if isinstance(each, Advance) else None

        Packer(buffer := io.BytesIO()).dump(value)
        taken = arrays.copy()
        arrays.clear()  # a class lingers until the next collection, and must not hold them
        return cls(buffer.getvalue()), taken

    def open(self, freight: Sequence[Freight], ctx: Context, steps: list[tuple[int, int]]) -> Any:
        class Unpacker(pickle.Unpickler):
            def persistent_load(self, reference: tuple[str, int]) -> Any:
                kind, number = reference
                if kind == "bar":
                    return lambda count: steps.append((number, count))
                return ctx if kind == "context" else freight[number].array

        return Unpacker(io.BytesIO(self.content)).load()
