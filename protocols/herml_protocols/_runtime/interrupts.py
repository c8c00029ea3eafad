"""Steps that the command line's Ctrl-C, and a cancellation, wait for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .threads import _ENCLOSING_FAILURES


class _Step(threading.local):
    held: list[BaseException] | None = None


_STEP = _Step()


def interrupt(reason: BaseException) -> None:
    """For a signal's handler: raise it now or, within `uninterrupted`, when that ends."""
    if _STEP.held is None:
        raise reason
    _STEP.held.append(reason)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """In a generator, this also covers what the caller does with the items."""
    _STEP.held = held = list[BaseException]()
    watching = _ENCLOSING_FAILURES.set(())
    try:
        yield
    finally:
        _STEP.held = None
        with suppress(ValueError):  # a generator that was dropped is closed in any context
            _ENCLOSING_FAILURES.reset(watching)
    if held:
        raise held[0]
