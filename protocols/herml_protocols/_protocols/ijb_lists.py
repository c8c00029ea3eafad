"""The lists of IJB-B and IJB-C, as InsightFace packages them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..hookspecs import Array, Flags, Floats, HermlError, Indices
from ..toolkit import read_columns, read_table, some_of, thinned

_POINTS = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
_CROPS_CHECKED = 1000
_LEAST_SPAN = 3  # pixels; points that were scaled to 0..1 or -1..1 span less
_TOLERATED_SHARE = 0.01  # the detector that made a sound list has missed now and then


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


def read_pairs(path: Path) -> tuple[Indices, Flags]:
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
