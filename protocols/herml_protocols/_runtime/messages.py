"""What users are told: errors, warnings, notices, and the wording that they share."""

import logging
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NOTICES = logging.getLogger("herml")
_RECORDS: ContextVar[tuple[list[str], ...]] = ContextVar("warning_records", default=())
_MOST_NAMED = 1000
# Control codes, line breaks, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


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


def printable(text: str) -> str:
    """The text on one line, with an escape for each character that would act and not show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def inform(message: str) -> None:
    """Say what was decided, where nothing is amiss. The command line prints each message once."""
    NOTICES.info(message)


def some_of(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def all_of(names: Iterable[object]) -> str:
    """Of inputs that are left out, each of which the user must be able to find."""
    return some_of(names, _MOST_NAMED)


def share_of(errors: float, trials: int) -> str:
    """As `3.00% (6/200)`. A rare error keeps two digits of its own."""
    percent = 100 * errors / trials
    decimals = 2 if percent >= 0.1 or not errors else 1 - math.floor(math.log10(percent))
    return f"{percent:.{decimals}f}% ({round(errors, 1):,.10g}/{trials:,})"


def clock(seconds: float, decimals: int = 0) -> str:
    """As `2:05` or `1:02:05.3`."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    larger = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{larger}:{rest:0{2 + decimals + bool(decimals)}.{decimals}f}"
