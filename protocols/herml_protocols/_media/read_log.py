"""What happened as clips were read, and how the user is told."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from .._runtime.messages import all_of, inform, leave_out, some_of
from ..hookspecs import HermlError, warn

_NO_FACE_ADVICE = (
    "For small faces, try --detector auto:smallest=0.02. If the pictures are cropped already, or "
    "are not faces, use --detector none."
)


class Look(StrEnum):
    """How small pictures, which may be cropped or not, were judged."""

    TINY = "tiny"
    CROPPED = "cropped"
    UNALIGNED = "unaligned"
    LOOSE = "loose"
    FACELESS = "faceless"


_DECISIONS = {
    Look.TINY: "are too small to search, and are taken whole, as crops",
    Look.CROPPED: "look cropped already, and are taken whole",
    Look.UNALIGNED: "look cropped but not aligned, and are aligned for the encoder",
    Look.LOOSE: "do not look cropped, so their faces are cut out",
    Look.FACELESS: "are small and show no face, and are taken whole, as crops",
}


@dataclass
class ReadLog:
    """Of one clip."""

    notes: list[str] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    searched: bool = False
    """Whether any image of it was searched for faces."""
    is_video: bool = False
    has_failed: bool = False
    glimpses: int = 0
    """Faces that were seen too briefly to be told from false alarms."""
    look: str | None = None
    face_width: float | None = None
    """Of its dominant track, in pixels, if a detector found it."""
    is_ambiguous: bool = False
    """Whether a face beside the dominant one is about as prominent."""


@contextmanager
def noting_failure(log: ReadLog, failures: list[Exception]) -> Iterator[None]:
    """Whatever goes wrong with one clip, the others are still read."""
    try:
        yield
    except CancelledError:
        raise
    except Exception as error:
        failures.append(error)
        log.has_failed = True
        log.notes.append(str(error) if isinstance(error, HermlError) else f"it raised {error!r}")


def tell_user(
    logs: Mapping[str, ReadLog], lost: Sequence[str], fatal: bool, needs_faces: bool = False
) -> None:
    """Warn of all that the logs hold or, if `fatal`, raise why the `lost` clips gave nothing.

    With `needs_faces`, a clip that shows no face is an input left out, and not an answer.
    """
    faceless = [key for key in lost if logs[key].searched and not logs[key].has_failed]
    unreadable = [key for key in lost if not (logs[key].searched or logs[key].has_failed)]
    for key in faceless:
        if logs[key].glimpses:
            logs[key].notes.append("faces were seen in it, but too briefly to be followed")
    if fatal:
        keys = faceless or unreadable
        reasons = f": {some_of(logs[keys[0]].notes, 3)}" if logs[keys[0]].notes else ""
        if faceless:
            raise HermlError(f"No face was found in {some_of(keys)}{reasons}. {_NO_FACE_ADVICE}")
        raise HermlError(f"Nothing could be read from {some_of(keys)}{reasons}.")
    _tell_notes(logs)
    _tell_looks(logs)
    if brief := [f"{key} ({log.glimpses})" for key, log in logs.items() if log.glimpses]:
        inform(f"Faces seen in only a few frames are left out, as false alarms: {some_of(brief)}.")
    if files := [path for log in logs.values() for path in log.unreadable]:
        leave_out(f"{len(files)} file(s) could not be read, and are left out: {all_of(files)}.")
    if unreadable := [key for key in unreadable if [Path(key)] != logs[key].unreadable]:
        leave_out(f"{len(unreadable)} set(s) have no readable frame: {all_of(unreadable)}.")
    if failed := [key for key, log in logs.items() if log.has_failed]:
        leave_out(f"{len(failed)} clip(s) could not be read to the end: {all_of(failed)}.")
    if faceless:
        say, names = (leave_out, all_of) if needs_faces else (warn, some_of)
        say(f"No face was found in {len(faceless)} clip(s): {names(faceless)}. {_NO_FACE_ADVICE}")


def _tell_notes(logs: Mapping[str, ReadLog]) -> None:
    keys_by_note = defaultdict(list)
    for key, log in logs.items():
        for note in dict.fromkeys(log.notes):
            keys_by_note[note].append(key)
    for note, keys in keys_by_note.items():
        subject = (
            keys[0] if len(keys) == 1 else f"In each of {len(keys)} clips ({some_of(keys, 3)})"
        )
        warn(f"{subject}: {note.rstrip('.')}.")


def _tell_looks(logs: Mapping[str, ReadLog]) -> None:
    keys = {look: [k for k, log in logs.items() if log.look == look] for look in Look}
    for look in filter(keys.get, Look):
        # Beside loose pictures, one with no face is more likely a miss than a crop.
        say = warn if look is Look.FACELESS and keys[Look.LOOSE] else inform
        say(
            f"The pictures of {len(keys[look])} clip(s) {_DECISIONS[look]}: "
            f"{some_of(keys[look], 3)}. To decide yourself, give --detector."
        )
