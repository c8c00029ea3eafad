"""The check of a dataset's lists and files, which reports every problem at once."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .._contracts.plans import Source
from .._media.files import images_in, natural_key
from .._runtime.messages import some_of
from ..hookspecs import HermlError, Plan, SplitRequest, warn
from .published import PUBLISHED, SOURCE

_MOST_LISTED = 30
_DEEPEST = 5


class Audit:
    """Faults always stop a run. Missing sets stop it unless a `partial` one was asked for."""

    def __init__(self, protocol: str, data: Path, request: SplitRequest, partial: bool) -> None:
        if not data.is_dir():
            raise HermlError(f"{protocol} takes the dataset's folder, and {data} is none.")
        self._protocol, self._request, self._partial = protocol, request, partial
        self._faults: list[str] = []
        self._missing: list[str] = []
        self._deviations: list[str] = []

    def fault(self, message: str) -> None:
        self._faults.append(message)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except HermlError as error:
            self.fault(str(error))

    def lacks(self, what: str, names: Iterable[object]) -> None:
        if names := list(names):
            self._missing.append(f"{len(names):,} {what} missing or empty: {some_of(names)}.")

    def incomplete(self, message: str) -> None:
        self._missing.append(message)

    def expect(self, what: str, found: object, official: object) -> None:
        """Lists that are whole but not the official ones need no request, and are still marked."""
        if found != official:
            self._deviations.append(f"The lists have {found} {what}, not {official}.")

    def features_of(self, key: str) -> Path | None:
        """The set's file under `--features`, if it has one."""
        assert self._request.features
        return file if (file := self._request.features / f"{key}.npy").is_file() else None

    def close(self) -> None:
        problems = self._faults + self._missing
        if self._faults or (self._missing and not self._partial):
            lines = [f"- {problem}" for problem in problems[:_MOST_LISTED]]
            if len(problems) > _MOST_LISTED:
                lines.append(f"- and {len(problems) - _MOST_LISTED:,} more")
            if self._missing and not self._partial:
                lines.append(f"To run on what is there, write {self._protocol}:partial=true.")
            raise HermlError("\n".join([f"The {self._protocol} data has problems:", *lines]))
        if problems or self._deviations:
            warn(f"The results are partial. {' '.join(problems + self._deviations)}")

    def marked(self, plan: Plan, as_published: bool) -> Plan:
        """The plan with what it lacks or, if it is the paper's experiment, the paper's figures."""
        plan = replace(plan, missing=self._missing + self._deviations, has_features=True)
        if plan.missing or not as_published:
            return plan
        return replace(plan, published=PUBLISHED[self._protocol], published_in=SOURCE)


def frames_in(folder: Path) -> Source | None:
    """The folder's images, if it has any."""
    return (images_in(folder) or None) if folder.is_dir() else None


def has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def find_below(root: Path, pattern: str, skip: str = "") -> list[Path]:
    """The files and folders whose names match, in any case; not within them, nor within `skip`."""
    found: list[Path] = []
    for folder, folders, files in os.walk(root, followlinks=True):
        matches = [n for n in folders + files if n[0] != "." and re.fullmatch(pattern, n, re.I)]
        found += [Path(folder, name) for name in matches]
        is_deepest = len(Path(folder).relative_to(root).parts) >= _DEEPEST
        folders[:] = [
            name
            for name in folders
            if not (is_deepest or name in matches or re.fullmatch(rf"\..*|{skip}", name, re.I))
        ]
    return sorted(found, key=lambda path: (len(path.parts), natural_key(str(path))))
