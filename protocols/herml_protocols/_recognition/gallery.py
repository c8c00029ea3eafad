"""`Gallery`: the people whom a model can name."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from .._media.clips import Clip
from .._media.digests import digest_sets
from .._media.read_log import ReadLog, tell_user
from .._plugins.host import Host, Options
from .._runtime.messages import some_of
from .._scoring.thresholds import threshold_at
from ..hookspecs import Floats, HermlError, Indices, SetModels, State, single_threaded_blas, warn
from .files import check_target, locked, read_file, write_file
from .fitted import Fitted
from .inputs import AnyClip, Data, labelled
from .model import Model, fitted_of
from .roster import MOST_STRANGERS, Entry, Registrar, Roster, composed, stand_ins

# Kept apart from the galleries, so that neither a copy nor a fork inherits a lock that is held.
_LOCKS: "WeakKeyDictionary[Gallery, threading.RLock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)


class Gallery:
    """Enrolled people, with the model that compares them. `Gallery(model)` is empty.

    Threads may share one: changes take turns, and `identify` sees the gallery as it found it.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._fitted = model, fitted_of(model)
        self._roster: Roster | None = None
        self._enrolled: tuple[Roster, SetModels] | None = None

    @classmethod
    def load(cls, path: str | Path, **options: Unpack[Options]) -> "Gallery":
        """Open a gallery file. The keywords are those of `Model.load`."""
        state = read_file(Path(path), "gallery")
        model = Model(Fitted(state["model"], Host.of(options, state["model"]["seed"])))
        return cls(model)._with_roster(state["roster"])

    def _with_roster(self, stored: State | None) -> "Gallery":
        if stored:
            entries = [Entry(**entry) for entry in stored["entries"]]
            described = self._fitted.pipeline.restore_models(stored["described"])
            self._roster = Roster(entries, described, stored["as_strangers"])
        return self

    def save(self, path: str | Path) -> None:
        """Write the gallery and its model, whole or not at all, for this user alone to read."""
        with self._lock:  # or an older state could be written last
            roster = self._roster and self._roster.state()
            write_file(Path(path), "gallery", {"model": self._fitted.state, "roster": roster})

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: str | Path,
        model: Model | None = None,
        *,
        replace_model: bool = False,
        **options: Unpack[Options],
    ) -> Iterator["Gallery"]:
        """The gallery in a file, saved when the block ends well. Other editors wait their turn.

        With a `model`, a missing file is created, and a gallery of another model is refused or,
        with `replace_model`, emptied. Without one, the keywords are those of `load`.
        """
        path = Path(path)
        if model and options:
            raise TypeError(f"With a model, give {some_of(options)} to Model.load.")
        if model is None and replace_model:
            warn("replace_model does nothing without a model.")
        if model is None and not path.is_file():
            raise HermlError(f"There is no gallery file {path}.")
        if not path.is_file():
            check_target(path, "gallery")
        with locked(path):
            gallery, before = (
                cls._opened(path, model, replace_model)
                if model
                else (cls.load(path, **options), set[str]())
            )
            yield gallery
            gallery.save(path)
        if lost := sorted(before - gallery.people.keys()):
            warn(f"The rebuilt gallery lacks {len(lost)} of its people: {some_of(lost, 50)}.")

    @classmethod
    def _opened(cls, path: Path, model: Model, replace_model: bool) -> tuple["Gallery", set[str]]:
        """The gallery to edit, and the people who were dropped along with another model."""
        if not path.exists() or path.stat().st_size == 0:
            return cls(model), set()
        state = read_file(path, "gallery")
        if state["model"]["id"] == fitted_of(model).state["id"]:
            return cls(model)._with_roster(state["roster"]), set()
        if not replace_model:
            raise HermlError(
                f"{path} was built with another model. To rebuild it from the data given, add "
                "--replace-model."
            )
        entries = state["roster"]["entries"] if state["roster"] else []
        return cls(model), {entry["person"] for entry in entries}

    @property
    def model(self) -> Model:
        return self._model

    @property
    def people(self) -> dict[str, int]:
        """Each enrolled person, with the number of their sets."""
        return dict(Counter(entry.person for entry in self._entries))

    @single_threaded_blas()
    def enroll(self, data: Data | AnyClip, name: str | None = None) -> dict[str, int]:
        """Add data as `Model.fit` takes it or, with a `name`, one person's clip or folder of clips.

        A clip that its person has already is passed over. Gives the sets added for each person.
        """
        fitted = self._fitted
        dataset = fitted.dataset(labelled(data, name))
        digest_of = digest_sets(dataset, range(len(dataset.keys)), fitted.ctx)
        if not (fresh := self._not_yet_enrolled(dataset.people, list(digest_of.values()))):
            return {}
        read = fitted.reader.read(dataset, fresh)
        described, training = fitted.describe(read.sets, read.keys), fitted.state["training"]
        people, digests = (
            [each[i] for i in read.positions] for each in (dataset.people, digest_of)
        )
        exemplars = training.get("exemplars")

        def likeness(rows: Indices) -> Floats:
            return fitted.compare(described[rows], fitted.pipeline.restore_models(exemplars))

        rows = stand_ins(training, people, digests, likeness if exemplars else None)
        return self._add(list(map(Entry, people, read.keys, digests, rows)), described)

    def _add(self, entries: list[Entry], described: SetModels) -> dict[str, int]:
        """Add those sets that no other thread has added while they were being read."""
        with self._lock:
            fresh = self._not_yet_enrolled([e.person for e in entries], [e.digest for e in entries])
            spellings, added = self._spellings(), []
            owners = {entry.digest: entry.person for entry in self._entries}
            for entry in (entries[row] for row in fresh):
                if entry.digest in owners:
                    warn(f"{entry.key} is enrolled as {owners[entry.digest]} too.")
                person = spellings.setdefault(composed(entry.person), entry.person)
                added.append(replace(entry, person=person))
            if added:
                self._roster = self._registrar.add(self._roster, added, described[fresh])
        return dict(Counter(entry.person for entry in added))

    @single_threaded_blas()
    def remove(self, person: str) -> None:
        """Forget a person's sets. Warns if the model was trained on them."""
        with self._lock:
            self._remove(person)

    def _remove(self, person: str) -> None:
        spelling = self._spellings().get(composed(person))
        names = map(composed, self._fitted.state["training"]["people"])
        trained = composed(person) in names or any(
            entry.stand_in >= 0 for entry in self._entries if entry.person == spelling
        )
        remains = (
            f"{person} remains in the model's training data, and the gallery carries that model. "
            "To erase them, fit a model without them, and enrol with --replace-model."
        )
        if self._roster is None or spelling is None:
            absent = (
                f"{person!r} is not in the gallery, which has {some_of(self.people) or 'none'}."
            )
            raise HermlError(f"{absent} {remains}" if trained else absent)
        self._roster = self._registrar.remove(self._roster, spelling)
        if trained:
            warn(remains)

    def threshold(self, far: float) -> float:
        """The least score that earns a name, if a share `far` of strangers may get one."""
        return self._threshold(self._roster, far)

    @single_threaded_blas()
    def identify(
        self, clips: AnyClip | Iterable[AnyClip], far: float | None = None
    ) -> list[dict[str, Any]]:
        """Each face track's `clip`, `track`, `start`, `end` (seconds), `subject` and `score`.

        The subject is the nearest person or, below the threshold for `far`, None.
        """
        if (roster := self._roster) is None:
            raise HermlError("The gallery is empty. Enrol someone first.")
        threshold = -np.inf if far is None else self._threshold(roster, far)
        listed, ctx = self._fitted.clips(clips), self._fitted.ctx
        logs = {clip.key: ReadLog() for clip in listed}
        with ctx.progress("Identifying", len(listed)) as advance:

            def identify_one(clip: Clip) -> list[dict[str, Any]]:
                rows = self._name_tracks(clip, logs[clip.key], roster, threshold)
                advance(1)
                return rows

            rows = [row for found in ctx.map_here(identify_one, listed) for row in found]
        lost = sorted(logs.keys() - {row["clip"] for row in rows})
        nothing_read = bool(lost) and not rows and not any(logs[key].searched for key in lost)
        tell_user(logs, lost, fatal=nothing_read)
        return rows

    def _name_tracks(
        self, clip: Clip, log: ReadLog, roster: Roster, threshold: float
    ) -> list[dict[str, Any]]:
        found = list[dict[str, Any]]()
        for track in self._fitted.reader.tracks(clip, log):
            person, score = self._nearest(self._fitted.describe([track.faces], [clip.key]), roster)
            subject = person if score >= threshold else None
            times = {"start": round(track.start, 3), "end": round(track.end, 3)}
            found.append({**times, "subject": subject, "score": score})
        found.sort(key=lambda row: row["start"])
        return [{"clip": clip.key, "track": number, **row} for number, row in enumerate(found, 1)]

    def _nearest(self, probe: SetModels, roster: Roster) -> tuple[str, float]:
        enrolled, pipeline = self._enrolled, self._fitted.pipeline
        if enrolled is None or enrolled[0] is not roster:
            self._enrolled = enrolled = roster, pipeline.enroll(roster.described)
        scores = pipeline.match(probe, enrolled[1])[0]
        best = int(scores.argmax())
        return roster.entries[best].person, float(scores[best])

    def _not_yet_enrolled(self, people: Sequence[str], digests: Sequence[str]) -> list[int]:
        known = {(composed(entry.person), entry.digest) for entry in self._entries}
        fresh = []
        for position, pair in enumerate(zip(map(composed, people), digests, strict=True)):
            if pair not in known:
                known.add(pair)
                fresh.append(position)
        return fresh

    def _spellings(self) -> dict[str, str]:
        """The enrolled names by their composed form."""
        return {composed(person): person for person in self.people}

    @property
    def _entries(self) -> Iterable[Entry]:
        return roster.entries if (roster := self._roster) else ()

    @property
    def _lock(self) -> "threading.RLock":
        return _LOCKS.setdefault(self, threading.RLock())

    @property
    def _registrar(self) -> Registrar:
        return Registrar(self._fitted.pipeline, self._fitted.state["calibration"], self._fitted.ctx)

    def _threshold(self, roster: Roster | None, far: float) -> float:
        if roster and 0 < far < 1 / MOST_STRANGERS:  # too rare for the sample to show
            roster = self._registrar.completed(roster, len(roster.entries))
        scores = roster.as_strangers if roster else np.empty(0)
        what = "enrolled sets that can stand for a stranger"
        return threshold_at(far, scores[np.isfinite(scores)], what, "Enrol more people or clips.")
