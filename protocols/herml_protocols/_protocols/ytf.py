"""YouTube Faces, restricted: training sees only the listed pairs' labels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..hookspecs import (
    Array,
    Dataset,
    EvaluationProtocol,
    HermlError,
    Plan,
    SplitRequest,
    Verification,
    warn,
)
from ..toolkit import (
    ImageWindows,
    Loader,
    Source,
    Window,
    entries,
    images_in,
    plan_of_pairs,
    read_matlab,
    read_records,
    some_of,
    thinned,
)
from .audit import Audit, has_content, refuse_options

_KEY = re.compile(r"[^/.][^/]*/\d+")
_LABELS = {"1": True, "0": False, "true": True, "false": False, "yes": True, "no": False}

_FOLDS, _PAIRS = 10, 5000
_ENLARGEMENT = 2.2  # an aligned image is the face box, this many times as large
_FOLDERS = {
    "aligned": "aligned_images_DB",
    "frames": "frame_images_DB",
    **dict.fromkeys(("lbp", "fplbp", "cslbp"), "descriptors_DB"),
}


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


@dataclass(frozen=True)
class Descriptors(Loader):
    """A MATLAB variable with one column a frame."""

    files: Sequence[Path]
    variable: str
    most: int

    @property
    def settings(self) -> str:
        return f"{self.variable} {self.most}"

    def outline(self) -> tuple[int, int]:
        from scipy.io import whosmat

        with suppress(Exception):  # a fault is named when the set is read
            dimension, count = {name: shape for name, shape, _ in whosmat(self.files[0])}[
                self.variable
            ]
            return min(count, self.most or count), dimension
        return 0, 0

    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> list[Array]:
        from scipy.io import loadmat

        try:
            columns = loadmat(self.files[0], variable_names=[self.variable])[self.variable]
            frames = columns.T.astype(np.float64)
        except Exception as error:  # a damaged file raises errors of many kinds
            unreadable.append(self.files[0])
            notes.append(f"{self.variable} cannot be read from it: {error!r}")
            return []
        single = frames.astype(np.float32)  # histogram counts lose nothing by it
        return thinned(single if np.array_equal(single, frames) else frames, self.most)


@dataclass(frozen=True)
class YouTubeFaces(EvaluationProtocol):
    source: str
    labels: str
    window: float
    max_frames: int
    partial: bool

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        if splits.features:
            refuse_options(
                "--features",
                source=self.source != "auto",
                window=self.window != 1,
                max_frames=self.max_frames,
            )
        audit, pairs = Audit("ytf", data, splits, self.partial), []
        root = data / "YouTubeFaces" if (data / "YouTubeFaces").is_dir() else data
        if data.absolute().name in _FOLDERS.values():
            root = data.absolute().parent
        with audit.noting_errors():
            pairs = listed_pairs(splits.file, root, self.labels == "corrected", audit)
        keys = sorted({key for pair in pairs for key in (pair.first, pair.second)})
        kind, sources = "features", dict[str, Source]()
        with audit.noting_errors():
            if splits.features:
                sources = {key: file for key in keys if (file := audit.features_of(key))}
            else:
                kind, folder = self._folder(data, root)
                sources = self._sources(kind, folder, keys, audit)
            where = {k: pair.where for pair in pairs[::-1] for k in (pair.first, pair.second)}
            audit.lacks("video(s)", (f"{k} ({where[k]})" for k in keys if k not in sources))
        audit.expect("pairs", len(pairs), _PAIRS)
        audit.close()

        people = [key.partition("/")[0] for key in sources]
        dataset = Dataset(keys=list(sources), people=people, sources=list(sources.values()))
        plan = replace(
            plan_of_pairs(dataset, _tests(pairs, dataset), "YTF", splits.folds),
            encoder_defaults={"pixels": {"size": "24x40", "equalize": False}},
            pooled=True,
            about=f"Source: {kind}. Labels: {self.labels}.",
        )
        return audit.marked(plan, len(plan.folds) == _FOLDS and self.labels == "original")

    def _folder(self, data: Path, root: Path) -> tuple[str, Path]:
        kinds = list(_FOLDERS) if self.source == "auto" else [self.source]
        kinds.sort(key=lambda kind: _FOLDERS[kind] != data.absolute().name)
        for kind in kinds:
            if (root / _FOLDERS[kind]).is_dir():
                return kind, root / _FOLDERS[kind]
        names = dict.fromkeys(_FOLDERS[kind] for kind in kinds)
        raise HermlError(f"{root} has no folder {' or '.join(names)}.")

    def _sources(self, kind: str, folder: Path, keys: list[str], audit: Audit) -> dict[str, Source]:
        if kind == "frames":
            return self._boxed_frames(folder, keys, audit)
        if kind == "aligned":
            share = self.window / _ENLARGEMENT
            images = {key: images_in(folder / key) for key in keys if (folder / key).is_dir()}
            return {
                key: ImageWindows(thinned(files, self.max_frames), share)
                for key, files in images.items()
                if files
            }
        refuse_options("descriptors", window=self.window != 1)
        # One kind of descriptor serves a whole run: those of aligned images, if there are any.
        prefix = "aligned_video_" if any(folder.glob("*/aligned_video_*")) else "video_"
        mats = {key: folder / f"{key.replace('/', '/' + prefix)}.mat" for key in keys}
        return {
            key: Descriptors([file], f"VID_DESCS_{kind.upper()}", self.max_frames)
            for key, file in mats.items()
            if has_content(file)
        }

    def _boxed_frames(self, folder: Path, keys: list[str], audit: Audit) -> dict[str, Source]:
        lists = {path.name.lower(): path for path in entries(folder)}
        boxes: dict[str, Window] = {}
        for person in dict.fromkeys(key.partition("/")[0] for key in keys):
            if path := lists.get(f"{person}.labeled_faces.txt".lower()):
                with audit.noting_errors():
                    boxes |= self._boxes(path)
        sources: dict[str, Source] = {}
        unboxed = []
        for key in keys:
            files = images_in(folder / key) if (folder / key).is_dir() else []
            windows = {file: boxes.get(f"{key}/{file.name}".lower()) for file in files}
            unboxed += [f"{key}/{file.name}" for file in files if not windows[file]]
            if kept := thinned([(f, box) for f, box in windows.items() if box], self.max_frames):
                sources[key] = ImageWindows([file for file, _ in kept], [box for _, box in kept])
        if unboxed:
            warn(f"{len(unboxed):,} frame(s) have no box, and are left out: {some_of(unboxed)}.")
        return sources

    def _boxes(self, path: Path) -> dict[str, Window]:
        boxes = {}
        for line, fields in read_records(path):
            try:
                x, y, _, height = map(int, fields[2:6])
            except ValueError:
                raise HermlError(
                    f"{path}, line {line}: fields 3 to 6 must be a box's centre and size."
                ) from None
            boxes[fields[0].replace("\\", "/").lower()] = Window(x + 1j * y, self.window * height)
        return boxes


def _tests(pairs: list[Pair], dataset: Dataset) -> dict[str, Verification]:
    positions = {key: position for position, key in enumerate(dataset.keys)}
    tests = {}
    for fold in sorted({pair.fold for pair in pairs}):
        listed = [pair for pair in pairs if pair.fold == fold]
        whole = [pair for pair in listed if pair.first in positions and pair.second in positions]
        if len({pair.same for pair in whole}) == 2:
            tests[str(fold)] = Verification(
                pairs=np.array([(positions[p.first], positions[p.second]) for p in whole]),
                same=np.array([pair.same for pair in whole]),
            )
        else:
            warn(f"Fold {fold} is left out: this copy has not both kinds of its pairs.")
    if not tests:
        raise HermlError("No fold has both same-person and different-person pairs in this copy.")
    return tests
