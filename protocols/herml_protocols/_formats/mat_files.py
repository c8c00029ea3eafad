"""The variables of a MATLAB file of any version, in MATLAB's own orientation."""

import math
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..hookspecs import Array, HermlError

Value: TypeAlias = "Array | str | Cell | None"
"""A numeric array, text, a cell array, or None for any other class."""
_MOST_VALUES_A_BYTE = 1032  # the best that deflate can do
_DAMAGED = (OSError, ValueError, TypeError, LookupError, RuntimeError, zlib.error)


class Cell(list[Value]):
    """A cell array with this many rows, in MATLAB's linear order: down the columns."""

    def __init__(self, items: list[Value], rows: int) -> None:
        super().__init__(items)
        self.rows = rows


def read_matlab(path: Path) -> dict[str, Value]:
    """Read the variables of a `.mat` file of any version, by name.

    Numbers come as arrays in MATLAB's own orientation, text as `str`, a cell array as a list that
    runs down its columns, and anything else as None.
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
