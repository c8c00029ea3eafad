"""Arrays that move to a mapped temporary file once they would crowd the memory limit."""

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import numpy as np

from .._contracts.arrays import Array, Indices
from .._contracts.context import Context
from .._contracts.errors import HermlError
from .._contracts.ragged import Ragged

Item = TypeVar("Item")

_SHARE_IN_MEMORY = 1 / 16
_WORTH_THREADS = 2**24  # bytes; touching fresh memory is slow
_RELEASE_ABOVE = 0.8  # of the limit
_WATCH_EVERY = 0.01  # seconds
_MAPS: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()


class Spool:
    """Append arrays one by one, and then take them all with `arrays` or `ragged`."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._room = _SHARE_IN_MEMORY * ctx.memory_limit
        self._waiting: list[Array] = []
        self._layout: list[tuple[int, np.dtype[Any], tuple[int, ...]]] = []
        self._size = 0
        self._file: IO[bytes] | None = None

    def append(self, array: Array) -> None:
        start = self._size + -self._size % array.dtype.alignment
        self._layout.append((start, array.dtype, array.shape))
        self._size = start + array.nbytes
        self._waiting.append(array)
        if self._size > self._room:
            self._write_waiting()

    def _write_waiting(self) -> None:
        places = self._layout[-len(self._waiting) :]
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for array, (start, _, _) in zip(self._waiting, places, strict=True):
                self._file.seek(start)
                self._file.write(array.tobytes())
            self._file.flush()
        except OSError as error:
            raise HermlError(
                f"Cannot keep large arrays in {tempfile.gettempdir()}: {error.strerror}. Set "
                "TMPDIR to a folder with more room."
            ) from None
        self._waiting.clear()

    def _mapped(self) -> mmap.mmap:
        assert self._file
        self._file.truncate(self._size)
        mapping = mmap.mmap(self._file.fileno(), self._size)
        _MAPS[id(mapping)] = mapping
        return mapping

    def arrays(self) -> list[Array]:
        if self._file is None:
            return self._waiting
        mapping = self._mapped()
        return [
            np.frombuffer(mapping, dtype, math.prod(shape), start).reshape(shape)
            for start, dtype, shape in self._layout
        ]

    def ragged(self) -> Ragged:
        """For arrays of one type that differ only in their first axis."""
        _, dtype, shape = self._layout[0]
        lengths = np.array([shape[0] for _, _, shape in self._layout], dtype=np.intp)
        if self._file:
            values = np.frombuffer(self._mapped(), dtype).reshape(-1, *shape[1:])
            return Ragged.split(values, lengths)
        if self._size < _WORTH_THREADS:
            return Ragged.pack(self._waiting)
        packed = Ragged.split(np.empty((lengths.sum(), *shape[1:]), dtype), lengths)

        def fill(positions: Indices) -> None:
            for position in positions:
                packed[position][:] = self._waiting[position]

        self._ctx.map_here(fill, np.array_split(range(len(packed)), self._size // _WORTH_THREADS))
        return packed


def in_waves(
    map_some: Callable[[Sequence[Item]], Sequence[Any]], items: Sequence[Item], size: int
) -> Iterator[Any]:
    """The results of `map_some` on `size` items at a time, so that few are ever held at once."""
    for start in range(0, len(items), size):
        yield from map_some(items[start : start + size])
        release_mapped_pages()


def release_mapped_pages() -> None:
    """Take spooled arrays out of this process's resident memory. They come back when read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for reference in _MAPS.valuerefs():
            if (mapping := reference()) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)


@contextmanager
def resident_within(limit: int) -> Iterator[None]:
    """Release mapped pages whenever the process nears the limit.

    The system would take them back only once the whole machine is short, and batch schedulers
    stop a job by its resident size.
    """
    import psutil

    process, finished = psutil.Process(), threading.Event()

    def watch() -> None:
        while not finished.wait(_WATCH_EVERY):
            if _MAPS and process.memory_info().rss > _RELEASE_ABOVE * limit:
                release_mapped_pages()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
