"""What model and gallery files hold, how they are read and written, and their earlier formats."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, structs

from .._media.encoders import FIRST_VECTOR
from .._media.files import is_image, is_video
from .._media.reader import PartConfig, ReadConfig
from .._runtime.store import (
    DAMAGED,
    load_outline,
    load_state,
    remove_abandoned,
    require_writable,
    save_state,
)
from ..hookspecs import HermlError, State
from .references import Entry, named_apart

Stored = TypeVar("Stored", bound=Struct)

FORMAT = 3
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


class Reading(ReadConfig, frozen=True, kw_only=True):
    """A model's `ReadConfig`, with what it met in its first clips."""

    from_images: bool
    dimension: int
    weights: str | None
    """The digest of a pretrained encoder's files."""
    searched: bool = False
    """Whether its detector cut faces out."""
    scale: dict[str, Any] | None = None
    encoder_state: Any = None

    @property
    def takes_pixels(self) -> bool:
        return self.from_images and self.encoder.name == "pixels"

    @property
    def has_network(self) -> bool:
        """Whether a pretrained encoder turns its faces into vectors."""
        return self.from_images and not self.takes_pixels and not self.encoder_state


class ImpostorScores(Struct, frozen=True):
    scores: np.ndarray[Any, Any]
    pairs: int
    """The pairs of people behind them."""


class GenuineScores(Struct, frozen=True):
    low: float
    highest: float


class HeldOutScores(Struct, frozen=True, kw_only=True):
    """A model's calibration: how it scored training people whom a fit had not seen."""

    impostors: np.ndarray[Any, Any]
    pairs: int
    against_stills: ImpostorScores | None = None
    genuine: GenuineScores | None = None
    """Only where nobody could be held out."""
    equal_error: float | None
    accuracy: float | None
    among: int | None = None


class Training(Struct, frozen=True, kw_only=True):
    people: list[str]
    """Of each training set, as are the `digests`. A model that learns nothing keeps neither."""
    digests: list[str]
    n_people: int
    n_clips: int


class StoredModel(Struct, frozen=True, kw_only=True):
    """One that needed no fit has neither `training` nor `calibration`."""

    id: str = ""
    method: str
    parts: dict[str, PartConfig]
    """The pipeline's, by role."""
    reading: Reading
    seed: int
    metric: Any = None
    tuned: dict[str, Any] = {}
    calibration: HeldOutScores | None = None
    training: Training | None = None

    def __post_init__(self) -> None:
        # Decoding by type would copy the metric's state, which must stay a `_Checked`.
        if not isinstance(self.metric, Mapping | None):
            raise TypeError("The metric has the wrong type")
        if not {"modeler", "matcher"} <= self.parts.keys() <= {"modeler", "learner", "matcher"}:
            raise ValueError("The parts are not those of a method")


class StoredReferences(Struct):
    entries: list[Entry]
    described: Any
    """The state of their `SetModels`."""

    def __post_init__(self) -> None:
        if not isinstance(self.described, Mapping):
            raise TypeError("The sets have the wrong type")
        self.entries = named_apart(self.entries)


class StoredGallery(Struct, frozen=True):
    model: StoredModel
    enrolled: StoredReferences | None
    strangers: StoredReferences | None = None


class _LackingError(HermlError, KeyError):
    __str__ = Exception.__str__  # a KeyError would quote it


class _Checked(dict[str, Any]):
    """Names its file for any key that it lacks, even one that only a plugin knows of."""

    def __init__(self, path: Path, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise _LackingError(f"{self._path} is damaged: it lacks {key!r}.")


def read_model(path: Path) -> StoredModel:
    return _decoded(path, _read_state(path, "model"), StoredModel)


def read_gallery(path: Path) -> StoredGallery:
    return _decoded(path, _read_state(path, "gallery"), StoredGallery)


def read_gallery_outline(path: Path) -> StoredGallery:
    """Without its arrays, which may be large. Any doubt is left to `read_gallery`."""
    remove_abandoned(path.resolve().parent)
    with suppress(*DAMAGED):
        outline = load_outline(path)
        if outline["kind"] == "gallery" and outline["format"] <= FORMAT:
            model = {**outline["model"], "calibration": None}
            return _decoded(path, {**outline, "model": model}, StoredGallery)
    return read_gallery(path)


def _read_state(path: Path, kind: str) -> State:
    remove_abandoned(path.resolve().parent)
    if not path.is_file():
        raise HermlError(f"There is no {kind} file {path}.")
    try:
        outline = load_outline(path)
        found, version = outline["kind"], outline["format"]
        if found == kind and version <= FORMAT:
            return load_state(path, mapping=partial(_Checked, path))
    except PermissionError:
        raise HermlError(f"Cannot read {path}: it is private to the user who made it.") from None
    except DAMAGED:
        hint = f" The {kind} comes first, and then the clips." * (is_video(path) or is_image(path))
        raise HermlError(f"{path} is damaged, or is not a {kind} file.{hint}") from None
    if found != kind:
        raise HermlError(f"{path} is a {found}, and a {kind} is needed here.")
    raise HermlError(
        f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade herml-plugin."
    )


def _decoded(path: Path, state: State, kind: type[Stored]) -> Stored:
    try:
        (_migrate_gallery if kind is StoredGallery else _migrate_model)(state, state["format"])
        return msgspec.convert(state, kind)
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise HermlError(f"{path} is damaged: {error}.") from None


def write_file(path: Path, stored: StoredModel | StoredGallery) -> None:
    kind = "gallery" if isinstance(stored, StoredGallery) else "model"
    check_target(path, kind)
    remove_abandoned(path.resolve().parent)
    save_state(path.resolve(), {**as_state(stored), "kind": kind, "format": FORMAT})


def as_state(value: Any) -> Any:
    """As JSON values and arrays. `msgspec.to_builtins` cannot leave arrays as they are."""
    if isinstance(value, Struct):
        value = structs.asdict(value)
    if isinstance(value, Mapping):
        return {name: as_state(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(as_state, value))
    return value.item() if isinstance(value, np.generic) else value


def check_target(path: Path, kind: str) -> None:
    """Refuse to replace anything but a file of this kind."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        require_writable(path.absolute().parent, path)
        return
    with suppress(*DAMAGED):
        if load_outline(path)["kind"] == kind:
            return
    raise HermlError(f"{path} exists and is not a {kind}. Choose another name, or delete it.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process or thread is changing the file."""
    from filelock import FileLock

    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        yield


def _migrate_model(model: Any, stored_format: int) -> None:
    """Rewrite the state of an earlier format as today's, so that it keeps its scores."""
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
    if model["training"] and not model["training"]["n_clips"]:
        model["training"] = model["calibration"] = None
    if stored_format < 3 and (calibration := model["calibration"]):
        pairs = math.comb(model["training"]["n_people"], 2)
        if calibration.get("scores") is not None:  # held out, and paired within six folds of people
            pairs = max(3, pairs // 6)
        calibration["pairs"] = min(len(calibration["impostors"]), pairs)


def _migrate_gallery(gallery: Any, stored_format: int) -> None:
    _migrate_model(gallery["model"], stored_format)
    if "roster" in gallery:
        gallery["enrolled"] = gallery.pop("roster")
    if stored_format < 3 and gallery["enrolled"]:
        for entry in gallery["enrolled"]["entries"]:
            entry["is_still"] = entry.get("kind") == "single pictures"
