"""The cores and memory that this process may use, and arrays that spill to a mapped file."""

import math
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, TypeVar

import numpy as np

from .arrays import Array, Indices, Ragged
from .messages import HermlError, in_units, require_within

if TYPE_CHECKING:
    from .context import Context

_CACHE_SHARE = 0.75
_MOST_SPOOLED = 8  # times the limit; working buffers grow with what is spooled
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MEMORY_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}  # v2, v1

_SHARE_IN_MEMORY = 1 / 16
_WORTH_THREADS = 2**24  # bytes; touching fresh memory is slow
_RELEASE_ABOVE = 0.8  # of the limit
_WATCH_EVERY = 0.01  # seconds
_MAPS: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()

Item = TypeVar("Item")


def usable_cores() -> int:
    import joblib  # type: ignore[import-untyped, unused-ignore]

    cores: int = joblib.cpu_count()  # heeds the affinity and a container's quota
    return min(cores, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or cores)


def usable_memory() -> int:
    """In bytes."""
    import psutil

    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or 1)
    limits = [psutil.virtual_memory().total, megabytes * 2**20, *_cgroup_limits()]
    if sys.platform != "win32":
        from resource import RLIMIT_AS, RLIMIT_DATA, RLIMIT_RSS, getrlimit

        limits += [getrlimit(kind)[0] for kind in (RLIMIT_AS, RLIMIT_DATA, RLIMIT_RSS)]
    return int(min(limit for limit in limits if limit > 0))


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control groups, and of every group that holds them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for name in _MEMORY_FILES.get(controller, ()):
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    yield int((_CGROUPS / controller / level / name).read_text())


def require_memory(
    ctx: "Context", size: float, purpose: str, remedy: str, *, spooled: bool = False
) -> None:
    """Refuse work of `size` bytes that the context's limit cannot hold, before it starts.

    What a `Spool` holds may exceed the limit, but must fit the system's file cache to be of use.
    """
    if spooled and size > (cache := _CACHE_SHARE * usable_memory()):
        raise HermlError(
            f"{purpose} would take about {in_units(size)} of memory, and this machine can map "
            f"{in_units(cache)}. {remedy}."
        )
    require_within(ctx.memory_limit, size, purpose, remedy, _MOST_SPOOLED if spooled else 1)


class Spool:
    """Append arrays one by one, and then take them all with `arrays` or `ragged`."""

    def __init__(self, ctx: "Context") -> None:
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
