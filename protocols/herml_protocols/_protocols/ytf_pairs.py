"""YTF's pairs, from `splits.txt`, its corrected form, or `meta_and_splits.mat`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..hookspecs import HermlError, warn
from ..toolkit import entries, read_matlab, read_records
from .audit import Audit

_KEY = re.compile(r"[^/.][^/]*/\d+")
_LABELS = {"1": True, "0": False, "true": True, "false": False, "yes": True, "no": False}


class Pair(NamedTuple):
    fold: int
    first: str
    second: str
    same: bool
    where: str


def listed_pairs(given: Path | None, root: Path, corrected: bool, audit: Audit) -> list[Pair]:
    path = given or _find(root, corrected)
    if path.suffix.lower() != ".mat":
        pairs = _from_text(path, corrected, audit)
    elif corrected:
        raise HermlError(f"{path} has only the original labels. Give splits_corrected.txt.")
    else:
        pairs = _from_matlab(path)
    for fold in sorted({pair.fold for pair in pairs}):
        if len({pair.same for pair in pairs if pair.fold == fold}) == 1:
            audit.fault(f"In {path}, fold {fold} has only one kind of pair. It needs both.")
    return pairs


def _find(root: Path, corrected: bool) -> Path:
    names = ["splits.txt", "meta_and_splits.mat"][: 0 if corrected else None]
    names.append("splits_corrected.txt")
    folders = [folder for folder in (root / "meta_data", root) if folder.is_dir()]
    files = {path.name.lower(): path for folder in folders for path in entries(folder)}
    for name in names:
        if name in files:
            return files[name]
    raise HermlError(f"{names[0]} is not in {root} or its meta_data. Give it as --splits.")


def _from_text(path: Path, corrected: bool, audit: Audit) -> list[Pair]:
    records, pairs = list(read_records(path)), []
    width = len(records[0][1])
    if corrected and width == 5:
        raise HermlError(f"{path} has no sixth field, so it has no corrected labels.")
    if not corrected and width == 6:
        warn(f"{path} has corrected labels, and its original ones are used. See labels=corrected.")
    for line, fields in records:
        keys = [field.replace("\\", "/") for field in fields[2:4]]
        if (
            len(fields) != width
            or width not in (5, 6)
            or not re.fullmatch(r"\d{1,9}", fields[0])
            or not all(map(_KEY.fullmatch, keys))
            or (label := fields[5 if corrected else 4].lower()) not in _LABELS
        ):
            audit.fault(
                f"{path}, line {line}: expected a fold, a number, two videos as Person/0 and the "
                f"label 1 or 0, not {', '.join(fields)[:100]!r}."
            )
        else:
            pairs.append(Pair(int(fields[0]), keys[0], keys[1], _LABELS[label], f"line {line}"))
    return pairs


def _from_matlab(path: Path) -> list[Pair]:
    variables = read_matlab(path)
    names, table = variables.get("video_names"), variables.get("Splits")
    keys = [str(name).replace("\\", "/") for name in names] if isinstance(names, list) else []
    if not (
        isinstance(table, np.ndarray)
        and table.ndim == 3
        and table.shape[1] == 3
        and np.isin(table[:, :2], range(1, len(keys) + 1)).all()
        and all(map(_KEY.fullmatch, keys))
    ):
        raise HermlError(f"{path} needs video_names, and Splits of pairs x 3 x folds into them.")
    return [
        Pair(fold, keys[first - 1], keys[second - 1], bool(same), f"fold {fold}")
        for fold, rows in enumerate(table.astype(np.intp).transpose(2, 0, 1), 1)
        for first, second, same in rows
    ]
