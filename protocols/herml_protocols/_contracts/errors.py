"""The exceptions and the one warning."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_RECORDS: ContextVar[tuple[list[str], ...]] = ContextVar("warning_records", default=())


class HermlError(ValueError):
    """Bad input. The message names the set, file or option at fault, and the remedy."""


class UnsuitedError(HermlError):
    """A method cannot run this kind of protocol, so a run of several methods skips it."""


class HermlWarning(UserWarning):
    """The work went on, but not quite as asked."""


def warn(message: str) -> None:
    """Raise a `HermlWarning`. The command line prints each message once."""
    for record in _RECORDS.get():
        record.append(message)
    warnings.warn(message, HermlWarning, stacklevel=2)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """The messages of the block and its threads, to repeat wherever its result is used again."""
    record: list[str] = []
    token = _RECORDS.set((*_RECORDS.get(), record))
    try:
        yield record
    finally:
        _RECORDS.reset(token)
