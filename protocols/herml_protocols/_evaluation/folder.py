"""The folder of a run: `results.json`, and the splits, scores and faces beside it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._formats.tables import as_csv
from .._runtime.messages import inform
from .._runtime.owned import OwnedFolder
from .._runtime.store import write_text
from ..hookspecs import HermlError, Plan, State
from .score_files import distinct_names, score_file_names, write_score_files

FORMAT = 1
RESULTS, FACES, SPLITS = "results.json", "faces.json", "splits.csv"
EXPERIMENT = "experiment.toml"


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

    def write_report(self, write: Callable[[OwnedFolder], object]) -> None:
        if self.has_results:
            self.folder.discard()  # the scores of a method that was stopped
            self._attempt(write, self.folder)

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
