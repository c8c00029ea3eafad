"""The exceptions and the warnings."""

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


class LeftOutWarning(HermlWarning):
    """The work went on without an input or a method. A command then ends with status 1."""


def warn(message: str) -> None:
    """Raise a `HermlWarning`. The command line prints each message once."""
    for record in _RECORDS.get():
        record.append(message)
    warnings.warn(message, HermlWarning, stacklevel=2)


def leave_out(message: str) -> None:
    """Name what the work goes on without, and why."""
    warnings.warn(message, LeftOutWarning, stacklevel=2)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """The messages of the block and its threads, to repeat wherever its result is used again."""
    record: list[str] = []
    token = _RECORDS.set((*_RECORDS.get(), record))
    try:
        yield record
    finally:
        _RECORDS.reset(token)


def require_within(limit: int, size: float, purpose: str, remedy: str, slack: float = 1) -> None:
    """Refuse work of `size` bytes, if that is over `slack` times the memory limit."""
    if size > slack * limit:
        raise HermlError(
            f"{purpose} would take about {in_units(size)} of memory, and the limit is "
            f"{in_units(limit)}. {remedy}, or raise --memory."
        )


def in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
