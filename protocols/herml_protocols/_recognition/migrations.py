"""Models of earlier formats, brought up to date so that they keep their scores."""

from typing import Any

from .._media.encoders import FIRST_VECTOR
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
    if stored_format < 3:
        _drop_stand_ins(model)


def migrate_gallery(gallery: State, stored_format: int) -> None:
    migrate_model(gallery["model"], stored_format)
    if stored_format < 3 and gallery["roster"]:
        for entry in gallery["roster"]["entries"]:
            entry["is_still"] = entry.get("kind") == "single pictures"


def _drop_stand_ins(model: State) -> None:
    """Thresholds once needed a template of each training person, and their scores by name."""
    calibration, training = model["calibration"], model["training"]
    was_held_out = calibration.pop("scores", None) is not None
    calibration.pop("rivals", None)
    training.pop("exemplars", None)
    pairs = training["n_people"] * (training["n_people"] - 1) // 2
    # Impostors were paired within six folds of people.
    calibration["pairs"] = min(
        len(calibration["impostors"]), max(3, pairs // 6) if was_held_out else pairs
    )
