"""Model and gallery files: a stored state that says its kind and its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._store import DAMAGED, load_outline, load_state, save_state
from ..hookspecs import HermlError, State

FORMATS = {"model": 1, "gallery": 1}


def read_file(path: Path, kind: str) -> State:
    if not path.is_file():
        raise HermlError(f"There is no {kind} file {path}.")
    try:
        outline = load_outline(path)
        found, version = outline["kind"], outline["format"]
        if found == kind and version <= FORMATS[kind]:
            return load_state(path)
    except PermissionError:
        raise HermlError(f"Cannot read {path}: it is private to the user who made it.") from None
    except DAMAGED:
        raise HermlError(f"{path} is damaged, or is not a {kind} file.") from None
    if found != kind:
        raise HermlError(f"{path} is a {found}, and a {kind} is needed here.")
    raise HermlError(
        f"{path} has format {version}, and this release reads up to {FORMATS[kind]}. "
        "Upgrade herml-plugin."
    )


def write_file(path: Path, kind: str, state: State) -> None:
    check_target(path, kind)
    save_state(path.resolve(), {**state, "kind": kind, "format": FORMATS[kind]})


def check_target(path: Path, kind: str) -> None:
    """Refuse to replace anything but a file of this kind."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            return
        raise HermlError(f"Cannot write {path}: {nearest} is no writable folder.")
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
