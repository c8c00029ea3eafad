"""Model and gallery files: a stored state that says its kind and its format."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._media.files import is_image, is_video
from .._runtime.shapes import NUMBER, misfit
from .._runtime.store import (
    DAMAGED,
    load_outline,
    load_state,
    remove_abandoned,
    require_writable,
    save_state,
)
from ..hookspecs import HermlError, State
from .migrations import migrate_gallery, migrate_model

FORMATS = {"model": 3, "gallery": 3}

_PART = {"name": str, "options": dict}
_MODEL = {
    "id": str,
    "method": str,
    "seed": int,
    "parts": dict.fromkeys(("modeler", "learner?", "matcher"), _PART),
    "reading": {"detector": _PART, "encoder": _PART, "dimension": int, "features": (str, None)},
    "metric": (dict, None),
    "calibration": {
        **dict.fromkeys(("accuracy", "equal_error"), (NUMBER, None)),
        "impostors": np.ndarray,
    },
    "training": {"people": list, "digests": [str], "n_people": int, "n_clips": int},
}
_ENTRY = {"person": str, "key": str, "digest": str}
_ROSTER = {"entries": [_ENTRY], "described": dict}
_GALLERY = {"model": _MODEL, "roster": (_ROSTER, None), "strangers?": (_ROSTER, None)}
_SHAPES = {"model": _MODEL, "gallery": _GALLERY}
_LISTED = {"method": str, "reading": {"encoder": _PART}}
_LISTING = ({"entries": [_ENTRY]}, None)
_OUTLINES = {"gallery": {"model": _LISTED, "roster": _LISTING, "strangers?": _LISTING}}


class _LackingError(HermlError, KeyError):
    __str__ = Exception.__str__  # a KeyError would quote it


class _Stored(dict[str, Any]):
    """Names its file for any key that it lacks, even one that only a plugin knows of."""

    def __init__(self, path: Path, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise _LackingError(f"{self._path} is damaged: it lacks {key!r}.")


def read_file(path: Path, kind: str) -> State:
    remove_abandoned(path.resolve().parent)
    if not path.is_file():
        raise HermlError(f"There is no {kind} file {path}.")
    state = None
    try:
        outline = load_outline(path)
        found, version = outline["kind"], outline["format"]
        if found == kind and version <= FORMATS[kind]:
            state = load_state(path, mapping=partial(_Stored, path))
    except PermissionError:
        raise HermlError(f"Cannot read {path}: it is private to the user who made it.") from None
    except DAMAGED:
        hint = f" The {kind} comes first, and then the clips." * (is_video(path) or is_image(path))
        raise HermlError(f"{path} is damaged, or is not a {kind} file.{hint}") from None
    if state is not None:
        if fault := misfit(state, _SHAPES[kind]):
            raise HermlError(f"{path} is damaged: {fault}.")
        (migrate_gallery if kind == "gallery" else migrate_model)(state, version)
        return state
    if found != kind:
        raise HermlError(f"{path} is a {found}, and a {kind} is needed here.")
    raise HermlError(
        f"{path} has format {version}, and this release reads up to {FORMATS[kind]}. "
        "Upgrade herml-plugin."
    )


def read_outline(path: Path, kind: str) -> State:
    """The file without its arrays, which may be large. Any doubt is left to `read_file`."""
    remove_abandoned(path.resolve().parent)
    with suppress(*DAMAGED):
        outline = load_outline(path)
        is_readable = outline["kind"] == kind and outline["format"] <= FORMATS[kind]
        if is_readable and not misfit(outline, _OUTLINES[kind]):
            return outline
    return read_file(path, kind)


def write_file(path: Path, kind: str, state: State) -> None:
    check_target(path, kind)
    remove_abandoned(path.resolve().parent)
    save_state(path.resolve(), {**state, "kind": kind, "format": FORMATS[kind]})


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
