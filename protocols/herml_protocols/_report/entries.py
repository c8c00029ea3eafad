"""Stored runs as one entry for each method of each, and the paired differences between those."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from .._evaluation.results import RESULTS, MethodRecord, Result, Results, read_faces, read_results
from .._runtime.messages import printable
from .._scoring.measures import quantile, standard_error
from ..hookspecs import HermlError

Column = tuple[str, str]
"""An experiment and a measure."""
_Error = tuple[float | None, int, str]
"""The standard error, the number of independent groups behind it, and the same in words."""

_HEADLINES = ("rank1", "accuracy", "tar@far=0.01", "auc")
# With a million impostor pairs or more, papers quote a stricter rate.
_OF_LARGE_TESTS, _STRICTER = "tar@far=1e-06", "tar@far=0.0001"


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    name: str
    results: Results
    faces: dict[str, str]
    task: str = ""
    """The name that it shares with the runs on the same data and splits, if any others differ."""

    @property
    def dataset(self) -> str:
        return self.results.data.name or Path(self.results.data.path).stem

    def shares_task_with(self, other: "Run") -> bool:
        digests = {run.results.data.folds_digest for run in (self, other)}
        return len(digests) == 1 and self.shares_data_with(other)

    def shares_data_with(self, other: "Run") -> bool:
        """Whether both read the same sets, or other `--features` of the same sets."""
        if self is other:
            return True
        ours, theirs = self.results.data, other.results.data
        features = {run.results.options.features for run in (self, other)}
        same_sets = ours.path == theirs.path and ours.folds_digest == theirs.folds_digest
        return ours.digest == theirs.digest or (same_sets and len(features) > 1)


@dataclass(frozen=True, eq=False)
class Entry:
    """One method of one run."""

    label: str
    run: Run
    details: MethodRecord
    rows: dict[Column, Result]
    published: dict[Column, float]
    method: str = ""
    """In a report on several tasks, the name of its row, which other tasks' entries share."""

    @property
    def name(self) -> str:
        return self.method or self.label


def read_entries(folders: Sequence[Path]) -> list[Entry]:
    homes = [folder.parent if folder.name == RESULTS else folder for folder in folders]
    distinct = {home.resolve(): home for home in homes}
    if not distinct:
        raise HermlError("Name at least one run's folder.")
    common = os.path.commonpath([path.parent for path in distinct])
    runs = [
        Run(
            home,
            printable(path.relative_to(common).as_posix()),
            read_results(home),
            read_faces(home),
        )
        for path, home in distinct.items()
    ]
    runs = _with_tasks(runs)
    entries = [e for run in runs for e in _entries(run, f"{run.name}: " * (len(runs) > 1))]
    if not runs[0].task:
        return entries
    plain = {e: e.label.removeprefix(f"{e.run.name}: ").removesuffix(_mark(e.run)) for e in entries}
    uses = Counter((entry.run.task, name) for entry, name in plain.items())
    return [replace(e, method=name * (uses[e.run.task, name] == 1)) for e, name in plain.items()]


def _mark(run: Run) -> str:
    return " (partial)" if run.results.partial else ""


def _with_tasks(runs: list[Run]) -> list[Run]:
    """A task is named by its dataset or, where two have the same, by its first run."""
    firsts = [next(first for first in runs if first.shares_task_with(run)) for run in runs]
    if len(set(firsts)) == 1:
        return runs
    uses = Counter(first.dataset for first in set(firsts))
    names = {first: first.dataset if uses[first.dataset] == 1 else first.name for first in firsts}
    if len(set(names.values())) < len(names):
        names = {first: first.name for first in firsts}
    return [
        replace(run, task=names[first] + _mark(run))
        for run, first in zip(runs, firsts, strict=True)
    ]


def _entries(run: Run, prefix: str) -> list[Entry]:
    rows, published = run.results.results, run.results.published
    theirs = published.results if published else []
    return [
        Entry(
            prefix + method + _mark(run),
            run,
            details,
            {(row.experiment, row.measure): row for row in rows if row.method == method},
            {(row.experiment, row.measure): row.mean for row in theirs if row.method == method},
        )
        for method, details in run.results.methods.items()
    ]


def columns_of(entries: Iterable[Entry]) -> list[Column]:
    return list(dict.fromkeys(column for entry in entries for column in entry.rows))


def headline_columns(entries: Sequence[Entry]) -> list[Column]:
    """The measure by which each experiment is usually quoted."""
    columns = columns_of(entries)
    ranked = [c for measure in _HEADLINES for c in columns if c[1] == measure] + columns
    has_published = any(entry.published for entry in entries)
    ranked = [
        (name, _STRICTER)
        for name, measure in columns
        if measure == _OF_LARGE_TESTS and not has_published
    ] + ranked
    return [
        next(column for column in ranked if column[0] == name)
        for name in dict.fromkeys(name for name, _ in columns)
    ]


def by_task(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    tasks: dict[str, list[Entry]] = {}
    for entry in entries:
        tasks.setdefault(entry.run.task, []).append(entry)
    return tasks


def title_of(experiment: str, task: Sequence[Entry]) -> str:
    """Of one experiment of these entries' task, among those of the whole report."""
    if not (name := task[0].run.task):
        return experiment
    has_others = any(other != experiment for other, _ in columns_of(task))
    return f"{name}, {experiment}" if has_others else name


@dataclass(frozen=True)
class Difference:
    """`entry` less `baseline`."""

    entry: Entry
    baseline: Entry
    column: Column
    mean: float
    basis: str
    margin: float | None = None
    """Half the interval's width, or None where the splits support none."""
    corrected_margin: float | None = None
    """The same, for the intervals of all the `comparisons` to hold together."""
    comparisons: int = 1
    """The pairs of methods that have this measure on this task."""


def paired_differences(entries: Sequence[Entry]) -> list[Difference]:
    pairs = [
        (entry, baseline, column)
        for baseline, entry in combinations(entries, 2)
        for column in baseline.rows
        if column in entry.rows
    ]
    counts = Counter(
        (entry.run.task, baseline.run.task, column) for entry, baseline, column in pairs
    )
    return [
        _difference(e, b, column, counts[e.run.task, b.run.task, column]) for e, b, column in pairs
    ]


def _difference(entry: Entry, baseline: Entry, column: Column, comparisons: int) -> Difference:
    ours, theirs = entry.rows[column], baseline.rows[column]
    about = entry, baseline, column, ours.mean - theirs.mean
    if len({each.run.results.data.folds_digest for each in (entry, baseline)}) > 1:
        return Difference(*about, "different splits")
    error, count, basis = _bootstrapped(ours, theirs) or _from_parts(ours, theirs)
    if error is None:
        return Difference(*about, basis)
    basis += ", on different data" * (not entry.run.shares_data_with(baseline.run))
    margins = quantile(count) * error, quantile(count, comparisons) * error
    return Difference(*about, basis, *margins, comparisons)


def _bootstrapped(ours: Result, theirs: Result) -> _Error | None:
    if ours.bootstrap is None or theirs.bootstrap is None:
        return None
    sizes = [(each.people, len(each.draws)) for each in (ours.bootstrap, theirs.bootstrap)]
    if sizes[0] != sizes[1] or min(sizes[0]) < 2:
        return None
    gaps, count = np.subtract(ours.bootstrap.draws, theirs.bootstrap.draws), ours.bootstrap.people
    if np.ptp(gaps) < 1e-6:  # too few cases to show a spread, which is not the same as none
        return None, count, f"equal differences for {count:,} people"
    return standard_error(gaps, count), count, f"bootstrap over {count:,} people"


def _from_parts(ours: Result, theirs: Result) -> _Error:
    """For rows with no draws: over the folds or, for a single fold, a jackknife of its people."""
    by_folds = len(ours.folds) > 1
    first, second = (row.folds if by_folds else row.jackknife for row in (ours, theirs))
    count = len(first)
    if count < 2 or count != len(second):
        return None, count, "too few people"
    gaps = np.subtract(first, second)
    if np.ptp(gaps) < 1e-12:
        return None, count, f"{count} equal differences"
    variance = gaps.var()
    error = float(np.sqrt(variance / (count - 1) if by_folds else variance * (count - 1)))
    basis = f"{count} folds" if by_folds else f"jackknife over {count} groups of people"
    return error, count, basis
