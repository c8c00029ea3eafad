"""Stored runs, read as one entry for each method of each."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._evaluation.folder import FACES, FORMAT, RESULTS
from .._evaluation.shape import RESULTS_SHAPE, contradiction
from .._runtime.messages import printable
from .._runtime.shapes import misfit
from ..hookspecs import HermlError

Column = tuple[str, str]
"""An experiment and a measure."""

_HEADLINES = ("rank1", "accuracy", "tar@far=0.01", "auc")
# With a million impostor pairs or more, papers quote a stricter rate.
_OF_LARGE_TESTS, _STRICTER = "tar@far=1e-06", "tar@far=0.0001"


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    name: str
    results: dict[str, Any]
    faces: dict[str, str]
    task: str = ""
    """The name that it shares with the runs on the same data and splits, if any others differ."""

    @property
    def dataset(self) -> str:
        return str(self.results["data"].get("name") or Path(self.results["data"]["path"]).stem)

    def shares_task_with(self, other: "Run") -> bool:
        digests = {run.results["data"]["folds_digest"] for run in (self, other)}
        return len(digests) == 1 and self.shares_data_with(other)

    def shares_data_with(self, other: "Run") -> bool:
        """Whether both read the same sets, or other `--features` of the same sets."""
        if self is other:
            return True
        ours, theirs = self.results["data"], other.results["data"]
        features = {run.results["options"]["features"] for run in (self, other)}
        same_sets = all(ours[key] == theirs[key] for key in ("path", "folds_digest"))
        return ours["digest"] == theirs["digest"] or (same_sets and len(features) > 1)


@dataclass(frozen=True, eq=False)
class Entry:
    label: str
    run: Run
    details: dict[str, Any]
    rows: dict[Column, dict[str, Any]]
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
    runs = []
    for path, folder in distinct.items():
        faces = {}
        with suppress(OSError, ValueError):  # the faces may have been withheld
            if not misfit(stored := json.loads((folder / FACES).read_bytes()), {str: str}):
                faces = stored
        name = path.relative_to(common).as_posix()
        runs.append(Run(folder, *_as_text([name, read_results(folder), faces])))
    runs = _with_tasks(runs)
    entries = [e for run in runs for e in _entries(run, f"{run.name}: " * (len(runs) > 1))]
    if not runs[0].task:
        return entries
    plain = {e: e.label.removeprefix(f"{e.run.name}: ").removesuffix(_mark(e.run)) for e in entries}
    uses = Counter((entry.run.task, name) for entry, name in plain.items())
    return [replace(e, method=name * (uses[e.run.task, name] == 1)) for e, name in plain.items()]


def _mark(run: Run) -> str:
    return " (partial)" if run.results["partial"] else ""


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


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / RESULTS
    if not path.is_file():
        raise HermlError(f"{folder} has no {RESULTS}. Give the --out folder of `herml run`.")
    try:
        results: dict[str, Any] = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        fault: str | None = str(error)
    else:
        if not misfit(results, {"format": int}) and results["format"] > FORMAT:
            raise HermlError(f"{folder} has results of a later format. Upgrade herml-plugin.")
        fault = misfit(results, RESULTS_SHAPE) or contradiction(results)
    if fault:
        raise HermlError(f"{path} is damaged, or is not from `herml run`: {fault}.")
    return results


def _as_text(value: Any) -> Any:
    """With every name printable, so that no table, plot or page need mind them."""
    if isinstance(value, dict):
        return {printable(key): _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return printable(value) if isinstance(value, str) else value


def _entries(run: Run, prefix: str) -> list[Entry]:
    def of(method: str, rows: Iterable[dict[str, Any]]) -> dict[Column, dict[str, Any]]:
        return {(r["experiment"], r["measure"]): r for r in rows if r["method"] == method}

    published = (run.results["published"] or {"results": []})["results"]
    return [
        Entry(
            prefix + method + _mark(run),
            run,
            details,
            of(method, run.results["results"]),
            {column: row["mean"] for column, row in of(method, published).items()},
        )
        for method, details in run.results["methods"].items()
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
