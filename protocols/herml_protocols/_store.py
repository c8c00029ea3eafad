"""Files that are never seen half-written, and states stored without pickle."""

import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .hookspecs import Array, HermlError, State

_ARRAY = "$array"
DAMAGED = (ValueError, KeyError, EOFError, zipfile.BadZipFile, NotImplementedError, OSError)


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    mode = 0o600 if private else 0o666
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise HermlError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def save_state(path: Path, state: State) -> None:
    """An `.npz` of the arrays, and of JSON that refers to them. Only its owner may read it."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise HermlError(f"A state holds arrays and JSON values, not {type(value).__name__}.")
        arrays[name := f"array{len(arrays)}"] = value
        return {_ARRAY: name}

    outline = json.dumps(state, default=set_aside).encode()
    with replacing(path, private=True) as file:
        np.savez(file, outline=np.frombuffer(outline, dtype=np.uint8), **arrays)


def load_state(path: Path) -> State:
    """Raises one of `DAMAGED` unless the file is whole: the archive's checksums are verified."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:

        def put_back(entry: dict[str, Any]) -> dict[str, Any] | Array:
            return archive[entry[_ARRAY]] if list(entry) == [_ARRAY] else entry

        state: State = json.loads(archive["outline"].tobytes(), object_hook=put_back)
        return state
