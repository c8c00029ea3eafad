"""Files that are never seen half-written, and states stored without pickle."""

import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .hookspecs import Array, Context, HermlError, Spool, State

_CHUNK = 2**24  # bytes
_ARRAY = "$array"
# What reading an archive can raise. A flipped flag makes zipfile ask for a password: RuntimeError.
DAMAGED = (ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)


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


def _outline(state: State) -> tuple[bytes, dict[str, Any]]:
    """JSON that refers to the state's arrays, and those arrays by name."""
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

    return json.dumps(state, default=set_aside).encode(), arrays


def digest_state(state: State) -> str:
    outline, arrays = _outline(state)
    digest = hashlib.sha256(outline)
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def save_state(path: Path, state: State) -> None:
    """An `.npz` of the arrays and their outline. Only its owner may read it."""
    outline, arrays = _outline(state)
    with replacing(path, private=True) as file:
        np.savez(file, outline=np.frombuffer(outline, dtype=np.uint8), **arrays)


def _spooled(stream: IO[bytes], ctx: Context) -> Array:
    np.lib.format.read_magic(stream)
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    spool = Spool(ctx)
    while chunk := stream.read(_CHUNK):
        spool.append(np.frombuffer(chunk, np.uint8))
    return spool.ragged().values.view(dtype).reshape(shape, order="F" if by_columns else "C")


def load_outline(path: Path) -> State:
    """The state without its arrays."""
    with zipfile.ZipFile(path) as archive:
        text = np.lib.format.read_array(io.BytesIO(archive.read("outline.npy"))).tobytes()
    return dict(json.loads(text))


def load_state(path: Path, ctx: Context | None = None) -> State:
    """Raises one of `DAMAGED` unless the file is whole: the archive's checksums are verified.

    With a `ctx`, large arrays are spooled.
    """
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if archive.zip is None or archive.zip.testzip():
            raise zipfile.BadZipFile

        def put_back(entry: dict[str, Any]) -> dict[str, Any] | Array:
            if list(entry) != [_ARRAY]:
                return entry
            assert archive.zip
            member = archive.zip.getinfo(f"{entry[_ARRAY]}.npy")
            if ctx is None or member.file_size < _CHUNK:
                return archive[entry[_ARRAY]]
            with archive.zip.open(member) as stream:
                return _spooled(stream, ctx)

        state: State = json.loads(archive["outline"].tobytes(), object_hook=put_back)
        return state
