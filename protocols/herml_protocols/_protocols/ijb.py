"""IJB-B and IJB-C in InsightFace's layout, which is known only from other people's loaders."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from ..hookspecs import (
    Array,
    Dataset,
    EvaluationProtocol,
    Floats,
    Fold,
    HermlError,
    Identification,
    ImageSet,
    Indices,
    Mask,
    Plan,
    SplitRequest,
    Supervision,
    Verification,
    warn,
)
from ..toolkit import (
    ImageFaces,
    Source,
    find_below,
    first_folds,
    read_columns,
    read_matrix,
    read_table,
    some_of,
    thinned,
)
from .audit import Audit, refuse_options

_POINTS = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_CROPS_CHECKED = 1000
_LEAST_SPAN = 3  # pixels; points that were scaled to 0..1 or -1..1 span less
_TOLERATED_SHARE = 0.01  # the detector that made a sound list has missed now and then

_TEMPLATES, _FACES, _PAIRS = "face_tid_mid", "name_5pts_score", "template_pair_label"
_PROBES, _CROPS = "1N_probe_mixed", "loose_crop"
_LARGEST_TABLE = 10**7
_ABOUT_GALLERIES = "In 1:N, each gallery is a fold, and the other's people are strangers."
_ABOUT_PAIRS = " 1:1 has no gallery: all its pairs are tested once, with the first fold."

Subjects = Mapping[int, str]
"""Each template's person."""


@dataclass(frozen=True, eq=False)
class Images:
    """A row for each image. The matrix of features has the same rows."""

    names: Array
    templates: Indices
    media: Indices
    landmarks: Floats | None
    scores: Floats | None

    @classmethod
    def read(cls, templates: Path, faces: Path | None) -> "Images":
        rows = read_columns(templates, {"image": str, "template": int, "media": int})
        listed = rows["image"], rows["template"], rows["media"]
        if faces is None:
            return cls(*listed, None, None)
        found = read_columns(faces, {"image": str, **dict.fromkeys(_POINTS, float), "score": float})
        if len(found) != len(rows):
            raise HermlError(f"{faces} has {len(found):,} rows, and {templates} {len(rows):,}.")
        for row in np.flatnonzero(found["image"] != rows["image"])[:1]:
            raise HermlError(
                f"Row {row + 1:,} is {found['image'][row]!r} in {faces}, and "
                f"{rows['image'][row]!r} in {templates}. They must be in one order. Has one been "
                "sorted?"
            )
        points = np.column_stack([found[name] for name in _POINTS])
        return cls(*listed, points.reshape(-1, 5, 2), found["score"].copy())


def check_points(images: Images, rows: Indices, crops: Path, listed_in: Path) -> None:
    """Refuse a list whose points cannot be those of faces in these crops, judged on a sample."""
    assert images.landmarks is not None
    sample, wrong = thinned(rows.tolist(), _CROPS_CHECKED), []
    for row in sample:
        try:
            with Image.open(crops / images.names[row]) as crop:
                size = crop.size
        except (OSError, ValueError, Image.DecompressionBombError):  # it is named on reading
            continue
        points = images.landmarks[row]
        are_inside = ((points >= 0) & (points <= size)).all(axis=1)
        if are_inside.mean() < 0.5 or np.ptp(points, axis=0).max() < _LEAST_SPAN:
            wrong.append(images.names[row])
    if len(wrong) > _TOLERATED_SHARE * len(sample):
        raise HermlError(
            f"In {listed_in}, the five points of {len(wrong):,} of the {len(sample):,} crops "
            f"checked lie outside the crop, or all in one place: {some_of(wrong)}. They must be "
            f"x y pairs, in pixels of the files in {crops}."
        )


def read_pairs(path: Path) -> tuple[Indices, Mask]:
    """Pairs of template ids, and whether each shows one person."""
    table = read_columns(path, dict.fromkeys(("template", "other template", "1 or 0"), int))
    rows = table.view(int).reshape(-1, 3)
    if rows[:, 2].min() < 0 or rows[:, 2].max() > 1:
        row = np.flatnonzero(~np.isin(rows[:, 2], (0, 1)))[0]
        raise HermlError(f"{path}: pair {row + 1:,} ends in {rows[row, 2]}, and not in 1 or 0.")
    return rows[:, :2], rows[:, 2] == 1


def read_subjects(path: Path) -> dict[int, str]:
    """Of a gallery or of the probes: each template's person."""
    subjects: dict[int, str] = {}
    for row in read_table(path, ("template_id", "subject_id")):
        ids = [row.values[name].removesuffix(".0") for name in ("template_id", "subject_id")]
        if not all(each.isdecimal() and len(each) < 19 for each in ids):
            raise row.error(f"the two ids must be whole numbers, not {ids[0]!r} and {ids[1]!r}.")
        template, subject = map(int, ids)
        if subjects.setdefault(template, str(subject)) != str(subject):
            raise row.error(f"template {template} showed {subjects[template]}, and now {subject}.")
    return subjects


@dataclass(frozen=True)
class _Ijb(EvaluationProtocol):
    joined: bool
    partial: bool

    name: ClassVar[str]
    title: ClassVar[str]
    galleries: ClassVar[tuple[str, str]]
    n_images: ClassVar[int]
    n_pairs: ClassVar[int]

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        if splits.file:
            raise HermlError(f"{self.title} has fixed lists: drop --splits.")
        audit = Audit(self.name, data, splits, self.partial, takes_matrix=True)
        lists = self._find_lists(data, splits, audit)
        sources: dict[int, Source] = {}
        pairs, same = np.empty((0, 2), dtype=np.intp), np.empty(0, dtype=bool)
        with audit.noting_errors():
            sources = self._sources(data, lists, splits, audit)
        if _PAIRS in lists:
            with audit.noting_errors():
                pairs, same = read_pairs(lists[_PAIRS])
                audit.expect("pairs", len(pairs), self.n_pairs)
        searched = self._search_lists(lists, audit)
        ids = np.array(sorted(sources), dtype=np.intp)
        if sources:
            pairs, same, absent = _as_positions(pairs, same, ids)
            absent |= {template for each in searched.values() for template in each} - sources.keys()
            audit.lacks("listed template(s)", sorted(absent))
        audit.close()

        subjects = {
            template: person for each in searched.values() for template, person in each.items()
        }
        dataset = Dataset(
            keys=list(map(str, ids)),
            people=_people(ids, pairs[same], subjects),
            sources=[sources[template] for template in ids.tolist()],
        )
        tests: dict[str, dict[str, Identification | Verification]] = {
            name: {f"{self.title} 1:N": test}
            for name, test in self._searches(searched, dataset).items()
        }
        if same.any() and not same.all():
            first = next(iter(tests), "1")
            verification = Verification(pairs=pairs, same=same, with_accuracy=False)
            tests[first] = {f"{self.title} 1:1": verification, **tests.get(first, {})}
        if not tests:
            raise HermlError(f"The {self.title} lists leave nothing to test.")
        nobody = np.empty(0, dtype=np.intp)
        folds = [
            Fold(
                name=name, train=nobody, supervision=Supervision.from_labels([]), tests=tests[name]
            )
            for name in first_folds(list(tests), splits.folds, self.title)
        ]
        about = _ABOUT_GALLERIES + _ABOUT_PAIRS * bool(len(same)) if len(tests) > 1 else ""
        plan = Plan(dataset=dataset, folds=folds, about=about, scores_as_arrays=True)
        return audit.marked(plan, official=True)

    def _find_lists(self, data: Path, splits: SplitRequest, audit: Audit) -> dict[str, Path]:
        """By their names, in lower case and without the dataset's."""
        found = find_below(data, rf"{self.name}_\w+\.(txt|csv)", skip=_CROPS)
        lists = {path.stem.lower().removeprefix(f"{self.name}_"): path for path in reversed(found)}
        if _TEMPLATES not in lists:
            raise HermlError(f"There is no {self.name}_{_TEMPLATES}.txt below {data}.")
        if _PAIRS not in lists:
            audit.incomplete(f"{self.name}_{_PAIRS}.txt is missing.")
        if _FACES not in lists and splits.features:
            audit.incomplete(f"{self.name}_{_FACES}.txt is missing, so frames have no quality.")
        elif _FACES not in lists:
            raise HermlError(
                f"There is no {self.name}_{_FACES}.txt below {data}, to align faces by."
            )
        return lists

    def _sources(
        self, data: Path, lists: Mapping[str, Path], splits: SplitRequest, audit: Audit
    ) -> dict[int, Source]:
        images = Images.read(lists[_TEMPLATES], lists.get(_FACES))
        audit.expect("images", len(images.names), self.n_images)
        columns: dict[str, Array] = {"media": images.media}
        if images.scores is not None:
            columns["quality"] = images.scores
        if splits.matrix:
            matrix = read_matrix(splits.matrix, len(images.names), lists[_TEMPLATES])
            whole = ImageSet(matrix, **columns)
            return {
                # Consecutive rows are taken as a slice, which copies nothing.
                template: whole.take(np.s_[r[0] : r[-1] + 1] if r[-1] - r[0] < len(r) else r)
                for template, r in _rows_by_template(images, np.arange(len(matrix))).items()
            }
        if splits.features:
            raise HermlError(
                f"{self.name} takes --features as one matrix, with a row for each line of "
                f"{lists[_TEMPLATES].name}, and {splits.features} is a folder."
            )
        homes = (lists[_TEMPLATES].parent.parent / _CROPS, *find_below(data, _CROPS))
        if not (home := next((each for each in homes if each.is_dir()), None)):
            raise HermlError(f"There is no folder {_CROPS} below {data}. Or give --features FILE.")
        there = set(os.listdir(home))  # noqa: PTH208  (half a million paths would be slow)
        is_there = np.array([name in there for name in images.names])
        audit.lacks("image(s)", images.names[~is_there])
        check_points(images, np.flatnonzero(is_there), home, lists[_FACES])
        assert images.landmarks is not None
        return {
            template: ImageFaces(
                [home / name for name in images.names[rows]],
                images.landmarks[rows],
                {name: column[rows] for name, column in columns.items()},
            )
            for template, rows in _rows_by_template(images, np.flatnonzero(is_there)).items()
        }

    def _search_lists(self, lists: Mapping[str, Path], audit: Audit) -> dict[str, Subjects]:
        """The galleries by their names, and the probes."""
        wanted = {name: f"1N_gallery_{name}" for name in self.galleries} | {_PROBES: _PROBES}
        found: dict[str, Subjects] = {}
        missing = []
        for name, stem in wanted.items():
            if stem.lower() not in lists:
                missing.append(f"{self.name}_{stem}.csv")
                continue
            with audit.noting_errors():
                found[name] = read_subjects(lists[stem.lower()])
        can_search = _PROBES in found and len(found) > 1
        if missing and can_search:
            audit.incomplete(f"{some_of(missing)} is missing.")
        elif missing and found:
            warn(f"1:N is not run, for lack of {some_of(missing)}.")
        refuse_options("data with no 1:N lists", joined=self.joined and len(missing) > 1)
        return found if can_search else {}

    def _searches(
        self, searched: Mapping[str, Subjects], dataset: Dataset
    ) -> dict[str, Identification]:
        ids, people = np.array(dataset.keys, dtype=np.intp), np.array(dataset.people)
        places = {name: np.flatnonzero(np.isin(ids, list(each))) for name, each in searched.items()}
        probes = places.pop(_PROBES, ids[:0])
        if self.joined and places:
            places = {"+".join(places): np.unique(np.concatenate(list(places.values())))}
        return {
            name: Identification(gallery=gallery, probes=probes)
            for name, gallery in places.items()
            if np.isin(people[probes], people[gallery]).any()
        }


class IjbB(_Ijb):
    name, title, galleries, n_images, n_pairs = "ijbb", "IJB-B", ("S1", "S2"), 227_630, 8_010_270


class IjbC(_Ijb):
    name, title, galleries, n_images, n_pairs = "ijbc", "IJB-C", ("G1", "G2"), 469_375, 15_658_489


def _rows_by_template(images: Images, rows: Indices) -> dict[int, Indices]:
    rows = rows[np.argsort(images.templates[rows], kind="stable")]
    templates, starts = np.unique(images.templates[rows], return_index=True)
    return dict(zip(templates.tolist(), np.split(rows, starts[1:]), strict=False))


def _as_positions(pairs: Indices, same: Mask, ids: Indices) -> tuple[Indices, Mask, set[int]]:
    """The pairs whose templates are both among the `ids`, and the templates that are not."""
    if pairs.min(initial=0) >= 0 and 0 <= ids[0] <= ids[-1] < _LARGEST_TABLE:
        table = np.full(ids[-1] + 2, -1)  # a look-up is ten times as fast as a search
        table[ids] = np.arange(len(ids))
        positions = table.take(pairs, mode="clip")
        absent = positions < 0
    else:
        positions = np.searchsorted(ids, pairs)
        absent = ids.take(positions, mode="clip") != pairs
    if not absent.any():
        return positions, same, set()
    whole = ~absent.any(axis=1)
    return positions[whole], same[whole], set(np.unique(pairs[absent]).tolist())


def _people(ids: Indices, genuine: Indices, subjects: Subjects) -> list[str]:
    """The 1:1 lists name nobody, so a person is the templates that genuine pairs link."""
    distinct = genuine[genuine[:, 0] != genuine[:, 1]]
    groups = Supervision.from_pairs(len(ids), distinct, np.ones(len(distinct))).people.tolist()
    listed = list(zip(ids.tolist(), groups, strict=True))
    names = {group: f"person of {template}" for template, group in reversed(listed)}
    names |= {group: subjects[template] for template, group in listed if template in subjects}
    return [subjects.get(template, names[group]) for template, group in listed]
