"""The check of a dataset's lists, files and options, which reports every problem at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .._contracts.plans import Source
from .._media.files import images_in
from .._runtime.messages import some_of
from ..hookspecs import HermlError, Plan, SplitRequest, warn

_MOST_LISTED = 30

GIVEN_SPLITS = "a splits file; drop them, or drop --splits"


class Audit:
    """Faults always stop a run. Missing sets stop it unless a `partial` one was asked for."""

    def __init__(
        self,
        protocol: str,
        data: Path,
        request: SplitRequest,
        partial: bool,
        *,
        takes_matrix: bool = False,
    ) -> None:
        if not data.is_dir():
            raise HermlError(f"{protocol} takes the dataset's folder, and {data} is none.")
        if request.matrix and not takes_matrix:
            raise HermlError(
                f"{protocol} has no list of images for the rows of {request.matrix} to follow. "
                "Give --features a folder with a file for each set."
            )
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

    def marked(self, plan: Plan, official: bool) -> Plan:
        """The plan with what it lacks. It is official only if it lacks nothing."""
        missing = self._missing + self._deviations
        return replace(plan, missing=missing, has_features=True, official=official and not missing)


def frames_in(folder: Path) -> Source | None:
    """The folder's images, if it has any."""
    return (images_in(folder) or None) if folder.is_dir() else None


def has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def refuse_options(case: str, /, **given: object) -> None:
    """Each keyword is an option, and is true if the user gave it."""
    if names := [name for name, value in given.items() if value]:
        raise HermlError(f"The option(s) {', '.join(names)} cannot apply to {case}.")
