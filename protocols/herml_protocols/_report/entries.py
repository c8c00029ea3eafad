"""Stored runs, read as one entry for each method of each."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    name: str
    results: dict[str, Any]
    faces: dict[str, str]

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


def read_entries(folders: Sequence[Path]) -> list[Entry]:
    homes = [folder.parent if folder.name == RESULTS else folder for folder in folders]
    distinct = {home.resolve(): home for home in homes}
    if not distinct:
        raise HermlError("Name at least one run's folder.")
    common = os.path.commonpath([path.parent for path in distinct])
    entries = []
    for path, folder in distinct.items():
        faces = {}
        with suppress(OSError, ValueError):  # the faces may have been withheld
            if not misfit(stored := json.loads((folder / FACES).read_bytes()), {str: str}):
                faces = stored
        name = path.relative_to(common).as_posix()
        run = Run(folder, *_as_text([name, read_results(folder), faces]))
        entries += _entries(run, prefix=f"{run.name}: " if len(distinct) > 1 else "")
    return entries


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
            prefix + method + " (partial)" * run.results["partial"],
            run,
            details,
            of(method, run.results["results"]),
            {column: row["mean"] for column, row in of(method, published).items()},
        )
        for method, details in run.results["methods"].items()
    ]


def columns_of(entries: Iterable[Entry]) -> list[Column]:
    return list(dict.fromkeys(column for entry in entries for column in entry.rows))


def headline_columns(entries: Iterable[Entry]) -> list[Column]:
    """The measure by which each experiment is usually quoted."""
    columns = columns_of(entries)
    ranked = [c for measure in _HEADLINES for c in columns if c[1] == measure] + columns
    return [
        next(column for column in ranked if column[0] == name)
        for name in dict.fromkeys(name for name, _ in columns)
    ]
