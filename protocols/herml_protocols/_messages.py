"""Wording that messages share."""

import logging
from collections.abc import Iterable

NOTICES = logging.getLogger("herml")


def inform(message: str) -> None:
    """Say what was decided, where nothing is amiss. The command line prints each message once."""
    NOTICES.info(message)


def some_of(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
