"""The user's own data, in any of its forms."""

import re
from pathlib import Path

from .._plugins.specs import parse_spec
from ..hookspecs import Dataset, HermlError
from .matlab import MatlabCells
from .npz import read_npz
from .tree import read_tree


def read_own_data(path: Path, cells: MatlabCells | None = None) -> Dataset:
    """List the sets of a `<person>/<set>` folder tree, an `.npz` or a MATLAB file.

    `cells` says how to read a MATLAB file. Its path may also do so, as `FILE.mat:per_person=5`.
    """
    cells = cells or MatlabCells()
    if not path.exists() and (spec := re.fullmatch(r"(.*?\.mat)(:.*)", str(path), re.I)):
        path, cells = Path(spec[1]), cells.updated(parse_spec(spec[2])[1])
    if not path.exists():
        raise HermlError(f"There is no file or folder {path}.")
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
    raise HermlError(f"{path} is not a <person>/<set> folder tree, an .npz or a .mat file.")
