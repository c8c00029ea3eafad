"""`Gallery`: the people whom a model can name."""

import copy
import math
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from .._media.clips import Clip, Frames
from .._plugins.host import Host, Options
from .._runtime.messages import inform, some_of
from .._scoring.impostors import DEFAULT_FAR, require_rate
from ..hookspecs import HermlError, SetModels, State, single_threaded_blas, warn
from .calibration import Calibration, calibrate
from .enrolment import Applicants, not_yet_enrolled, read_applicants, read_strangers
from .files import check_target, locked, read_file, write_file
from .fitted import Fitted
from .identification import Identification
from .inputs import AnyClip, Data, labelled, of_strangers, sound_part
from .model import Model, fitted_of
from .naming import Namer
from .roster import Entry, Roster, absent, clips_of, composed, entries_of, spelling_of
from .stranger_labels import StrangerLabels
from .untrained import untrained

# Kept apart from the galleries, so that neither a copy nor a fork inherits a lock that is held.
_LOCKS: "WeakKeyDictionary[Gallery, threading.RLock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)

_EMPTY = "The gallery is empty. Enrol someone first."


@dataclass(eq=False)
class _Matching:
    """What is worked out once for a gallery's sets, until they change."""

    fitted: Fitted
    roster: Roster
    strangers: Roster | None

    @cached_property
    def templates(self) -> SetModels:
        return self.fitted.pipeline.enroll(self.roster.described)

    @cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.fitted, self.roster, self.templates, self.strangers)


class Gallery:
    """Enrolled people, with the model that compares them. A new one is empty.

    Without a `model`, it compares a pretrained network's vectors by their cosine, and takes the
    keywords of `Model.fit`. Threads may share one: changes take turns, and `identify` sees the
    gallery as it found it.
    """

    def __init__(self, model: Model | None = None, **options: Unpack[Options]) -> None:
        _refuse_both(model, options)
        self._model = model
        self._host = None if model else Host.of(options)  # the first clips settle the model
        self._roster: Roster | None = None
        self._strangers: Roster | None = None
        self._matching: _Matching | None = None

    @classmethod
    def load(cls, path: str | Path, **options: Unpack[Options]) -> "Gallery":
        """Open a gallery file. The keywords are those of `Model.load`."""
        state = read_file(Path(path), "gallery")
        model = Model(Fitted(state["model"], Host.of(options, state["model"]["seed"])))
        return cls(model)._with_sets(state)

    def _with_sets(self, state: State) -> "Gallery":
        if state["roster"]:
            self._roster = Roster.restore(state["roster"], self._fitted.pipeline)
        if state.get("strangers"):
            self._strangers = Roster.restore(state["strangers"], self._fitted.pipeline)
        return self

    def save(self, path: str | Path) -> None:
        """Write the gallery and its model, whole or not at all, for this user alone to read."""
        with self._lock:  # or an older state could be written last
            state = {
                "model": self._fitted.state,
                "roster": self._roster and self._roster.state(),
                "strangers": self._strangers and self._strangers.state(),
            }
            write_file(Path(path), "gallery", state)

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: str | Path,
        model: Model | None = None,
        *,
        replace_model: bool = False,
        create: bool = False,
        force: bool = False,
        **options: Unpack[Options],
    ) -> Iterator["Gallery"]:
        """The gallery in a file, saved when the block ends well. Other editors wait their turn.

        With a `model`, a missing file is created, and a gallery of another model is refused or,
        with `replace_model`, emptied. Without one, the keywords are those of `load`. With `create`,
        a missing or replaced gallery then needs no model either. A rebuilt gallery that lacks some
        of its people, or its strangers, is refused unless with `force`.
        """
        path = Path(path)
        _refuse_both(model, options)
        if replace_model and not (model or create):
            raise HermlError("replace_model needs a model, or create=True.")
        if not path.is_file():
            if not (model or create):
                raise HermlError(f"There is no gallery file {path}.")
            check_target(path, "gallery")
        with locked(path):
            is_new = not path.exists() or path.stat().st_size == 0
            if model or (create and (is_new or replace_model)):
                gallery = cls(model, **options)
                replaced = None if is_new else gallery._take_over(path, replace_model)
            else:
                gallery, replaced = cls.load(path, **options), None
            yield gallery
            if replaced and not force:
                gallery._refuse_losses(path, replaced)
            gallery.save(path)

    def _take_over(self, path: Path, replace_model: bool) -> State | None:
        """Adopt the file's sets or, if they are another model's, give its state."""
        state = read_file(path, "gallery")
        if self._model and state["model"]["id"] == self._fitted.state["id"]:
            self._set_training(state["model"]["training"])  # less those who were removed
            self._with_sets(state)
            return None
        if not replace_model:
            raise HermlError(
                f"{path} was built with another model. To rebuild it from the data given, add "
                "--replace-model."
            )
        return state

    def _refuse_losses(self, path: Path, replaced: State) -> None:
        now = set(map(composed, self.people))
        before = {e.person for e in entries_of(replaced["roster"])} if replaced["roster"] else ()
        losses = []
        if lost := sorted(person for person in before if composed(person) not in now):
            losses.append(f"{len(lost)} of its people ({some_of(lost, 50)})")
        if replaced.get("strangers") and not self._strangers:
            losses.append("its --strangers")
        if losses:
            raise HermlError(
                f"Rebuilt from this data, {path} would lose {' and '.join(losses)}. Give their "
                "clips again, or drop them with --force."
            )

    @property
    def model(self) -> Model:
        if self._model is None:
            raise HermlError(_EMPTY)
        return self._model

    @property
    def people(self) -> dict[str, int]:
        """Each enrolled person, with the number of their sets."""
        return dict(Counter(entry.person for entry in self._entries))

    def clips(self, person: str) -> list[str]:
        """The names of a person's clips, as `remove` takes them."""
        return clips_of(person, self._entries)

    @single_threaded_blas()
    def enroll(
        self,
        data: Data | AnyClip | None = None,
        name: str | None = None,
        *,
        strangers: Data | None = None,
        force: bool = False,
    ) -> dict[str, int]:
        """Add data as `Model.fit` takes it or, with a `name`, one person's clip or folder of clips.

        A folder of files that are named for their people serves too. A clip that its person has
        already is passed over. One that is probably misfiled is left out with a warning, unless
        with `force`. Gives the sets added for each person. `strangers` are other people's clips,
        on which the threshold is calibrated from then on.
        """
        if data is None and (strangers is None or name is not None):
            raise HermlError("Give DATA, the clips to enrol.")
        others, fresh = None if strangers is None else of_strangers(strangers), None
        if data is not None:
            dataset = labelled(data, name, for_gallery=True)
            with self._lock:
                if self._model is None and self._host:
                    self._model = Model(untrained(dataset := sound_part(dataset), self._host))
            if applicants := read_applicants(self._fitted, dataset, self._entries):
                fresh = applicants.roster if force else self._vetted(applicants)
        if others:
            enrolled = [*self._entries, *(fresh.entries if fresh else ())]
            self._strangers = read_strangers(self._fitted, others, enrolled)
        return self._add(fresh) if fresh else {}

    def _vetted(self, applicants: Applicants) -> Roster | None:
        reasons = dict(applicants.doubts(self._fitted, self._entries))
        if self._roster and self._fitted.has_network:
            now = self._now()
            misfiled = applicants.misfiled(now.fitted, now.roster, now.templates, now.calibration)
            reasons = dict(misfiled) | reasons
        return applicants.without(reasons)

    def _add(self, given: Roster) -> dict[str, int]:
        """Add those sets that no other thread has added while they were being read."""
        with self._lock:
            fresh = not_yet_enrolled([(e.person, e.digest) for e in given.entries], self._entries)
            spellings, added = {composed(person): person for person in self.people}, []
            owners = {entry.digest: entry.person for entry in self._entries}
            for entry in (given.entries[row] for row in fresh):
                if entry.digest in owners:
                    warn(f"{entry.key} is enrolled as {owners[entry.digest]} too.")
                person = spellings.setdefault(composed(entry.person), entry.person)
                added.append(replace(entry, person=person, key=f"{person}/{entry.clip}"))
            if added:
                more = Roster(added, given.described[fresh])
                self._roster = self._roster.joined(more) if self._roster else more
        return dict(Counter(entry.person for entry in added))

    def remove(self, person: str, clip: str | None = None) -> None:
        """Forget a person, wherever the gallery names them; or only one of their `clips`."""
        with self._lock:
            if clip is None:
                self._remove_person(person)
            else:
                self._remove_clip(person, clip)

    def _remove_clip(self, person: str, clip: str) -> None:
        own = self.clips(person)
        meant = map(composed, (clip, Path(clip).name, Path(clip).stem))  # its file serves too
        name = next((each for each in meant if each in own), None)
        if name is None or self._roster is None:
            raise HermlError(f"{person} has no clip {clip!r}, but has {some_of(own, 20)}.")
        leaving = spelling_of(person, self.people), name
        self._roster = self._roster.only((e.person, e.clip) != leaving for e in self._entries)

    def _remove_person(self, person: str) -> None:
        own = [entry for entry in self._entries if composed(entry.person) == composed(person)]
        known = [*own, Entry(person, "", "")]
        digests, training = {entry.digest for entry in own}, self._fitted.state["training"]
        trained = list(zip(training["people"], training["digests"], strict=True))
        names = {composed(person), *(composed(n) for n, digest in trained if digest in digests)}
        others = [(name, digest) for name, digest in trained if composed(name) not in names]
        is_stranger = self._strangers and spelling_of(person, self._strangers.people)
        if not (own or is_stranger or others != trained):
            raise absent(person, self._entries)
        self._strangers = self._strangers and self._strangers.without(known)
        if self._roster and own:
            self._roster = self._roster.only(e.person != own[0].person for e in self._entries)
        if others != trained:
            kept = {"people": [name for name, _ in others], "digests": [d for _, d in others]}
            self._set_training({**training, **kept})
            inform(
                f"The model no longer names {person}. Its metric was fitted on their clips, and "
                "stays as it is."
            )

    def _set_training(self, training: State) -> None:
        """In a model of this gallery's own, since others may share the one that it was given."""
        fitted = copy.copy(self._fitted)
        fitted.state = {**fitted.state, "training": training}
        self._model = Model(fitted)

    def rename(self, old: str, new: str, *, force: bool = False) -> None:
        """Give a person another name. If someone has it already, `force` makes the two one."""
        if not new.strip():
            raise HermlError("A name must not be blank.")
        with self._lock:
            if self._roster is None or (person := spelling_of(old, self.people)) is None:
                raise absent(old, self._entries)
            bearer = spelling_of(new, self.people.keys() - {person})
            if bearer is not None and not force:
                raise HermlError(
                    f"{bearer} is enrolled already. To merge {person} into them for good, add "
                    "--force."
                )
            self._roster = self._roster.renamed(person, new if bearer is None else bearer)

    @single_threaded_blas()
    def threshold(self, far: float | None = None) -> float:
        """The least score that earns a name, if a share `far` of strangers may get one: 0.01."""
        return self._now().calibration.threshold(DEFAULT_FAR if far is None else far)

    def identify(
        self,
        clips: AnyClip | Iterable[AnyClip],
        far: float | None = None,
        *,
        threshold: float | None = None,
        out: str | Path | None = None,
        annotate: bool = False,
    ) -> list[dict[str, Any]]:
        """Each face track's `clip`, `track`, `start`, `end`, `subject`, `score` and `boxes`.

        The subject is the nearest person, or None for a stranger, who has a label in `stranger`.
        A share `far` of strangers get a name, by default 0.01, unless a `threshold` is given. The
        folder `out` gets a timeline and, with `annotate`, the videos with boxes and names.
        """
        job = identification_of(self, clips, far, threshold)
        job.run(out, annotate)
        return job.rows()

    def watch(
        self,
        frames: Iterable[Any],
        far: float | None = None,
        *,
        threshold: float | None = None,
        fps: float = 25.0,
    ) -> Iterator[dict[str, Any]]:
        """The rows of `identify` as their tracks end, for RGB frames that come `fps` a second.

        A track that goes on gives an earlier row too, in which `provisional` is true.
        """
        if not 0 < fps < math.inf:
            raise HermlError(f"fps is the frames' rate a second, such as 25; not {fps}.")
        clip = Frames("frames", (), pictures=frames, rate=fps)
        return self._identification([clip], far, threshold).watch()

    @single_threaded_blas()
    def _identification(
        self, clips: Sequence[Clip], far: float | None, threshold: float | None
    ) -> Identification:
        now, fitted = self._now(), self._fitted
        if threshold is None:
            require_rate(rate := DEFAULT_FAR if far is None else far)
            least, basis = (
                now.calibration.threshold(rate),
                f"for --far {rate:g}, by {now.calibration.basis}",
            )
            labels = StrangerLabels(
                fitted.pipeline, partial(now.calibration.between_probes.threshold_among, rate)
            )
        elif far is None:
            least, basis = fitted.checked_threshold(threshold), "as --threshold says"
            labels = StrangerLabels(fitted.pipeline, lambda *_: least)
        else:
            raise HermlError("--far and --threshold both set the threshold. Give one of them.")
        return Identification(Namer(fitted, now.roster, now.templates, least, basis), labels, clips)

    def _now(self) -> _Matching:
        roster, strangers, known = self._roster, self._strangers, self._matching
        if roster is None:
            raise HermlError(_EMPTY)
        if known is None or known.roster is not roster or known.strangers is not strangers:
            self._matching = known = _Matching(self._fitted, roster, strangers)
        return known

    @property
    def _fitted(self) -> Fitted:
        return fitted_of(self.model)

    @property
    def _entries(self) -> Sequence[Entry]:
        return roster.entries if (roster := self._roster) else ()

    @property
    def _lock(self) -> "threading.RLock":
        return _LOCKS.setdefault(self, threading.RLock())


def identification_of(
    gallery: Gallery, clips: AnyClip | Iterable[AnyClip], far: float | None, threshold: float | None
) -> Identification:
    """`identify` before it runs, for the command line, which prints rows even after Ctrl-C."""
    return gallery._identification(gallery._fitted.clips(clips, all_needed=False), far, threshold)


def _refuse_both(model: Model | None, options: Options) -> None:
    if model and options:
        raise TypeError(f"With a model, give {some_of(options)} to Model.load.")
