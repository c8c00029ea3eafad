"""Ctrl-C, SIGTERM and a closed terminal: a moment to tidy up, and no waiting for busy threads."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from .._runtime.interrupts import interrupt

_SECONDS_TO_TIDY = ContextVar("seconds_to_tidy", default=0.6)
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """Each signal unwinds the block, and the status is 128 plus its number, as in a shell."""
    if threading.current_thread() is not threading.main_thread():  # no other gets signals
        yield
        return
    earlier_threads, deadlines = set(threading.enumerate()), list[threading.Timer]()

    def stop(number: int, _: object) -> None:
        deadlines.append(threading.Timer(_SECONDS_TO_TIDY.get(), _leave, [128 + number]))
        deadlines[-1].start()
        if (
            len(deadlines) == 1
        ):  # a closing terminal sends two, and the second must not stop the saving
            interrupt(SystemExit(128 + number))

    heeded = [n for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if all(each.daemon for each in {*threading.enumerate()} - {*earlier_threads, *deadlines}):
            for deadline in deadlines:
                deadline.cancel()


@contextmanager
def time_to_tidy(seconds: float) -> Iterator[None]:
    """For a block that has results to save when it is stopped."""
    before = _SECONDS_TO_TIDY.set(seconds)
    try:
        yield
    finally:
        _SECONDS_TO_TIDY.reset(before)


def _leave(status: int) -> None:
    if os.isatty(2):
        with suppress(OSError):  # the terminal may be gone
            os.write(2, b"\x1b[?25h\n")  # show the cursor, which progress bars hide
    os._exit(status)
