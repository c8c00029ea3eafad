"""The context that the host lends: local threads, a disk cache and progress bars."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._contracts.arrays import State
from .._contracts.errors import HermlError, recording_warnings, warn
from .local_context import LocalContext
from .messages import inform, some_of
from .spool import in_waves
from .store import DAMAGED, load_state, save_state
from .threads import Item, Result

_FOLDS_SHARE = 0.6  # of the memory limit; the rest is for what they share
_LEAST_HELD = 10**9  # Python and the libraries take a third of it


class HostContext(LocalContext):
    def __init__(
        self,
        *,
        jobs: int | None = None,
        seed: int = 0,
        memory: str | int | None = None,
        progress: bool = False,
        device: str = "cpu",
    ) -> None:
        limit = None if memory is None else parse_memory(str(memory))
        if limit and limit < _LEAST_HELD:
            inform(f"--memory {memory} may be exceeded: a limit below 1 GB cannot be held.")
        super().__init__(jobs=jobs, seed=seed, memory_limit=limit, device=device)
        self._cache: Path | None = None
        self._code = ""
        self._bars = None
        if progress:
            from .progress import Bars

            self._bars = Bars()

    def use_cache(self, folder: Path | None, code_digest: str) -> None:
        self._cache, self._code = folder, code_digest

    def caching_for(self, choices: Iterable[Any]) -> AbstractContextManager[None]:
        """Set the cache aside if any of these parts could change unnoticed."""
        if self._cache and (unknown := [c.part.name for c in choices if not c.has_known_code]):
            inform(
                f"Results of {some_of(unknown)} are not cached. For that, a part's factory must be "
                "a class or function at the top level of an imported module."
            )
            return self.without_cache()
        return nullcontext()

    @contextmanager
    def without_cache(self) -> Iterator[None]:
        folder, self._cache = self._cache, None
        try:
            yield
        finally:
            self._cache = folder

    def cached(self, key: str, compute: Callable[[], State]) -> State:
        if self._cache is None:
            return compute()
        path = self._cache / f"{hashlib.sha256((self._code + key).encode()).hexdigest()}.npz"
        with suppress(*DAMAGED):  # a missing or damaged entry is computed anew
            entry = load_state(path, self)
            for message in entry["warnings"]:
                warn(message)
            return dict(entry["state"])
        with recording_warnings() as messages:
            state = compute()
        try:
            save_state(path, {"state": state, "warnings": messages})
        except HermlError as error:
            warn(f"Some results are not cached in {self._cache}: {str(error).rpartition(': ')[2]}")
        return state

    def map_folds(
        self, function: Callable[[Item], Result], folds: Sequence[Item], size: float
    ) -> list[Result]:
        """As `map_here`, with no more at once than fit in memory at `size` bytes each."""
        at_once = max(1, int(_FOLDS_SHARE * self.memory_limit / max(size, 1)))
        wave = len(folds) if at_once >= self.jobs else at_once
        return list(in_waves(partial(self.map_here, function), folds, wave))

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return self._bars.show(label, total) if self._bars else super().progress(label, total)


def parse_memory(text: str) -> int:
    """Bytes, from a size such as `8GB`, `1.5 GiB` or `500M`."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    size = 0
    if match:
        power = " kmgt".index(match[2] or " ")
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if size == 0:
        raise HermlError(f"--memory takes a size such as 8GB or 500MB, not {text!r}.")
    return size
