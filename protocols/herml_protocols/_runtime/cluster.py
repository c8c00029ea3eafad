"""`ctx.map` on a Dask cluster."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

from .._contracts.arrays import Array
from .._contracts.errors import HermlError, HermlWarning, recording_warnings, warn
from .blas_limit import single_threaded_blas
from .extras import require_extra
from .host_context import HostContext
from .local_context import LocalContext
from .parcels import Advance, Freight, Parcel
from .threads import Cores, Item, Result

_CONNECTING = 10  # seconds
_PATIENCE = 60  # seconds without any worker
_LOOK_EVERY = 1  # seconds
_ATTEMPTS = 5
_MOST_WAITING_FOLDS = 64


@dataclass(frozen=True)
class _Outcome:
    result: Any
    messages: list[str]
    steps: list[tuple[int, int]]
    """Progress made: the bar's id, and the steps."""


def _run_task(call: Parcel, freight: Sequence[Freight], lent: dict[str, Any]) -> _Outcome:
    """On a worker, which has a thread for each core: nested maps stay in this one."""
    ctx, steps = LocalContext(jobs=1, **lent), list[Any]()
    function, item = call.open(freight, ctx, steps)
    warnings.simplefilter("ignore", HermlWarning)  # the client repeats them
    with single_threaded_blas(), recording_warnings() as messages:
        return _Outcome(function(item), messages, steps)


class DaskContext(HostContext):
    """The cache, the bars and `map_here` stay in this process. Use it within `connected`."""

    @contextmanager
    def connected(self, address: str) -> Iterator[None]:
        self._dask = require_extra("distributed", "dask", "--scheduler")
        self._address, self._patience = address, _PATIENCE
        self._sent: dict[int, Any] = {}
        self._sending = threading.RLock()
        self._open_bars: dict[int, Advance] = {}
        try:
            client = self._dask.Client(address, timeout=_CONNECTING, set_as_default=False)
        except (OSError, ValueError) as error:
            raise HermlError(f"No Dask scheduler answers at {address}: {error}") from None
        with client as self._client:
            self._await_worker()
            yield

    def _await_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=self._patience)
        except TimeoutError:
            self._patience = _LOOK_EVERY  # or each method that is left would wait as long
            raise HermlError(f"The scheduler at {self._address} has no worker.") from None

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        with super().progress(label, total) as advance:
            bar = Advance(advance)
            self._open_bars[id(bar)] = bar
            try:
                yield bar
            finally:
                del self._open_bars[id(bar)]

    def map_folds(
        self, function: Callable[[Item], Result], folds: Sequence[Item], size: float
    ) -> list[Result]:
        return Cores(_MOST_WAITING_FOLDS).map(function, folds)  # each only waits for a worker

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        calls = [Parcel.of((function, item)) for item in items]
        outcomes: dict[int, _Outcome] = {}
        # Dask reruns a dead worker's tasks, but cancels those whose arrays only that worker had.
        for _ in range(_ATTEMPTS):
            missing = [position for position in range(len(calls)) if position not in outcomes]
            outcomes |= self._attempt({position: calls[position] for position in missing})
            if len(outcomes) == len(calls):
                for message in (m for _, each in sorted(outcomes.items()) for m in each.messages):
                    warn(message)
                return [outcomes[position].result for position in range(len(calls))]
            self._await_worker()
        raise HermlError("The cluster's workers keep dying. Do they have enough memory?")

    def _attempt(self, calls: dict[int, tuple[Parcel, list[Array]]]) -> dict[int, _Outcome]:
        outcomes, futures = {}, {}
        lent = {"seed": self.seed, "memory_limit": self.memory_limit, "device": self.device}
        try:
            sent = self._send([array for _, arrays in calls.values() for array in arrays])
        except (OSError, CancelledError):  # a worker died as it was being sent to
            return {}
        for position, (call, arrays) in calls.items():
            handles = [sent[id(array)] for array in arrays]
            try:
                future = self._client.submit(_run_task, call, handles, lent, pure=False)
            except CancelledError:
                continue
            futures[future] = position
        for future in self._as_completed(list(futures)):
            try:
                outcomes[futures[future]] = outcome = future.result()
            except (CancelledError, self._dask.KilledWorker):
                continue
            for bar, steps in outcome.steps:
                if bar in self._open_bars:
                    self._open_bars[bar](steps)
        return outcomes

    def _as_completed(self, futures: list[Any]) -> Iterator[Any]:
        """Dask itself would keep their tasks waiting for a worker for ever."""
        done: SimpleQueue[Any] = SimpleQueue()
        for future in futures:
            future.add_done_callback(done.put)
        left = len(futures)
        while left:
            try:
                yield done.get(timeout=_LOOK_EVERY)
                left -= 1
            except Empty:
                self._await_worker()

    def _send(self, arrays: list[Array]) -> dict[int, Any]:
        """Each array's handle, by its id. It is sent once, and freed when it is freed here."""
        with self._sending:
            fresh = {
                id(array): array
                for array in arrays
                if id(array) not in self._sent or self._sent[id(array)].status != "finished"
            }
            keyed = {f"array-{uuid4().hex}": Freight(array) for array in fresh.values()}
            handles = self._client.scatter(keyed) if keyed else {}
            for key, array in zip(keyed, fresh.values(), strict=True):
                self._sent[id(array)] = handles[key]
                weakref.finalize(array, self._sent.pop, id(array), None)
            return {id(array): self._sent[id(array)] for array in arrays}
