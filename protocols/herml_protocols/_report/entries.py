"""Stored runs, read as one entry for each method of each."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._results.folder import FACES, FORMAT, RESULTS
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
        try:
            run = _read_run(folder, path.relative_to(common).as_posix())
            entries += _entries(run, prefix=f"{run.name}: " if len(distinct) > 1 else "")
        except HermlError:
            raise
        except (ValueError, LookupError, TypeError):
            raise HermlError(
                f"{folder / RESULTS} is damaged, or is not from `herml run`."
            ) from None
    return entries


def _read_run(folder: Path, name: str) -> Run:
    if not (folder / RESULTS).is_file():
        raise HermlError(f"{folder} has no {RESULTS}. Give the --out folder of `herml run`.")
    results, faces = json.loads((folder / RESULTS).read_bytes()), {}
    if results["format"] > FORMAT:
        raise HermlError(f"{folder} has results of a later format. Upgrade herml-plugin.")
    with suppress(OSError, ValueError):  # the faces may have been withheld
        faces = json.loads((folder / FACES).read_bytes())
    return Run(folder, name, results, faces)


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
    return [
        next((name, measure) for measure in _HEADLINES if (name, measure) in columns)
        for name in dict.fromkeys(name for name, _ in columns)
    ]
