"""The user's features as one matrix, with a CSV that says whose each row is."""

from pathlib import Path

import numpy as np

from .._formats.csv_files import read_table, without_decimals
from .._formats.matrices import MATRIX_SUFFIXES, read_matrix
from .._formats.spreadsheets import refuse_rounded, warn_of_equal_numbers
from ..hookspecs import Array, Dataset, HermlError
from .npz import dataset_of_rows

_IDS, _NUMBERS = ("subject", "set_id"), ("quality", "time")


def namesake(path: Path) -> Path | None:
    """The matrix that lies beside a CSV under its name, or the CSV beside a matrix."""
    wanted = MATRIX_SUFFIXES if path.suffix.lower() == ".csv" else (".csv",)
    found = [p for p in path.parent.iterdir() if p.stem == path.stem and p.suffix.lower() in wanted]
    if len(found) > 1:
        raise HermlError(f"{path} could go with {found[0].name} or with {found[1].name}. Move one.")
    return found[0] if found else None


def read_matrix_with_ids(path: Path, features: Path | None) -> Dataset:
    """`path` is either file. Only a CSV may be given its `features`."""
    if not (other := features or namesake(path)):
        raise HermlError(
            f"{path} is half of the data: it takes a matrix (.npy, .h5 or .hdf5) and a .csv of the "
            "same name, with the columns subject and set_id for each row."
        )
    ids, matrix = (path, other) if path.suffix.lower() == ".csv" else (other, path)
    rows = read_table(ids, _IDS)
    columns = {
        name: [without_decimals(row.values[name]) for row in rows] for name in rows[0].values
    }
    for name in _IDS:
        for row, value in zip(rows, columns[name], strict=True):
            refuse_rounded(row, value)
    warn_of_equal_numbers(columns["subject"], ids)
    arrays: dict[str, Array] = {name: np.array(values) for name, values in columns.items()}
    for name in arrays.keys() & _NUMBERS:
        arrays[name] = np.empty(len(rows))
        for place, row in enumerate(rows):
            try:
                arrays[name][place] = float(row.values[name].replace(",", "."))
            except ValueError:
                raise row.error(f"{name} is {row.values[name]!r}, and must be a number.") from None
    main = {"features": read_matrix(matrix, len(rows), ids), **{n: arrays.pop(n) for n in _IDS}}
    return dataset_of_rows(ids, main, arrays)
