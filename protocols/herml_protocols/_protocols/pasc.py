"""PaSC's two video experiments. Their layout is known only from other people's loaders."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..hookspecs import (
    Dataset,
    Fold,
    HermlError,
    Plan,
    SplitRequest,
    Supervision,
    Verification,
    warn,
)
from ..toolkit import Source, find_below, some_of
from .audit import Audit
from .idle_options import refuse_options
from .pasc_faces import VIDEO_NAME, Faces
from .pasc_lists import read_mask, read_sigset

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


class Pasc:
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
