"""The user's own data, in any of its forms."""

import re
from pathlib import Path

from .._formats.matrices import MATRIX_SUFFIXES
from .._plugins.recipes import parse_spec
from ..hookspecs import Dataset, HermlError
from .matlab import MatlabCells
from .rows import read_matrix_with_ids, read_npz
from .tree import read_tree


def without_options(path: Path) -> tuple[Path, str]:
    """`FILE.mat:key=value` as the file and the rest. Any other path has no rest."""
    if not path.exists() and (spec := re.fullmatch(r"(.*?\.mat)(:.*)", str(path), re.I)):
        return Path(spec[1]), spec[2]
    return path, ""


def read_own_data(
    path: Path, cells: MatlabCells | None = None, features: Path | None = None
) -> Dataset:
    """List the sets of a `<person>/<set>` folder tree, an `.npz`, a matrix or a MATLAB file.

    `cells` says how to read a MATLAB file. Its path may also do so, as `FILE.mat:per_person=5`.
    A matrix goes with a CSV of ids: `path` is either, if they have one name, or else the CSV, with
    the matrix as `features`.
    """
    path, options = without_options(path)
    cells = cells or MatlabCells()
    cells = cells.updated(parse_spec(options)[1]) if options else cells
    if not path.exists():
        raise HermlError(f"There is no file or folder {path}.")
    if features and path.suffix.lower() != ".csv":
        raise HermlError(f"With one matrix as --features, DATA is its CSV of ids, and not {path}.")
    if path.is_file() and path.suffix.lower() == ".mat":
        return cells.read(path)
    if names := ", ".join(cells.given()):
        raise HermlError(
            f"The option(s) {names} cannot apply to {path}: they are for MATLAB files."
        )
    if path.is_dir():
        return read_tree(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in (".csv", *MATRIX_SUFFIXES):
        return read_matrix_with_ids(path, features)
    raise HermlError(
        f"{path} is not a <person>/<set> folder tree, an .npz or a .mat file, nor a matrix or "
        "its CSV."
    )
