"""`results.json` and the folder around it: what a run writes, and how it is read back."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, ValidationError, convert

from .._formats.matrices import write_mask, write_scores
from .._formats.tables import as_csv
from .._runtime.messages import inform, printable
from .._runtime.owned import OwnedFolder
from .._runtime.store import replacing, write_text
from ..hookspecs import (
    Dataset,
    Floats,
    HermlError,
    Identification,
    Indices,
    Plan,
    State,
    Verification,
)

MOST_BY_DEFAULT = 5_000_000
# Before version 8, Bob called the probe's column probe_key.
_HEADER = "probe_template_id,probe_key,probe_subject_id,bio_ref_subject_id,bio_ref_template_id,"
_ROWS_AT_ONCE = 100_000

FORMAT = 1
RESULTS, FACES, SPLITS = "results.json", "faces.json", "splits.csv"
EXPERIMENT = "experiment.toml"

_NOT_EMPTY = Meta(min_length=1)


def plain(value: Any) -> Any:
    """Arrays become lists, NaN and infinity None, and other objects their text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def distinct_names(texts: Iterable[str], lower: bool = False) -> dict[str, str]:
    """A file name for each text, different from the others even where case is ignored."""
    names, uses = {}, Counter[str]()
    for text in dict.fromkeys(texts):
        name = re.sub(r"[^\w.=+-]+", "_", text, flags=re.ASCII).strip(".")[:100] or "_"
        uses[folded := name.lower()] += 1
        names[text] = (folded if lower else name) + f"~{uses[folded]}" * (uses[folded] > 1)
    return names


def count_scores(plan: Plan) -> int:
    return sum(
        len(test.pairs) if isinstance(test, Verification) else test.probes.size * test.gallery.size
        for fold in plan.folds
        for test in fold.tests.values()
    )


def score_file_names(plan: Plan, folds: int) -> list[str]:
    stems = distinct_names(name for fold in plan.folds for name in fold.tests)
    return [
        f"{stems[name]}-fold{number}{ending}"
        for number, fold in enumerate(plan.folds[:folds], 1)
        for name, test in fold.tests.items()
        for ending in (".npy" if plan.scores_as_arrays else ".csv", ".mtx", "-mask.mtx")
        if "mtx" not in ending or (isinstance(test, Verification) and test.matrix)
    ]


def write_score_files(paths: Iterator[Path], plan: Plan, scored: Sequence[State]) -> None:
    """Write the first `len(scored)` folds, to paths in the order of `score_file_names`."""
    for fold, result in zip(plan.folds, scored, strict=False):
        for name, test in fold.tests.items():
            scores = _finite(result["scores"][name])
            if plan.scores_as_arrays:
                with replacing(next(paths)) as file:
                    np.save(file, scores)
            else:
                _write_csv(next(paths), plan.dataset, test, scores.ravel())
            if isinstance(test, Verification) and test.matrix:
                write_scores(next(paths), test, scores)
                write_mask(next(paths), test)


def _finite(scores: Floats) -> Floats:
    """Other tools skip a score that is not finite, so a failed comparison gets a low one."""
    lowest = scores.min(initial=0.0, where=np.isfinite(scores))
    return scores.clip(min=2 * lowest - 1)


def _cells(texts: Iterable[str]) -> list[str]:
    return [as_csv([[text]])[:-1] for text in texts]


def _write_csv(
    path: Path, dataset: Dataset, test: Identification | Verification, scores: Floats
) -> None:
    pairs, contrary = _comparisons(dataset, test)
    keys, people = (_cells(texts) for texts in (dataset.keys, dataset.people))
    # A column whose name Bob uses itself gets a suffix, so that the header has no name twice.
    names = [n + "_column" * (f"probe_{n}" in _HEADER.split(",")) for n in dataset.columns]
    header = [f"{side}_{name}" for side in ("probe", "bio_ref") for name in names]
    cells = [_cells(texts) for texts in dataset.columns.values()]
    described = ["".join(f"{column[i]}," for column in cells) for i in range(len(keys))]
    probes = [f"{key},{key},{person}," for key, person in zip(keys, people, strict=True)]

    def line(probe: int, reference: int, is_contrary: bool, score: float) -> str:
        subject = people[reference]
        if is_contrary:  # Bob has no label column: a pair is genuine when its subjects are equal
            subject = "(another person)" if subject == people[probe] else people[probe]
        more = described[probe] + described[reference]
        return f"{probes[probe]}{subject},{keys[reference]},{more}{score!r}\n"

    with replacing(path) as file:
        file.write((_HEADER + as_csv([[*header, "score"]])).encode(errors="backslashreplace"))
        for start in range(0, len(scores), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = (*pairs[rows].T.tolist(), contrary[rows].tolist(), scores[rows].tolist())
            file.write("".join(map(line, *columns)).encode(errors="backslashreplace"))


def _comparisons(dataset: Dataset, test: Identification | Verification) -> tuple[Indices, Indices]:
    """The (probe, reference) pairs, and 1 for each whose label contradicts its people's names."""
    if isinstance(test, Identification):
        pairs = np.dstack(np.meshgrid(test.probes, test.gallery, indexing="ij")).reshape(-1, 2)
        return pairs, np.zeros(len(pairs), dtype=np.intp)
    people = np.unique(dataset.people, return_inverse=True)[1][test.pairs]
    return test.pairs, ((people[:, 0] == people[:, 1]) != test.same).astype(np.intp)


class RunFolder:
    """An earlier run stays whole until the first method of this one is done, and then goes.

    A file that cannot be written stops nothing, since the results have other ways to the user.
    """

    def __init__(
        self,
        folder: OwnedFolder,
        plan: Plan,
        given_splits: Path | None,
        toml: str,
        reports: Iterable[str],
    ) -> None:
        """`toml` repeats the run. `reports` are the files that may show an earlier one."""
        self._toml = toml if folder.can_write(EXPERIMENT) else ""
        if not self._toml:
            inform(f"{folder.path / EXPERIMENT} is yours, so the run's own settings are not saved.")
        self.folder, self._plan = folder, plan
        self._score_folders: dict[str, str] = {}
        there = folder.path / SPLITS
        given = given_splits and given_splits.exists() and there.exists()
        splits = [] if given_splits and given and there.samefile(given_splits) else [SPLITS]
        self._splits = as_csv(plan.splits) if splits and plan.splits else ""
        scores = [name for name in folder.recorded if name.startswith("scores/")]
        self._outdated = [RESULTS, *reports, EXPERIMENT, FACES, *splits, *scores]
        self._staged_for: list[str] = []
        self.faults: list[str] = []
        """Why files could not be written."""
        self.has_results = False

    def claim(self, methods: Sequence[str], saved_folds: int, report: Iterable[str]) -> None:
        """Refuse before the work, so that a long run cannot end with nowhere to write."""
        self._score_folders = distinct_names(methods, lower=True)
        scores = [name for each in methods for name in self._score_files(each, saved_folds)]
        self.folder.claim([RESULTS, FACES, *[SPLITS] * bool(self._splits), *report, *scores])

    def _score_files(self, method: str, folds: int) -> list[str]:
        names = score_file_names(self._plan, folds)
        return [f"scores/{self._score_folders[method]}/{name}" for name in names]

    def stage_scores(self, method: str, scored: Sequence[State]) -> list[str]:
        """The files, by their paths within this folder."""
        names = self._score_files(method, len(scored))
        if self._attempt(write_score_files, map(self.folder.stage, names), self._plan, scored):
            self._staged_for.append(method)
            return names
        return []

    def write(self, results: dict[str, Any], faces: Mapping[str, str]) -> None:
        staged_for, self._staged_for = self._staged_for, []
        if self._attempt(self._write, results, faces):
            return
        for method in staged_for:  # its scores are gone, which may have made room for the rest
            results["methods"][method]["score_files"] = []
        self._attempt(self._write, results, {})

    def finish(self, write: Callable[[], object]) -> None:
        """Write the report, if any method has finished."""
        if self.has_results:
            self.folder.discard()  # the scores of a method that was stopped
            self._attempt(write)

    def _attempt(self, write: Callable[..., object], *arguments: Any) -> bool:
        try:
            write(*arguments)
        except Exception as error:
            self.folder.discard()
            if not isinstance(error, HermlError | OSError):
                raise
            is_named = isinstance(error, HermlError)
            self.faults.append(
                str(error) if is_named else f"Cannot write {self.folder.path}: {error}."
            )
            return False
        return True

    def _write(self, results: dict[str, Any], faces: Mapping[str, str]) -> None:
        stage, splits = self.folder.stage, self._splits.encode(errors="backslashreplace")
        results["splits_digests"] = [hashlib.sha256(splits).hexdigest()]
        if splits:
            write_text(stage(SPLITS), self._splits)
        if self._toml:
            toml = self._toml.encode(errors="backslashreplace")
            results["experiment_digest"] = hashlib.sha256(toml).hexdigest()
            write_text(stage(EXPERIMENT), self._toml)
        write_text(stage(FACES), json.dumps(faces), private=True)
        write_text(stage(RESULTS), json.dumps(results, indent=2, ensure_ascii=False) + "\n")
        self.folder.commit(self._outdated)
        self._outdated, self.has_results = [], True


# What a report reads of `results.json`. Keys with a default may be absent, as in version 0.1.0.


class Rate(Struct):
    method: str
    experiment: str
    measure: str
    mean: float


class Bootstrap(Struct):
    people: int
    draws: list[float]


class Result(Rate):
    std: float | None
    sem: float | None
    folds: Annotated[list[float], _NOT_EMPTY]
    pooled: float | None = None
    lower_is_better: bool | None = None
    interval: tuple[float, float] | None = None
    bootstrap: Bootstrap | None = None
    jackknife: list[float] = []

    def __post_init__(self) -> None:
        if (self.std is None) != (self.sem is None):
            raise ValueError("A row has only one of std and sem")


class Published(Struct):
    source: str
    results: list[Rate]


class StoredPart(Struct):
    name: str
    options: dict[str, Any]


class Protocol(StoredPart):
    about: str


class Size(Struct):
    sets: int
    people: int
    frames: int


class Data(Size):
    path: str
    digest: str
    folds_digest: str
    missing: list[Any]
    unreadable_sets: list[Any]
    name: str = ""
    training: Size | None = None
    leaked_sets: list[Any] = []
    copied_sets: list[Any] = []


class Settings(Struct):
    folds: int
    features: str | None
    train: str | None = None


class FoldRecord(Struct):
    """Its `chosen`, `curves` and `losses` are whatever a plugin gave."""

    fold: Any
    seconds: dict[str, float]
    chosen: Any
    curves: Any = None
    losses: Any = None
    cached: bool = False


class Curve(Struct):
    experiment: str
    kind: str
    x: list[float]
    y: list[float]

    def __post_init__(self) -> None:
        if len(self.x) != len(self.y):
            raise ValueError("A curve's x and y differ in length")


class ShownSet(Struct):
    role: str
    key: str | int
    person: Any
    score: float | None


class Mistake(Struct):
    kind: str
    fold: Any
    experiment: str
    sets: list[ShownSet]


class GroupErrors(Struct):
    experiment: str
    column: str
    group: str
    measure: str
    rate: float
    errors: float
    trials: int

    def __post_init__(self) -> None:
        if not 0 <= self.errors <= self.trials > 0:
            raise ValueError("A group's errors do not lie between 0 and its trials")


class SweepPoint(Struct):
    method: str
    key: str
    value: str


class Timing(Struct):
    training: float
    enrolling: float
    probe: float


class MethodRecord(Struct):
    modeler: StoredPart
    matcher: StoredPart
    seconds: dict[str, float]
    folds: Annotated[list[FoldRecord], _NOT_EMPTY]
    curves: list[Curve]
    mistakes: list[Mistake]
    encoder: StoredPart | None = None
    learner: StoredPart | None = None
    groups: list[GroupErrors] = []
    sweep: SweepPoint | None = None
    timing: Timing | None = None


class Results(Struct):
    results: Annotated[list[Result], _NOT_EMPTY]
    methods: dict[str, MethodRecord]
    partial: bool
    failed: dict[str, str]
    skipped: dict[str, str]
    protocol: Protocol
    data: Data
    options: Settings
    seed: int
    versions: dict[str, Any]
    published: Published | None

    def __post_init__(self) -> None:
        if {row.method for row in self.results} != set(self.methods):
            raise ValueError("`results` and `methods` must hold the same methods")


class _AnyFormat(Struct):
    format: int


def read_results(folder: Path) -> Results:
    path = folder / RESULTS
    if not path.is_file():
        raise HermlError(f"{folder} has no {RESULTS}. Give the --out folder of `herml run`.")
    try:
        stored = _read_json(path)
        if convert(stored, _AnyFormat).format <= FORMAT:
            return convert(stored, Results)
    except (ValueError, ValidationError, RecursionError) as error:
        raise HermlError(f"{path} is damaged, or is not from `herml run`: {error}.") from None
    raise HermlError(f"{folder} has results of a later format. Upgrade herml-plugin.")


def read_faces(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, ValidationError):  # the faces may have been withheld
        return convert(_read_json(folder / FACES), dict[str, str])
    return {}


def _read_json(path: Path) -> Any:
    """With every name printable, so that no table, plot or page need mind them."""

    def as_text(value: Any) -> Any:
        if isinstance(value, dict):
            return {printable(key): as_text(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(as_text, value))
        return printable(value) if isinstance(value, str) else value

    # msgspec's own parser refuses the names of files that are not UTF-8.
    return as_text(json.loads(path.read_bytes()))
