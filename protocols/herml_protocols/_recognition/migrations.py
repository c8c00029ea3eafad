"""Models of earlier formats, brought up to date so that they keep their scores."""

from typing import Any

from .._media.onnx_files import FIRST_VECTOR
from ..hookspecs import State

# What format 1 always did, in the options that later formats record.
_FORMAT_1_OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "detector": {
        "auto": {"finder": "haar", "thorough": False},
        "haar": {"thorough": False},
        "yunet": {"thorough": False},
    },
    "encoder": {
        "sface": {"crop": "any"},
        "dlib": {"crop": "any"},
        "onnx": {"crop": "any", "output": "0"},
    },
}


def migrate_model(model: State, stored_format: int) -> None:
    if stored_format == 1:
        for role, options_by_name in _FORMAT_1_OPTIONS.items():
            part = model["reading"][role]
            part["options"] |= options_by_name.get(part["name"], {})
        model["reading"].setdefault("searched", True)  # it does not say, so its detector stays
    encoder = model["reading"]["encoder"]
    if encoder["name"] == "sface":
        encoder["options"].setdefault("unit_length", True)  # only later files have this option
    if encoder["name"] == "onnx" and not encoder["options"].get("output"):
        encoder["options"]["output"] = FIRST_VECTOR  # which, in later files, is the only vector
