"""PaSC's two video experiments. Their layout is known only from other people's loaders."""

import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..hookspecs import (
    Dataset,
    EvaluationProtocol,
    Fold,
    HermlError,
    Mask,
    Plan,
    SplitRequest,
    Supervision,
    Verification,
    warn,
)
from ..toolkit import (
    ImageWindows,
    Source,
    VideoWindows,
    Window,
    find_below,
    images_in,
    is_video,
    read_records,
    some_of,
    thinned,
)
from .audit import Audit, has_content, refuse_options

_MATCH, _NON_MATCH, _IGNORED = 0xFF, 0x7F, 0x00
_LARGEST_FILE = 200_000_000

VIDEO_NAME = r"\d+d\d+"
_FRAME = re.compile(r"(?:.*[/\\])?([^/\\]+)-(\d{1,9})\.\w+")
# Without eyes the box must serve, and a crop by the eyes is about this many boxes high.
_BOXES_HIGH = 1.25
_NO_FACE = ImageWindows((), ())

_VIDEOS = 1401
_EXPERIMENTS = ("control", "handheld")
_FILES = {
    "control": "pasc_video_control.xml",
    "handheld": "pasc_video_handheld.xml",
    "training": "nd1Fall2010VideoPaSCTrainingSet.xml",
    "detections": "pasc_video_pittpatt_detections.csv",
    "training_detections": "pasc_training_video_pittpatt_detection.csv",
}

Sigset = Sequence[tuple[str, str]]


def read_sigset(path: Path) -> list[tuple[str, str]]:
    """Each presentation's person and file stem, in document order, which is matrix order."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise HermlError(f"{path} is above the limit of {_LARGEST_FILE // 10**6} MB.")
        root = ElementTree.fromstring(text)
    except (OSError, EOFError, zlib.error, ElementTree.ParseError) as error:
        raise HermlError(f"{path} is not a readable sigset: {error}.") from None
    # Training sigsets name the wrong folders, so only the base name counts.
    entries = [
        (
            signature.get("name", "").strip(),
            PureWindowsPath(shown.get("file-name", "").strip()).stem,
        )
        for signature in root.iterfind(".//{*}biometric-signature")
        for shown in signature.iterfind("{*}presentation")
    ]
    if not entries or not all(person and stem for person, stem in entries):
        raise HermlError(
            f"{path} must list biometric-signature elements with a name, each holding a "
            "presentation with a file-name."
        )
    return entries


def read_mask(path: Path, size: int) -> tuple[Mask, Mask]:
    """Which pairs of a sigset of this size show one person, and which count."""
    fits = path.is_file() and path.stat().st_size <= size**2 + 100_000
    content = path.read_bytes() if fits else b""
    header = re.match(rb"[SDM]2\r?\n.*\n.*\nMB (\d+) (\d+) ....\n", content)
    mask = np.frombuffer(content[header.end() if header else 0 :], dtype=np.uint8)
    if not header or {int(header[1]), int(header[2])} != {size} or mask.size != size**2:
        raise HermlError(f"{path} is not a BEE mask of {size} x {size}.")
    if not np.isin(mask, (_MATCH, _NON_MATCH, _IGNORED)).all():
        raise HermlError(f"{path} holds other bytes than 0xFF, 0x7F and 0x00.")
    mask = mask.reshape(size, size)
    return mask == _MATCH, mask != _IGNORED


class Faces:
    def __init__(self, detections: Path | None, max_frames: int, audit: Audit) -> None:
        self._max_frames, self._audit = max_frames, audit
        self._windows: dict[str, dict[int, Window]] | None = None
        if detections:
            with audit.noting_errors():
                self._windows = _read_detections(detections, audit)

    def from_features(self, keys: Sequence[str]) -> dict[str, Source]:
        """A video has no face if its array is empty, or if it has neither file nor detection."""
        sources: dict[str, Source] = {}
        for key in keys:
            if file := self._audit.features_of(key):
                try:
                    is_empty = np.lib.format.open_memmap(file, mode="r").size == 0
                    sources[key] = _NO_FACE if is_empty else file
                except (OSError, ValueError, EOFError) as error:
                    self._audit.fault(f"{file} is not a readable .npy of numbers: {error}")
            elif self._windows is not None and key not in self._windows:
                sources[key] = _NO_FACE
        return sources

    def from_videos(self, keys: Sequence[str], roots: Sequence[Path]) -> dict[str, Source]:
        """Each video that is there, as a file or as a folder of its frames."""
        found = {
            path.stem.lower(): path
            for root in roots
            for path in find_below(root, rf"{VIDEO_NAME}(\.\w+)?")[::-1]
            if (is_video(path) and has_content(path)) or (path.is_dir() and images_in(path))
        }
        return {key: self._source(key, found[key.lower()]) for key in keys if key.lower() in found}

    def _source(self, key: str, path: Path) -> Source:
        if self._windows is None:
            return thinned(images_in(path), self._max_frames) if path.is_dir() else path
        windows = dict(sorted(self._windows.get(key, {}).items()))
        if not path.is_dir():
            kept = thinned(list(windows.items()), self._max_frames)
            return VideoWindows([path], dict(kept)) if kept else _NO_FACE
        files = {int(m[2]): file for file in images_in(path) if (m := _FRAME.fullmatch(file.name))}
        numbers = thinned([number for number in windows if number in files], self._max_frames)
        return ImageWindows([files[n] for n in numbers], [windows[n] for n in numbers])


def _read_detections(path: Path, audit: Audit) -> dict[str, dict[int, Window]]:
    """Each video's windows by frame; of several faces in a frame, the largest."""
    videos: dict[str, dict[int, Window]] = {}
    for line, fields in read_records(path):
        frame, window = _FRAME.fullmatch(fields[0]), _window(fields)
        if not frame or not window:
            audit.fault(
                f"{path}, line {line}: expected <video>/<video>-<frame>.jpg, a box, the yaw and "
                f"the eyes, not {','.join(fields)[:100]!r}."
            )
            continue
        windows, number = videos.setdefault(frame[1], {}), int(frame[2])
        windows[number] = max(window, windows.get(number, window), key=lambda w: abs(w.height))
    return videos


def _window(fields: list[str]) -> Window | None:
    try:
        x, y, _, height = map(float, fields[1:5])
        eyes = [float(field) for field in fields[6:10] if field]
    except ValueError:
        return None
    if len(fields) > 10 or not math.isfinite(x + y + height):
        return None
    if len(eyes) == 4 and math.isfinite(sum(eyes)) and eyes[0] != eyes[2]:
        return Window.about_eyes(complex(*eyes[:2]), complex(*eyes[2:]))
    return Window(complex(x, y), _BOXES_HIGH * height)


class Pasc(EvaluationProtocol):
    def __init__(self, max_frames: int, partial: bool, **paths: Any) -> None:
        self._max_frames, self._partial = max_frames, partial
        self._given = {name: Path(path) for name, path in paths.items() if path}

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        if splits.file or (splits.folds or 1) > 1:
            raise HermlError("PaSC has one fixed experiment: drop --splits and --folds.")
        if splits.features:
            videos = {name: name in self._given for name in ("videos", "training_videos")}
            refuse_options("--features", max_frames=self._max_frames, **videos)
        audit = Audit("pasc", data, splits, self._partial)
        paths = self._paths(data, audit)
        sigsets = _sigsets(paths, audit)
        sources = self._sources(data, paths, sigsets, audit, splits)
        people = {key: person for sigset in sigsets.values() for person, key in sigset}
        positions = {key: position for position, key in enumerate(sources)}
        tests = {}
        for name in [name for name in _EXPERIMENTS if name in sigsets]:
            audit.lacks(f"{name} video(s)", (k for _, k in sigsets[name] if k not in sources))
            audit.expect(f"{name} videos", len(sigsets[name]), _VIDEOS)
            with audit.noting_errors():
                test = _test(sigsets[name], paths[name], paths.get(f"{name}_mask"), positions)
                if test.same.any() and not test.same.all():
                    tests[name] = test
                else:
                    audit.incomplete(f"The {name} videos give no pairs of both kinds.")
        training = [key for _, key in sigsets.get("training", ())]
        train = [key for key in training if key in sources]
        # Other users have found a few training videos missing from their copies too.
        if len(train) < 0.95 * len(training):
            audit.lacks("training video(s)", (key for key in training if key not in sources))
        elif absent := [key for key in training if key not in sources]:
            warn(f"{len(absent)} training video(s) are missing, and left out: {some_of(absent)}.")
        audit.close()
        if not tests:
            raise HermlError("Neither experiment has same-person and different-person pairs.")

        fold = Fold(
            name="1",
            train=np.array([positions[key] for key in train], dtype=np.intp),
            supervision=Supervision.from_labels(people[key] for key in train),
            tests=tests,
        )
        dataset = Dataset(
            keys=list(sources), people=[people[key] for key in sources], sources=[*sources.values()]
        )
        plan = Plan(
            dataset=dataset,
            folds=[fold],
            encoder_defaults={"pixels": {"size": "64x80", "equalize": False}},
            # Videos without listed detections are the detector's to thin.
            detector={"max_frames": self._max_frames} if self._max_frames else {},
        )
        return audit.marked(plan, official=True)

    def _paths(self, data: Path, audit: Audit) -> dict[str, Path]:
        for name, path in self._given.items():
            if not path.exists():
                audit.fault(f"There is no file or folder {path}, given as {name}.")
        pattern = f"({'|'.join(map(re.escape, _FILES.values()))})(\\.gz)?"
        found = find_below(data, pattern, skip=VIDEO_NAME)[::-1]
        by_name = {path.name.lower().removesuffix(".gz"): path for path in found}
        paths = {key: by_name[n.lower()] for key, n in _FILES.items() if n.lower() in by_name}
        return paths | {name: path for name, path in self._given.items() if path.exists()}

    def _sources(
        self,
        data: Path,
        paths: Mapping[str, Path],
        sigsets: Mapping[str, Sigset],
        audit: Audit,
        splits: SplitRequest,
    ) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        for prefix, names in (("", _EXPERIMENTS), ("training_", ["training"])):
            keys = [key for name in names for _, key in sigsets.get(name, ())]
            faces = Faces(paths.get(f"{prefix}detections"), self._max_frames, audit)
            if splits.features:
                sources |= faces.from_features(keys)
            elif keys:
                if f"{prefix}detections" not in paths:
                    warn(f"{_FILES[prefix + 'detections']} is missing, so --detector finds faces.")
                folder = paths.get(f"{prefix}videos")
                sources |= faces.from_videos(keys, [folder] if folder else [data, *paths.values()])
        return sources


def _sigsets(paths: Mapping[str, Path], audit: Audit) -> dict[str, Sigset]:
    sigsets: dict[str, Sigset] = {}
    for name in (*_EXPERIMENTS, "training"):
        if name not in paths:
            audit.incomplete(f"The sigset {_FILES[name]} is missing; give it as {name}=FILE.")
            continue
        with audit.noting_errors():
            sigsets[name] = read_sigset(paths[name])
    counts = Counter(key for sigset in sigsets.values() for _, key in sigset)
    if repeated := [key for key, count in counts.items() if count > 1]:
        audit.fault(f"The sigsets list {len(repeated)} video(s) twice: {some_of(repeated)}.")
    return sigsets


def _test(
    sigset: Sigset, path: Path, mask_file: Path | None, positions: Mapping[str, int]
) -> Verification:
    """Every ordered pair of the sigset's videos, less the diagonal and what a mask ignores."""
    present = np.array([key in positions for _, key in sigset])
    people = np.unique([person for person, _ in sigset], return_inverse=True)[1]
    same, counted = people[:, None] == people, ~np.eye(len(sigset), dtype=bool)
    if mask_file:
        same, unmasked = read_mask(mask_file, len(sigset))
        counted &= unmasked
    same, counted = same[present][:, present], counted[present][:, present]
    sets = np.array([positions[key] for _, key in sigset if key in positions], dtype=np.intp)
    return Verification(
        pairs=sets[np.argwhere(counted)],
        same=same[counted],
        with_accuracy=False,
        # A matrix that lacks rows must not pass for the sigset's own.
        matrix=(path.name if present.all() else f"part-of-{path.name}", sets),
    )
