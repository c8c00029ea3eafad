"""From labelled clips to the sets that a gallery keeps, less those that would spoil it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .._media.clips import digest_sets
from .._media.faces import is_clear
from .._media.read_log import Look
from .._media.reader import ReadSets
from .._runtime.messages import inform, leave_out, some_of
from .._scoring.impostors import DEFAULT_FAR
from ..hookspecs import Dataset, Floats, HermlError, SetModels, Supervision
from .albums import persons_of
from .calibration import Calibration
from .fitted import Fitted
from .inputs import sound_part
from .roster import Entry, Roster, composed

# A new person is taken for an enrolled one at a stricter rate than a probe is named, since that
# turns them away. A clip is unlike its person if it scores less than this share of strangers do.
_FAR_OF_A_NEWCOMER, _FAR_OF_AN_UNLIKE_CLIP = 0.002, 0.05
_LEAST_SHARE_OF_ONE_PERSON = 0.7
_SETS_AT_ONCE = 100


@dataclass(frozen=True, eq=False)
class Applicants:
    """Sets that have been read, and not yet enrolled."""

    roster: Roster
    read: ReadSets

    def doubts(self, fitted: Fitted, enrolled: Sequence[Entry]) -> Iterator[tuple[int, str]]:
        """What is amiss with a clip by itself, by its row. Features are taken as given."""
        owners = {entry.digest: entry.person for entry in enrolled}
        for row, (entry, faces) in enumerate(zip(self.roster.entries, self.read.sets, strict=True)):
            if faces.frames.ndim <= 2:
                continue
            if entry.digest in owners:
                yield row, f"it is enrolled as {owners[entry.digest]}"
            elif self.read.logs[entry.key].is_ambiguous:
                yield row, "it shows two faces that are about equally prominent"
            elif fitted.has_network and self._shows_several(row, fitted):
                yield row, "its pictures show several people"

    def misfiled(
        self, fitted: Fitted, enrolled: Roster, templates: SetModels, calibration: Calibration
    ) -> Iterator[tuple[int, str]]:
        """The clear faces that the gallery would give another name, or not their own."""
        names = np.array([composed(entry.person) for entry in enrolled.entries])
        named, surely_named = map(calibration.threshold, (DEFAULT_FAR, _FAR_OF_A_NEWCOMER))

        def fault(entry: Entry, scores: Floats) -> str | None:
            own, nearest = scores[names == composed(entry.person)], int(scores.argmax())
            is_other = names[nearest] != composed(entry.person)
            if is_other and scores[nearest] >= (named if len(own) else surely_named):
                return f"it looks like {enrolled.entries[nearest].person}, at {scores[nearest]:.3g}"
            if len(own) and own.max() < calibration.threshold_for_one(
                _FAR_OF_AN_UNLIKE_CLIP, len(own)
            ):
                return f"it is no more like {entry.person} than strangers are, at {own.max():.3g}"
            return None

        rows = np.flatnonzero([self._is_clear(row) for row in range(len(self.read.sets))])
        for block in filter(len, np.split(rows, range(_SETS_AT_ONCE, len(rows), _SETS_AT_ONCE))):
            matches = fitted.pipeline.match(self.roster.described[block], templates)
            for row, scores in zip(block.tolist(), matches, strict=True):
                if reason := fault(self.roster.entries[row], scores):
                    yield row, reason

    def without(self, reasons: dict[int, str]) -> Roster | None:
        for row, reason in sorted(reasons.items()):
            leave_out(f"{self.roster.entries[row].key} is left out: {reason}. --force enrols it.")
        return self.roster.only(row not in reasons for row in range(len(self.roster.entries)))

    def _is_clear(self, row: int) -> bool:
        faces, log = self.read.sets[row], self.read.logs[self.read.keys[row]]
        return faces.frames.ndim > 2 and log.look != Look.TINY and is_clear(faces, log.face_width)

    def _shows_several(self, row: int, fitted: Fitted) -> bool:
        faces, key = self.read.sets[row], self.read.keys[row]
        if len(faces) == 1 or self.read.logs[key].is_video or not self._is_clear(row):
            return False
        each = np.arange(len(faces))
        clear = np.array([is_clear(faces.take([position]), None) for position in each])
        people = persons_of(fitted.encoded(faces, key).frames, each, clear, fitted)
        return bool(np.bincount(people).max() < _LEAST_SHARE_OF_ONE_PERSON * len(faces))


def read_applicants(
    fitted: Fitted, dataset: Dataset, enrolled: Sequence[Entry]
) -> Applicants | None:
    """Of the clips that are not `enrolled` already, if any of those can be read."""
    dataset = fitted.dataset(sound_part(dataset, fitted.dimension))
    digest_of = digest_sets(dataset, range(len(dataset.keys)), fitted.ctx)
    given = list(zip(dataset.people, digest_of.values(), strict=True))
    if not (fresh := not_yet_enrolled(given, enrolled)):
        return None
    _check_training_clips(fitted, [digest for _, digest in given])
    has_known = len(fresh) < len(set(given))
    read = fitted.reader.read(dataset, fresh, needs_faces=True, may_be_empty=has_known)
    if not read.sets:
        return None
    people, digests = zip(*(given[position] for position in read.positions), strict=True)
    are_stills = (len(each) == 1 for each in read.sets)
    entries = list(map(Entry, people, read.keys, digests, are_stills))
    return Applicants(Roster(entries, fitted.describe(read.sets, read.keys)), read)


def _check_training_clips(fitted: Fitted, digests: Sequence[str]) -> None:
    """Not every learner can match against the sets that it was trained on."""
    training = fitted.state["training"]
    if not set(training["digests"]).isdisjoint(digests):
        supervision = Supervision.from_labels(training["people"], same_people=True)
        if supervision.has_both_kinds:  # it may lack some by now, if people were removed
            fitted.pipeline.check(supervision)


def not_yet_enrolled(sets: Iterable[tuple[str, str]], enrolled: Iterable[Entry]) -> list[int]:
    """The positions of those among the sets, each given as its person and digest."""
    known = {(composed(entry.person), entry.digest) for entry in enrolled}
    fresh = []
    for position, (person, digest) in enumerate(sets):
        if (pair := (composed(person), digest)) not in known:
            known.add(pair)
            fresh.append(position)
    return fresh


def read_strangers(fitted: Fitted, dataset: Dataset, enrolled: Sequence[Entry]) -> Roster:
    given = read_applicants(fitted, dataset, ())
    if not given or not (strangers := given.roster.without(enrolled)):
        raise HermlError("Everyone in --strangers is enrolled. Give other people's clips.")
    if known := sorted(given.roster.people.keys() - strangers.people.keys()):
        inform(
            f"{len(known)} of --strangers have an enrolled name or clip, and do not count: "
            f"{some_of(known)}."
        )
    return strangers
