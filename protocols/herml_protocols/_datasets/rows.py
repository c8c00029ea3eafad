"""The user's data with one row a frame: an `.npz`, or a matrix beside a CSV of ids."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.plans import Spellings
from .._contracts.sets import FRAME_COLUMNS
from .._formats.matrices import MATRIX_SUFFIXES, read_matrix
from .._formats.tables import as_id, folded, read_table, warn_of_equal_numbers, without_decimals
from .._media.files import natural_key
from .._runtime.messages import inform, some_of
from ..hookspecs import Array, Dataset, HermlError, ImageSet

_CONTENT = "It needs `images` or `features`, with `subject` and `set_id` for each row."
_DAMAGED = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_IDS, _NUMBERS = ("subject", "set_id"), ("quality", "time")


def read_npz(path: Path) -> Dataset:
    return dataset_of_rows(path, *_arrays(path))


def dataset_of_rows(
    path: Path, arrays: dict[str, Array], others: Mapping[str, Array | None]
) -> Dataset:
    """From the frames, `subject` and `set_id`, and any other arrays with a value for each row."""
    frames, subjects, set_ids = _checked(path, arrays)
    rows_of: dict[str, list[int]] = {}
    for row, key in enumerate(set_ids):
        rows_of.setdefault(key, []).append(row)
    keys = sorted(rows_of, key=natural_key)
    for key in keys:
        if len(owners := dict.fromkeys(subjects[row] for row in rows_of[key])) > 1:
            raise HermlError(
                f"In {path}, set {key!r} has rows of several people: {some_of(owners)}. "
                "A set_id must be unique across people."
            )
    sets = [rows_of[key] for key in keys]
    per_frame, per_set = _columns(path, others, frames, sets)
    whole = ImageSet(frames, **per_frame)
    return Dataset(
        keys=keys,
        people=[subjects[rows[0]] for rows in sets],
        sources=[whole.take(rows) if per_frame else frames[rows] for rows in map(as_index, sets)],
        columns=per_set,
    )


def as_index(rows: Sequence[int] | Array) -> Any:
    """Ascending rows. Consecutive ones become a slice, which copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def _columns(
    path: Path, others: Mapping[str, Array | None], frames: Array, sets: list[list[int]]
) -> tuple[dict[str, Array], dict[str, list[str]]]:
    """The other arrays that describe each frame, and those that describe each set."""
    per_frame, per_set, unused = dict[str, Array](), {}, []
    for name, array in others.items():
        if array is None or array.size != len(frames):
            unused.append(f"`{name}` (not one number or text for each row)")
        elif (column := name.lower()) in FRAME_COLUMNS:
            try:
                per_frame |= ImageSet(frames, **{column: array.ravel()}).columns
            except HermlError:
                unused.append(f"`{name}` (not all finite numbers)")
        else:
            texts = _as_texts(array)
            spellings = ({texts[row] for row in rows} for rows in sets)
            if all(len({*map(folded, each)}) == 1 for each in spellings):
                per_set[name] = [texts[rows[0]] for rows in sets]
            else:
                unused.append(f"`{name}` (varies within a set)")
    if unused:
        inform(f"{len(unused)} array(s) of {path} are not used: {some_of(unused, 20)}.")
    return per_frame, per_set


def _arrays(path: Path) -> tuple[dict[str, Array], dict[str, Array | None]]:
    """Those that make the sets, and the others."""
    wanted = ("images", "features", "subject", "set_id")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = archive.files
            arrays = {n.lower(): np.asarray(archive[n]) for n in names if n.lower() in wanted}
            others = {n: _if_readable(archive, n) for n in names if n.lower() not in wanted}
    except (MemoryError, OverflowError) as error:
        raise HermlError(f"{path} is damaged, or too large for the memory: {error}.") from None
    except _DAMAGED as error:
        advice = " Save text with dtype str, not object." if "pickle" in str(error) else ""
        raise HermlError(f"{path} is not a readable .npz: {error}.{advice}") from None
    if len(arrays) != 3 or not {"subject", "set_id"} <= set(arrays):
        raise HermlError(f"{path} holds {', '.join(names) or 'nothing'}. {_CONTENT}")
    return arrays, others


def _if_readable(archive: Any, name: str) -> Array | None:
    try:
        return np.asarray(archive[name])
    except (*_DAMAGED, MemoryError, OverflowError):
        return None


def _checked(path: Path, arrays: dict[str, Array]) -> tuple[Array, list[str], list[str]]:
    """The frames, and each row's person and set."""
    kind = "images" if "images" in arrays else "features"
    frames = arrays[kind]
    if frames.ndim not in ((3, 4) if kind == "images" else (2,)) or len(frames) == 0:
        expected = "(rows, height, width[, 3])" if kind == "images" else "(rows, dimension)"
        raise HermlError(f"In {path}, `{kind}` has shape {frames.shape}, and must be {expected}.")
    for name in ("subject", "set_id"):
        if arrays[name].size != len(frames):
            raise HermlError(
                f"In {path}, `{name}` has {arrays[name].size} entries for {len(frames)} rows."
            )
    subjects, set_ids = (as_names(arrays[n], f"{path}, `{n}`") for n in ("subject", "set_id"))
    for name, values in (("subject", subjects), ("set_id", set_ids)):
        if blank := [row for row, value in enumerate(values) if not value.strip()]:
            raise HermlError(f"In {path}, `{name}` is blank in row {blank[0]}.")
    return frames, list(map(Spellings().first, subjects)), list(map(Spellings().first, set_ids))


def as_names(values: Array, where: str) -> list[str]:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise HermlError(f"{where}: entry {np.argmin(np.isfinite(values))} is NaN or infinite.")
    return _as_texts(values)


def _as_texts(values: Array) -> list[str]:
    """Whole numbers read alike whether they were stored as integers or not."""
    items = values.ravel().tolist()
    if values.dtype.kind == "S":
        return [item.decode(errors="backslashreplace") for item in items]
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in items]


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
    columns = {name: [as_id(row, row.values[name]) for row in rows] for name in _IDS}
    for name in (name for name in rows[0].values if name not in _IDS):
        columns[name] = [without_decimals(row.values[name]) for row in rows]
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
