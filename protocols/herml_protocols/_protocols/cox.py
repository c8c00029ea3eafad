"""COX Face: video to video, still to video, and video to still."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..hookspecs import (
    Dataset,
    EvaluationProtocol,
    Fold,
    HermlError,
    Identification,
    Plan,
    SplitRequest,
    Supervision,
)
from ..toolkit import Source, entries, find_below, first_folds, images_in, read_records, some_of
from .audit import Audit, frames_in

_PEOPLE, _TRIALS, _TRAINING_PEOPLE = 1000, 10, 300
_CAMERAS, _STILL = "123", "S"
_GALLERY_AND_PROBES = {
    "v2v": ("12", "13", "23", "21", "31", "32"),
    "s2v": ("S1", "S2", "S3"),
    "v2s": ("1S", "2S", "3S"),
}
_FRAME_FOLDERS = r"cam\d|still"

Trial = tuple[list[str], list[str]]
"""The ids of the training people, and of the test people."""


@dataclass(frozen=True)
class Cox(EvaluationProtocol):
    partial: bool
    task: str = "v2v"

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        audit, cameras, trials = Audit("cox", data, splits, self.partial), {}, []
        with audit.noting_errors():
            cameras = _cameras(splits.features or data)
        with audit.noting_errors():
            trials = _trials(splits.file, data, cameras, audit)
        ids = sorted({person for trial in trials for side in trial for person in side})
        found: dict[str, Source | None] = {
            (key := f"cam{camera}/{person}"): audit.features_of(key)
            if splits.features
            else frames_in(folder / person)
            for camera, folder in cameras.items()
            for person in ids
        }
        audit.lacks("video(s)", (key for key, source in found.items() if source is None))
        if self.task != "v2v" and cameras:
            stills = _stills(cameras["1"].parent, ids, audit, splits)
            audit.lacks("still(s)", (key for key, source in stills.items() if source is None))
            found |= stills
        audit.close()

        sources = {key: source for key, source in found.items() if source is not None}
        people = [key.partition("/")[2] for key in sources]
        dataset = Dataset(keys=list(sources), people=people, sources=list(sources.values()))
        names = first_folds([str(k + 1) for k in range(len(trials))], splits.folds)
        plan = Plan(
            dataset=dataset,
            folds=[
                _fold(name, trial, dataset, self.task)
                for name, trial in zip(names, trials, strict=False)
            ],
            encoder_defaults={"pixels": {"size": "32x40", "equalize": True}},
            about="COX-ij takes camera i as the gallery, and camera j as the probes."
            + " S stands for the stills." * (self.task != "v2v"),
        )
        return audit.marked(plan, len(names) == _TRIALS)


def _cameras(root: Path) -> dict[str, Path]:
    """Each camera's folder; of several copies, the one at the paper's size."""
    found = find_below(root, "cam[123]", skip="still")
    homes = list(dict.fromkeys(folder.parent for folder in found))
    homes = [home for home in homes if "face_32_40" in home.parts] or homes
    if not homes:
        raise HermlError(f"{root} has no folders cam1, cam2 and cam3.")
    if len(homes) > 1:
        raise HermlError(f"There are several copies; give one as DATA: {some_of(homes)}.")
    named = {folder.name[-1]: folder for folder in found if folder.parent == homes[0]}
    return {camera: named.get(camera, homes[0] / f"cam{camera}") for camera in _CAMERAS}


def _stills(
    home: Path, ids: list[str], audit: Audit, splits: SplitRequest
) -> dict[str, Source | None]:
    """They lie beside the cameras' folders, or beside the folder that holds those."""
    if splits.features:
        return {(key := f"still/{person}"): audit.features_of(key) for person in ids}
    near = [*entries(home), *entries(home.absolute().parent)]
    folder = next((each for each in near if each.name.lower() == "still" and each.is_dir()), None)
    photos: dict[str, list[Path]] = {}
    for photo in images_in(folder) if folder else ():
        photos.setdefault(photo.stem.partition("_")[0], []).append(photo)
    return {f"still/{person}": photos.get(person) for person in ids}


def _find_lists(given: Path | None, data: Path) -> dict[str, Path]:
    """The lists by kind: `train`, `test`, `id`. They are alike for all scenarios; V2V's lead."""
    roots = [data, *(parent / "test_file" for parent in data.absolute().parents[:3])]
    if given:
        roots = [given.parent if given.is_file() else given]
    pattern = r".*(train_sub_list|test_sub_list|_id_list)\.(csv|txt)"
    for root in roots:
        files = find_below(root, pattern, skip=_FRAME_FOLDERS)
        files.sort(key=lambda file: "v2v" in str(file.relative_to(root)).lower())
        ends = {"train": "train_sub_list", "test": "test_sub_list", "id": "_id_list"}
        lists = {kind: f for f in files for kind in ends if f.stem.lower().endswith(ends[kind])}
        if {"train", "test"} <= lists.keys():
            return lists
    raise HermlError(
        f"train_sub_list.csv and test_sub_list.csv are not below {roots[0]}. "
        "Give their folder as --splits."
    )


def _ids(lists: dict[str, Path], cameras: dict[str, Path]) -> list[str]:
    if "id" not in lists:  # the list is in ascending order, so a full copy's folders can serve
        folders = [folder for folder in cameras.values() if folder.is_dir()]
        ids = sorted({p.stem for folder in folders for p in entries(folder) if p.stem.isdecimal()})
        if len(ids) != _PEOPLE:
            raise HermlError(f"sub_id_list.csv is missing, and only {len(ids)} people are there.")
        return ids
    records = list(read_records(lists["id"]))
    for position, (line, fields) in enumerate(records, 1):
        if not fields[-1].isdecimal() or fields[:-1] not in ([], [str(position)]):
            raise HermlError(
                f"{lists['id']}, line {line}: expected the number {position} and an id of digits, "
                f"not {', '.join(fields)[:80]!r}. A spreadsheet may have rounded or sorted them."
            )
    ids = [fields[-1] for _, fields in records]
    if len(set(ids)) < len(ids):
        raise HermlError(f"{lists['id']} repeats an id. A spreadsheet may have rounded them.")
    return ids


def _trials(given: Path | None, data: Path, cameras: dict[str, Path], audit: Audit) -> list[Trial]:
    lists = _find_lists(given, data)
    ids = _ids(lists, cameras)
    by_position = {str(position): person for position, person in enumerate(ids, 1)}

    def read(path: Path) -> list[list[str]]:
        rows = []
        for line, fields in read_records(path):
            where = f"{path}, line {line}"
            if wrong := [repr(field) for field in fields if field not in by_position]:
                audit.fault(f"{where}: {some_of(wrong)} is no position from 1 to {len(ids)}.")
            elif len(set(fields)) < len(fields):
                audit.fault(f"{where}: a person is listed twice.")
            rows.append(sorted(by_position[field] for field in fields if field in by_position))
        return rows

    training, testing = read(lists["train"]), read(lists["test"])
    if len(training) != len(testing):
        audit.fault(f"{lists['train']} has {len(training)} trials, and the other {len(testing)}.")
    trials = list(zip(training, testing, strict=False))
    for number, (train, test) in enumerate(trials, 1):
        if both := sorted(set(train) & set(test)):
            audit.fault(f"Trial {number} both trains and tests on {some_of(both)}.")
    sizes = dict.fromkeys(f"{len(train)}/{len(test)}" for train, test in trials)
    audit.expect("trials", len(trials), _TRIALS)
    audit.expect("people", some_of(sizes), f"{_TRAINING_PEOPLE}/{_PEOPLE - _TRAINING_PEOPLE}")
    return trials


def _fold(name: str, trial: Trial, dataset: Dataset, task: str) -> Fold:
    people = np.array(dataset.people)
    cameras = np.array([key[3] if key.startswith("cam") else _STILL for key in dataset.keys])
    train, tested = np.flatnonzero(np.isin(people, trial[0])), np.isin(people, trial[1])
    tests = {}
    for pair in _GALLERY_AND_PROBES[task]:
        gallery, probes = (np.flatnonzero(tested & (cameras == camera)) for camera in pair)
        probes = probes[np.isin(people[probes], people[gallery])]
        if len(probes):  # a partial copy may lack a camera
            tests[f"COX-{pair}"] = Identification(gallery=gallery, probes=probes)
    if not tests:
        what = "videos from two cameras" if task == "v2v" else "both a still and a video"
        raise HermlError(f"In trial {name}, no test person has {what}.")
    return Fold(
        name=name, train=train, supervision=Supervision.from_labels(people[train]), tests=tests
    )
