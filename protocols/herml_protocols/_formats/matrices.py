"""Matrices in other tools' files: MATLAB's, NumPy's and HDF5 to read, and BEE's to write."""

import math
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._runtime.messages import some_of
from .._runtime.store import mapped, replacing
from ..hookspecs import Array, Floats, HermlError, Verification

Value: TypeAlias = "Array | str | Cell | None"
"""A numeric array, text, a cell array, or None for any other class."""

MATRIX_SUFFIXES = (".npy", ".h5", ".hdf5")
_MOST_VALUES_A_BYTE = 1032  # the best that deflate can do
_DAMAGED = (OSError, ValueError, TypeError, LookupError, RuntimeError, zlib.error)
_LITTLE_ENDIAN = (0x12345678).to_bytes(4, "little")


class Cell(list[Value]):
    """A cell array with this many rows, in MATLAB's linear order: down the columns."""

    def __init__(self, items: list[Value], rows: int) -> None:
        super().__init__(items)
        self.rows = rows


def read_matlab(path: Path) -> dict[str, Value]:
    """Read the variables of a `.mat` file of any version, by name.

    Numbers come as arrays in MATLAB's own orientation, text as `str`, a cell array as a list that
    runs down its columns, and anything else as None. No axis is squeezed out, as pymatreader does:
    a set of one frame must keep its orientation, and a cell array its rows.
    """
    import h5py
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    try:
        if h5py.is_hdf5(path):  # version 7.3
            with h5py.File(path) as file:
                return {name: _from_hdf5(file[name]) for name in file if not name.startswith("#")}
        for name, shape, kind in whosmat(path):
            if kind in ("cell", "struct"):  # these are filled in before any of them is read
                _check_declared_shape(name, shape, path)
        variables = loadmat(path)
        return {name: _from_scipy(v) for name, v in variables.items() if not name.startswith("__")}
    except (MemoryError, OverflowError):
        raise HermlError(f"{path} is damaged, or too large for the memory.") from None
    except (*_DAMAGED, MatReadError) as error:
        raise HermlError(f"{path} is not a readable MATLAB file: {error}") from None


def _check_declared_shape(name: str, shape: tuple[int, ...], path: Path) -> None:
    if math.prod(map(int, shape)) > _MOST_VALUES_A_BYTE * path.stat().st_size:
        raise ValueError(f"{name} claims the shape {shape}, which the file is too small to hold.")


def _text(rows: list[str]) -> Value:
    """A char matrix of several rows is a padded list of names."""
    return Cell([row.rstrip() for row in rows], len(rows)) if len(rows) > 1 else "".join(rows)


def _from_scipy(value: Any) -> Value:
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype == object:
        return Cell([_from_scipy(cell) for cell in value.ravel(order="F")], len(value))
    if value.dtype.kind == "U":
        return _text(value.ravel().tolist())
    return value if value.dtype.kind in "biuf" else None


def _from_hdf5(node: Any) -> Value:
    if not hasattr(node, "dtype"):  # a struct
        return None
    if node.attrs.get("MATLAB_empty"):  # its data is then its shape
        return np.empty((0, 0))
    _check_declared_shape(node.name, node.shape[::-1], Path(node.file.filename))
    kind, data = node.attrs.get("MATLAB_class"), np.asarray(node)
    if kind == b"cell":
        return Cell([_from_hdf5(node.file[ref]) for ref in data.ravel()], data.shape[-1])
    if kind == b"char":
        return _text([row.astype("<u2").tobytes().decode("utf-16-le") for row in data.T])
    return data.T if data.dtype.kind in "biuf" else None


def read_matrix(path: Path, n_rows: int, listed_in: Path) -> Array:
    """Read an `.npy` or HDF5 file that has a row of features for each of `n_rows` lines of a list.

    An `.npy` is mapped, not loaded. Of several matrices in HDF5, the one named `features` is taken.
    """
    if path.suffix.lower() not in MATRIX_SUFFIXES:
        raise HermlError(f"A matrix of features is an .npy, .h5 or .hdf5 file, unlike {path}.")
    try:
        is_npy = path.suffix.lower() == ".npy"
        matrix = np.asarray(mapped(path) if is_npy else _read_hdf5(path))
    except HermlError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise HermlError(f"{path} is not a readable matrix of numbers: {error}") from None
    if matrix.ndim != 2 or len(matrix) != n_rows or matrix.dtype.kind not in "iuf":
        hint = " Transpose it." * (matrix.ndim == 2 and len(matrix) != n_rows == matrix.shape[1])
        raise HermlError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}, and must have a row of numbers "
            f"for each of the {n_rows:,} rows of {listed_in}.{hint}"
        )
    return matrix


def _read_hdf5(path: Path) -> Array:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        found = [
            n for n in names if getattr(file[n], "ndim", 0) == 2 and file[n].dtype.kind in "iuf"
        ]
        wide = [name for name in found if file[name].shape[1] > 1]
        chosen = [name for name in found if name.lower().rpartition("/")[2] == "features"] or wide
        if len(chosen) != 1:
            held = some_of(found) or "none"
            raise HermlError(f"{path} must hold one matrix, or one named features. It has {held}.")
        return np.asarray(file[chosen[0]])


def write_scores(path: Path, test: Verification, scores: Floats) -> None:
    """What the mask ignores has the most negative float32, which OpenBR reads as no score."""
    _write(path, "S2", "MF", test, scores.astype("<f4"), float(np.finfo(np.float32).min))


def write_mask(path: Path, test: Verification) -> None:
    """A byte is 0xFF for one person, 0x7F for two, and 0 for a pair that is ignored."""
    _write(path, "M2", "MB", test, np.where(test.same, 0xFF, 0x7F).astype("u1"), 0)


def _write(
    path: Path, kind: str, cell: str, test: Verification, values: Array, rest: float
) -> None:
    assert test.matrix
    name, sets = test.matrix
    place = np.zeros(sets.max() + 1, dtype=np.intp)
    place[sets] = np.arange(len(sets))
    matrix = np.full((len(sets), len(sets)), rest, dtype=values.dtype)
    matrix[tuple(place[test.pairs].T)] = values
    name = "_".join(name.split())  # PyVision cuts a name at its first blank
    header = f"{kind}\n{name}\n{name}\n{cell} {len(sets)} {len(sets)} "
    with replacing(path) as file:
        file.write(header.encode(errors="replace") + _LITTLE_ENDIAN + b"\n" + matrix.tobytes())
