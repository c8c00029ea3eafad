"""A Bob protocol folder as the user's own data."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unicodedata import normalize

import numpy as np

from .._contracts.plans import Source, Spellings
from .._formats.tables import (
    Row,
    as_id,
    read_table,
    spreadsheet_cause,
    warn_of_equal_numbers,
)
from .._media.clips import load_array
from .._media.files import entries, is_array, is_image, is_video
from .._runtime.messages import some_of
from ..hookspecs import (
    Dataset,
    Fold,
    HermlError,
    Identification,
    Indices,
    Plan,
    SplitRequest,
    Supervision,
    Verification,
)

_GROUPS = ("dev", "eval")
_MATCH_COLUMNS = ("probe_template_id", "enroll_template_id")
# Each role's list as version 8 names it, and as version 6 did.
_LISTS = {
    "train": ("train/for_background_model.csv", "norm/train_world.csv"),
    "enroll": ("{}/for_enrolling.csv", "{}/for_models.csv"),
    "probe": ("{}/for_probing.csv", "{}/for_probes.csv"),
}


def plan_of_bob_lists(data: Path, request: SplitRequest, verification: bool = False) -> Plan | None:
    """Plan an identification, or a verification, from a protocol folder of Bob's CSV lists.

    That folder is `request.file`, or else `data` itself, with the listed files in or above it.
    Gives None if it holds no such lists.
    """
    folder = request.file or data
    if not any(_list(folder, "enroll", group)[0] for group in _GROUPS):
        return None
    if (request.folds or 1) > 1:
        raise HermlError("A Bob protocol has one fold: drop --folds.")
    roots = [data] if request.file else [data, *data.absolute().parents[:2]]
    return _BobLists(folder, [request.features] if request.features else roots).plan(verification)


def _list(folder: Path, role: str, group: str) -> tuple[Path | None, bool]:
    """The role's list if there is one, and whether it is of version 6."""
    new, old = (folder / name.format(group) for name in _LISTS[role])
    return (new, False) if new.is_file() else (old if old.is_file() else None, True)


@dataclass
class _BobLists:
    """Rows that share a template are one set. A row with no template is a set by itself."""

    folder: Path
    roots: list[Path]
    _rows: dict[str, list[Row]] = field(default_factory=dict)
    _people: list[str] = field(default_factory=list)
    _spellings: Spellings = field(default_factory=Spellings)

    def plan(self, verification: bool) -> Plan:
        train = self._read("train", "")
        tests: dict[str, Identification | Verification] = {}
        for group in [group for group in _GROUPS if _list(self.folder, "enroll", group)[0]]:
            gallery, probes = self._read("enroll", group), self._read("probe", group)
            if not probes:
                raise HermlError(f"{self.folder / group} has no for_probing.csv.")
            tests[group] = (
                self._pairs(group, gallery, probes)
                if verification
                else Identification(gallery=_positions(gallery), probes=_positions(probes))
            )
        warn_of_equal_numbers(self._people, self.folder)
        supervision = Supervision.from_labels(self._people[i] for i in train.values())
        fold = Fold(name="1", train=_positions(train), supervision=supervision, tests=tests)
        dataset = Dataset(keys=list(self._rows), people=self._people, sources=self._sources())
        return Plan(dataset=dataset, folds=[fold], has_features=True)

    def _read(self, role: str, group: str) -> dict[str, int]:
        """Add the list's sets, and give their positions by template."""
        path, is_old = _list(self.folder, role, group)
        subject, positions = "reference_id" if is_old else "subject_id", dict[str, int]()
        for row in read_table(path, [subject]) if path else ():
            values = row.values
            values |= {name: values.get(name, "") for name in ("path", "key", "template_id")}
            for column in (subject, "template_id"):
                values[column] = as_id(row, values[column])
            values[subject] = self._spellings.first(values[subject])
            values["path"] = (values["path"] or values["key"]).replace("\\", "/")
            if not values["path"]:
                raise row.error("it has neither a path nor a key.")
            by_subject = values[subject] if is_old and role == "enroll" else ""
            template = values["template_id"] or by_subject or values["path"]
            if positions.setdefault(template, len(self._people)) == len(self._people):
                self._people.append(values[subject])
            if self._people[positions[template]] != values[subject]:
                raise row.error(f"the template {template} has rows of two subjects.")
            self._rows.setdefault(f"{group}/{role}/{template}".lstrip("/"), []).append(row)
        return positions

    def _pairs(self, group: str, gallery: dict[str, int], probes: dict[str, int]) -> Verification:
        listed = [(probe, template) for probe in probes.values() for template in gallery.values()]
        if (path := self.folder / group / "for_matching.csv").is_file():
            listed = []
            for row in read_table(path, _MATCH_COLUMNS):
                probe, template = (as_id(row, row.values[column]) for column in _MATCH_COLUMNS)
                if probe not in probes or template not in gallery:
                    name, known = (template, gallery) if probe in probes else (probe, probes)
                    raise row.error(f"{name} is no template.{spreadsheet_cause(name, known)}")
                listed.append((probes[probe], gallery[template]))
        same = np.array([self._people[first] == self._people[second] for first, second in listed])
        if same.all() or not same.any():
            raise HermlError(f"{path.parent} needs both same-person and different-person pairs.")
        return Verification(pairs=np.array(listed), same=same, with_accuracy=False)

    def _sources(self) -> list[Source]:
        @cache
        def by_name(folder: Path) -> dict[str, Path]:
            paths = entries(folder) if folder.is_dir() else []
            usable = [path for path in paths if is_image(path) or is_video(path) or is_array(path)]
            return {name: path for path in usable for name in (path.stem, path.name)}

        def locate(row: Row) -> Path | None:
            listed = row.values["path"]  # macOS and keyboards encode an accent differently
            spellings = (listed, normalize("NFC", listed), normalize("NFD", listed))
            places = (root / spelling for spelling in spellings for root in self.roots)
            found = (by_name(p.parent).get(name) for p in places for name in (p.name, p.stem))
            return next(filter(None, found), None)

        rows = [row for listed in self._rows.values() for row in listed]
        if lost := [row for row in rows if not locate(row)]:
            named = some_of(f"{r.values['path']} ({r.path.name}, line {r.line})" for r in lost)
            hint = spreadsheet_cause(lost[0].values["path"], by_name(self.roots[0]))
            raise HermlError(
                f"{len(lost)} listed file(s) are not in {self.roots[0]}: {named}."
                + (hint or " Give the folder of the files as DATA, and the protocol's as --splits.")
            )
        return [
            _joined(key, [file for row in listed if (file := locate(row))])
            for key, listed in self._rows.items()
        ]


def _positions(templates: dict[str, int]) -> Indices:
    return np.array(list(templates.values()), dtype=np.intp)


def _joined(key: str, files: list[Path]) -> Source:
    if all(map(is_image, files)):
        return files
    if len(files) == 1 and is_video(files[0]):
        return files[0]
    arrays = [np.atleast_2d(load_array(key, file)) for file in files if is_array(file)]
    if len(arrays) < len(files) or len({array.shape[1:] for array in arrays}) > 1:
        raise HermlError(f"{key} must be images, arrays of one shape, or a single video.")
    return np.concatenate(arrays)
