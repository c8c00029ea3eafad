"""The user's `.npz`: one row a frame, with its person and its set."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from .._contracts.plans import Spellings
from .._media.files import natural_key
from .._runtime.messages import some_of
from ..hookspecs import Array, Dataset, HermlError

_CONTENT = "It needs `images` or `features`, with `subject` and `set_id` for each row."


def read_npz(path: Path) -> Dataset:
    frames, subjects, set_ids = _arrays(path)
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
    return Dataset(
        keys=keys,
        people=[subjects[rows_of[key][0]] for key in keys],
        sources=[frames[rows_of[key]] for key in keys],
    )


def _arrays(path: Path) -> tuple[Array, list[str], list[str]]:
    wanted = ("images", "features", "subject", "set_id")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = archive.files
            arrays = {n.lower(): np.asarray(archive[n]) for n in names if n.lower() in wanted}
    except (MemoryError, OverflowError) as error:
        raise HermlError(f"{path} is damaged, or too large for the memory: {error}.") from None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        advice = " Save text with dtype str, not object." if "pickle" in str(error) else ""
        raise HermlError(f"{path} is not a readable .npz: {error}.{advice}") from None
    if len(arrays) != 3 or not {"subject", "set_id"} <= set(arrays):
        raise HermlError(f"{path} holds {', '.join(names) or 'nothing'}. {_CONTENT}")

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
    """Labels as text. Whole numbers read alike whether they were stored as integers or not."""
    items = values.ravel().tolist()
    if values.dtype.kind == "S":
        return [item.decode(errors="backslashreplace") for item in items]
    if values.dtype.kind != "f":
        return [str(item) for item in items]
    if not np.isfinite(values).all():
        raise HermlError(f"{where}: entry {np.argmin(np.isfinite(values))} is NaN or infinite.")
    return [str(int(item) if item.is_integer() else item) for item in items]
