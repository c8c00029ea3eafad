"""The cores and memory that the machine, a container, Slurm and `ulimit` leave this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from .._contracts.context import Context
from .._contracts.errors import HermlError, in_units, require_within

_CACHE_SHARE = 0.75
_MOST_SPOOLED = 8  # times the limit; working buffers grow with what is spooled
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MEMORY_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}  # v2, v1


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
    ctx: Context, size: float, purpose: str, remedy: str, *, spooled: bool = False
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
