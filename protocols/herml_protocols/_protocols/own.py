"""The user's own data, in any of its forms."""

import re
from pathlib import Path

import numpy as np

from .._plugins.specs import parse_spec
from ..hookspecs import Dataset, HermlError, Indices
from .idle_options import refuse_options
from .matlab import MatlabCells
from .npz import read_npz
from .tree import read_tree


def read_own_data(path: Path, cells: MatlabCells) -> Dataset:
    """A MATLAB file may carry its options, as `FILE.mat:key=value,...`."""
    if not path.exists() and (spec := re.fullmatch(r"(.*?\.mat)(:.*)", str(path), re.I)):
        path, cells = Path(spec[1]), cells.updated(parse_spec(spec[2])[1])
    if not path.exists():
        raise HermlError(f"There is no file or folder {path}.")
    if path.is_file() and path.suffix.lower() == ".mat":
        return cells.read(path)
    refuse_options(f"{path}: they are for MATLAB files", **cells.given())
    if path.is_dir():
        return read_tree(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    raise HermlError(f"{path} is not a <person>/<set> folder tree, an .npz or a .mat file.")


def sets_by_person(dataset: Dataset) -> list[Indices]:
    """The positions of each person's sets."""
    groups: dict[str, list[int]] = {}
    for position, person in enumerate(dataset.people):
        groups.setdefault(person, []).append(position)
    return [np.array(group) for group in groups.values()]
