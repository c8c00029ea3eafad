"""The context that the host lends: local threads, a disk cache and progress bars."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ._contracts.errors import recording_warnings
from ._store import DAMAGED, load_state, save_state
from .hookspecs import HermlError, LocalContext, State, warn


class HostContext(LocalContext):
    def __init__(
        self,
        *,
        jobs: int | None = None,
        seed: int = 0,
        memory: str | int | None = None,
        progress: bool = False,
    ) -> None:
        limit = None if memory is None else parse_memory(str(memory))
        super().__init__(jobs=jobs, seed=seed, memory_limit=limit)
        self._cache: Path | None = None
        self._code = ""
        self._bars = None
        if progress:
            from ._progress import Bars

            self._bars = Bars()

    def use_cache(self, folder: Path | None, code_digest: str) -> None:
        self._cache, self._code = folder, code_digest

    def cached(self, key: str, compute: Callable[[], State]) -> State:
        if self._cache is None:
            return compute()
        path = self._cache / f"{hashlib.sha256((self._code + key).encode()).hexdigest()}.npz"
        with suppress(*DAMAGED):  # a missing or damaged entry is computed anew
            entry = load_state(path)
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
