"""Imports of the libraries that only an extra installs."""

import os
from importlib import import_module
from typing import Any

from .._contracts.errors import HermlError

# ONNX Runtime reads this once, as it starts. It is set here, before any plugin can import that.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_WANTS_TELEMETRY = os.environ.get(_NO_TELEMETRY, "").lower() in ("0", "false", "no", "off")
if not _WANTS_TELEMETRY:
    os.environ[_NO_TELEMETRY] = "1"


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or else an error that says which of herml-plugin's extras installs it."""
    try:
        imported = import_module(module)
    except ImportError as error:
        raise HermlError(
            f"{purpose} needs {module}, which could not be imported ({error}). In the project's "
            f'folder, run: pip install ".[{extra}]"'
        ) from None
    if module == "onnxruntime" and not _WANTS_TELEMETRY:
        # For Windows' event tracing, which ignores the variable, and for one that started earlier.
        imported.disable_telemetry_events()
    return imported
