"""Input that comes when it will, read so that nothing waits for it for ever."""

import os
import select
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

from .._runtime.threads import raise_if_cancelled

Item = TypeVar("Item")
STDIN = Path("-")
_TICK = 0.1  # seconds


class Pipe:
    """Hands FFmpeg whatever has come so far. It ends early once it is `abandoned`."""

    def __init__(self, descriptor: int, abandoned: Event) -> None:
        self._descriptor, self._abandoned = descriptor, abandoned
        self._peeked, self._position = b"", 0

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def tell(self) -> int:
        return self._position

    def peek(self) -> bytes:
        self._peeked = self._peeked or self.read(512)
        return self._peeked

    def read(self, size: int) -> bytes:
        if self._peeked:
            data, self._peeked = self._peeked[:size], self._peeked[size:]
            return data
        while not self._abandoned.is_set():
            # Windows cannot poll a pipe, so there the thread is left waiting.
            if os.name == "nt" or select.select([self._descriptor], [], [], _TICK)[0]:
                with suppress(BlockingIOError):
                    data = os.read(self._descriptor, size)
                    self._position += len(data)
                    return data
        return b""


@contextmanager
def opened_pipe(path: Path, abandoned: Event) -> Iterator[Pipe]:
    if path == STDIN:
        yield Pipe(sys.stdin.fileno(), abandoned)
        return
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))  # waits for no writer
    try:
        yield Pipe(descriptor, abandoned)
    finally:
        os.close(descriptor)


def as_they_come(
    source: Callable[[Event], Generator[Item, None, None]],
) -> Generator[Item | float, None, None]:
    """The items of a source that may block and, while none comes, the seconds spent waiting.

    The source runs in a thread of its own, and is given the event that tells it to give up.
    """
    abandoned, queue = Event(), Queue[Item | BaseException](maxsize=1)

    def hand_over(item: Item | BaseException) -> bool:
        while not abandoned.is_set():
            with suppress(Full):
                queue.put(item, timeout=_TICK)
                return True
        return False

    def read() -> None:
        try:
            with closing(source(abandoned)) as items:
                all(map(hand_over, items))
            hand_over(StopIteration())
        except BaseException as error:
            hand_over(error)

    (reader := Thread(target=read, daemon=True)).start()
    try:
        since = monotonic()
        while True:
            raise_if_cancelled()
            try:
                item = queue.get(timeout=_TICK)
            except Empty:
                yield monotonic() - since
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item
            since = monotonic()
    finally:
        abandoned.set()
        reader.join(3 * _TICK)
