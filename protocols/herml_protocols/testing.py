"""`check_method`: the contract that the built-in methods keep, as a test for any method."""

import warnings
from collections.abc import Iterable

from ._plugins.registry import Registry
from ._testing.rules import RULES
from ._testing.trial import Trial
from .hookspecs import HermlWarning, single_threaded_blas

__all__ = ["check_method"]


@single_threaded_blas()
def check_method(method: str, plugins: Iterable[object] = ()) -> None:
    """Fit and score `NAME[:key=value,...]` on small synthetic sets, and check every rule.

    `plugins` are files, modules or objects with hooks, used beside the installed ones. A method
    need not be accurate to pass. One with its own encoder is given images.

    Raises:
        AssertionError: It names the first rule that is broken, and the part that breaks it.
        HermlError: There is no such method or option, or a plugin's file does not load.

    >>> check_method("herml")
    """
    with warnings.catch_warnings(action="ignore", category=HermlWarning):
        trial = Trial(Registry.load(plugins), method)
        for rule, check in RULES.items():
            trial.rule = rule
            check(trial)
