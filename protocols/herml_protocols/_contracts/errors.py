"""The one exception and the one warning."""

import warnings


class HermlError(ValueError):
    """Bad input. The message names the set, file or option at fault, and the remedy."""


class HermlWarning(UserWarning):
    """The work went on, but not quite as asked."""


def warn(message: str) -> None:
    """Raise a `HermlWarning`. The command line prints each message once."""
    warnings.warn(message, HermlWarning, stacklevel=2)
