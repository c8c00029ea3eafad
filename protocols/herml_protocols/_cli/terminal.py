"""The terminal: how words reach it, and how its signals stop a command."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import typer

from .._runtime.messages import NOTICES, HermlWarning, printable
from .._runtime.threads import interrupt

_SECONDS_TO_TIDY = ContextVar("seconds_to_tidy", default=0.6)
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def echo(line: str, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def say(line: str, style: str | None = None) -> None:
    """On stderr, above any progress bars."""
    from .._runtime.progress import stderr

    stderr.print(printable(line), style=style)


class _Once(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def say(self, line: str, style: str | None = None) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line, style)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())


@contextmanager
def showing_messages() -> Iterator[set[type[Warning]]]:
    """Gives the kinds of warning that have been shown."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    once, level, propagate = _Once(), NOTICES.level, NOTICES.propagate
    kinds = set[type[Warning]]()

    def show(text: Warning | str, kind: type[Warning], *_: object, **__: object) -> None:
        kinds.add(kind)
        once.say(f"Warning: {text}", "yellow")

    NOTICES.addHandler(once)
    NOTICES.setLevel(logging.INFO)
    NOTICES.propagate = False  # a library may have given the root logger a handler
    try:
        with warnings.catch_warnings(action="always", category=HermlWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            yield kinds
    finally:
        NOTICES.removeHandler(once)
        NOTICES.setLevel(level)
        NOTICES.propagate = propagate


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
        # A closing terminal sends two, and the second must not stop the saving.
        if len(deadlines) == 1:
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
