"""Libraries that only an extra installs, and the device that they compute on."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from .messages import HermlError

# ONNX Runtime reads this once, as it starts. It is set here, before any plugin can import that.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_WANTS_TELEMETRY = os.environ.get(_NO_TELEMETRY, "").lower() in ("0", "false", "no", "off")
if not _WANTS_TELEMETRY:
    os.environ[_NO_TELEMETRY] = "1"

_CUDA_PROVIDER = "CUDAExecutionProvider"
_METADATA_FIELD = 14  # of an ONNX model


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


def checked_device(name: str) -> str:
    """The device's name in lower case, if this machine has it."""
    device = str(name).strip().lower()
    if device not in ("cpu", "cuda"):
        raise HermlError(f"The device is cpu or cuda, not {name!r}.")
    if device == "cuda":
        torch = require_extra("torch", "gpu", "The device cuda")
        if not torch.cuda.is_available():
            built = "" if torch.version.cuda else ", and was built without CUDA"
            raise HermlError(
                f"The device cuda cannot be used: PyTorch {torch.__version__} finds no GPU "
                f"here{built}. Use the device cpu."
            )
    return device


def onnx_session(model: str | bytes, device: str = "cpu") -> Any:
    """An ONNX Runtime session for a file's path or content. It never falls back to the CPU."""
    runtime = require_extra("onnxruntime", "onnx", "An ONNX network")
    provider, settings = "CPUExecutionProvider", {}
    if device == "cuda":
        provider, settings = _CUDA_PROVIDER, {"use_tf32": "0"}  # TF32 keeps three digits
    if provider not in runtime.get_available_providers():
        raise HermlError(
            f"This ONNX Runtime has no {provider}. Uninstall onnxruntime and install "
            "onnxruntime-gpu, or use the device cpu."
        )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # the host spreads sets over the cores
    options.log_severity_level = 4  # faults are raised, and need not be logged too
    try:
        session = runtime.InferenceSession(model, options, [provider], [settings])
    except Exception as error:  # its errors share no other base
        name = model if isinstance(model, str) else "the network"
        raise HermlError(f"Cannot load {name}: {error}") from None
    # ONNX Runtime turns to the CPU when a provider fails: at its start, and again in any run.
    if provider not in session.get_providers():
        raise HermlError(
            f"ONNX Runtime could not start its {provider}. That takes onnxruntime-gpu 1.18 or "
            "later, and the versions of CUDA and cuDNN that it was built for."
        )
    session.disable_fallback()
    return session


def with_onnx_metadata(model: bytes, entries: Mapping[str, str]) -> bytes:
    """With these short entries. Protobuf merges what is appended, so this needs no onnx package."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    return model + b"".join(
        field(_METADATA_FIELD, field(1, key.encode()) + field(2, value.encode()))
        for key, value in entries.items()
    )
