"""How words reach the terminal: always as text, and each warning or notice once."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from .._contracts.errors import HermlWarning
from .._runtime.messages import NOTICES, printable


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
