"""The context that runs on this machine."""

import operator
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from .._contracts.arrays import State
from .._contracts.errors import HermlError
from .devices import checked_device
from .limits import usable_cores, usable_memory
from .threads import Cores, Item, Result


class LocalContext:
    """Threads on this machine, with no cache and no display. Subclass it to add either.

    `jobs` and `memory_limit` (bytes) default to all that this process may use. `device` is "cpu"
    or "cuda", which is refused where PyTorch finds no GPU.
    """

    def __init__(
        self,
        *,
        jobs: int | None = None,
        seed: int = 0,
        memory_limit: int | None = None,
        device: str = "cpu",
    ) -> None:
        if jobs is not None and jobs < 1:
            raise HermlError(f"The number of jobs must be at least 1, not {jobs}.")
        if seed < 0:
            raise HermlError(f"The seed must be 0 or more, not {seed}.")
        self.jobs = operator.index(jobs or usable_cores())
        self.seed = operator.index(seed)
        self.memory_limit: int = memory_limit or usable_memory()
        self.device = checked_device(device)
        self._cores = Cores(self.jobs)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self.map_here(function, items)

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self._cores.map(function, list(items))

    def cached(self, key: str, compute: Callable[[], State]) -> State:
        return compute()

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return nullcontext(lambda steps: None)
