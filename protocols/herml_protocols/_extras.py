"""Imports of the libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from .hookspecs import HermlError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise HermlError(
            f"{purpose} needs {module}, which could not be imported ({error}). In the project's "
            f'folder, run: pip install ".[{extra}]"'
        ) from None
