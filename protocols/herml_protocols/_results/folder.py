"""The folder of a run: `results.json`, and the splits, scores and faces beside it."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._datasets.tables import as_csv
from .._store import write_text
from ..hookspecs import HermlError, Plan, State
from .score_files import file_name, write_score_files

FORMAT = 1
RESULTS, FACES = "results.json", "faces.json"


def require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise HermlError(f"Cannot write results to {folder}: {nearest} is no writable folder.")


class OutputFolder:
    """Checked when made, so that a long run cannot end with nowhere to write."""

    def __init__(self, folder: Path, given_splits: Path | None) -> None:
        self.path = folder
        self._results, self._splits = folder / RESULTS, folder / "splits.csv"
        self._score_folders: list[str] = []
        require_writable(folder)
        taken = self._splits.exists()
        self._splits_are_given = bool(
            taken and given_splits and given_splits.exists() and self._splits.samefile(given_splits)
        )
        if taken and not self._splits_are_given and not self._splits_are_ours():
            raise HermlError(
                f"{self._splits} is not as an earlier run wrote it, and would be replaced. "
                "Give it as --splits, or choose another --out."
            )

    def _recorded(self, key: str) -> Any:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return json.loads(self._results.read_bytes())[key]
        return ()

    def _splits_are_ours(self) -> bool:
        digest = self._splits.is_file() and hashlib.sha256(self._splits.read_bytes()).hexdigest()
        return digest in self._recorded("splits_digests")

    def write_scores(self, method: str, plan: Plan, scored: Sequence[State]) -> list[str]:
        """The files, by their paths within this folder."""
        name = file_name(method).lower()
        self._score_folders.append(name)
        if (repeats := self._score_folders.count(name)) > 1:
            name += f"~{repeats}"
        files = write_score_files(self.path / "scores" / name, plan, scored)
        return [file.relative_to(self.path).as_posix() for file in files]

    def write(
        self, results: dict[str, Any], splits: Sequence[Sequence[str]], faces: Mapping[str, str]
    ) -> None:
        text = as_csv(splits) if splits and not self._splits_are_given else ""
        # The outgoing file is recorded too, in case the run dies between the two writes.
        outgoing = [self._splits.read_bytes()] if self._splits_are_ours() else []
        contents = [*outgoing, text.encode(errors="backslashreplace")]
        results["splits_digests"] = sorted({hashlib.sha256(each).hexdigest() for each in contents})
        stale = _score_files(self._recorded("methods")) - _score_files(results["methods"])
        (self.path / "report.html").unlink(missing_ok=True)  # it shows an earlier run
        write_text(self._results, json.dumps(results, indent=2, ensure_ascii=False) + "\n")
        write_text(self.path / FACES, json.dumps(faces))
        if text:
            write_text(self._splits, text)
        elif outgoing and not self._splits_are_given:
            self._splits.unlink()
        for file in self.path.glob("scores/*/*"):
            if file.relative_to(self.path).as_posix() in stale:
                file.unlink()
                with suppress(OSError):  # once it is empty
                    file.parent.rmdir()


def _score_files(methods: Any) -> set[str]:
    return {file for method in dict(methods).values() for file in method.get("score_files", ())}
