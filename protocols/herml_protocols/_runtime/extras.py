"""Imports of the libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from .._contracts.errors import HermlError


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or else an error that says which of herml-plugin's extras installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise HermlError(
            f"{purpose} needs {module}, which could not be imported ({error}). In the project's "
            f'folder, run: pip install ".[{extra}]"'
        ) from None
