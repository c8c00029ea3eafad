"""`results.json` and the splits beside it."""

import hashlib
import json
import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ._datasets.tables import as_csv
from ._evaluation import Outcome
from ._store import write_text
from .hookspecs import HermlError

FORMAT = 1
_LIBRARIES = ("numba", "numpy", "pillow", "scipy")


def result_rows(method: str, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """One row for each experiment and measure that every fold could measure."""
    rows = []
    for key in outcomes[0].measures:
        if all(key in outcome.measures for outcome in outcomes):
            folds = [outcome.measures[key] for outcome in outcomes]
            rows.append(
                {
                    "method": method,
                    "experiment": key[0],
                    "measure": key[1],
                    "mean": statistics.fmean(folds),
                    "std": statistics.stdev(folds) if len(folds) > 1 else None,
                    "folds": folds,
                }
            )
    return rows


def versions(plugins: Mapping[str, str]) -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {**plugins, **libraries, "python": platform.python_version()}


class OutputFolder:
    """Checked when made, so that a long run cannot end with nowhere to write."""

    def __init__(self, folder: Path, given_splits: Path | None) -> None:
        self._results, self._splits = folder / "results.json", folder / "splits.csv"
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise HermlError(f"Cannot write results to {folder}: {nearest} is no writable folder.")
        taken = self._splits.exists()
        self._splits_are_given = bool(
            taken and given_splits and self._splits.samefile(given_splits)
        )
        if taken and not self._splits_are_given and not self._splits_are_ours():
            raise HermlError(
                f"{self._splits} is not as an earlier run wrote it, and would be replaced. "
                "Give it as --splits, or choose another --out."
            )

    def _splits_are_ours(self) -> bool:
        with suppress(OSError, ValueError, LookupError, TypeError):
            recorded = json.loads(self._results.read_bytes())["splits_digests"]
            return hashlib.sha256(self._splits.read_bytes()).hexdigest() in recorded
        return False

    def write(self, results: dict[str, Any], splits: Sequence[Sequence[str]]) -> None:
        text = as_csv(splits) if splits and not self._splits_are_given else ""
        # The outgoing file is recorded too, in case the run dies between the two writes.
        outgoing = [self._splits.read_bytes()] if self._splits_are_ours() else []
        contents = [*outgoing, text.encode(errors="backslashreplace")]
        results["splits_digests"] = sorted({hashlib.sha256(each).hexdigest() for each in contents})
        write_text(self._results, json.dumps(results, indent=2, ensure_ascii=False) + "\n")
        if text:
            write_text(self._splits, text)
