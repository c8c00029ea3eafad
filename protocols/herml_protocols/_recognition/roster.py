"""The enrolled sets, and how well each would match if its person were a stranger."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..hookspecs import Floats, Indices, SetModels, State
from ..pipeline import Pipeline

_ROWS_AT_ONCE = 512
# Stand-ins replace a score only where both sets have one, so chance affects one pair in a hundred.
_NEAREST_SHARE = 0.1


@dataclass(frozen=True)
class Entry:
    person: str
    key: str
    digest: str
    stand_in: int
    """A training set of this person, whose held-out scores replace this set's; -1 if none."""


@dataclass(frozen=True, eq=False)
class Roster:
    entries: Sequence[Entry]
    described: SetModels
    as_strangers: Floats
    """Each set's best score against the sets of other people; -inf if there are none."""

    def state(self) -> State:
        return {
            "entries": [vars(entry) for entry in self.entries],
            "described": self.described.state(),
            "as_strangers": self.as_strangers,
        }


@dataclass(frozen=True)
class Registrar:
    """Makes rosters, and keeps their stranger scores true."""

    pipeline: Pipeline
    held_out: Floats | None
    """Among the training sets, which the model itself scores too cleanly."""

    def add(self, old: Roster | None, entries: Sequence[Entry], described: SetModels) -> Roster:
        roster = Roster(entries, described, np.empty(0))
        known = np.arange(len(old.entries) if old else 0)
        if old:
            joined = SetModels.join([old.described, described])
            roster = Roster([*old.entries, *entries], joined, np.empty(0))
        everyone = np.arange(len(roster.entries))
        new = everyone[len(known) :]
        best = self._best_of_others(roster, new, everyone)
        if old:
            raised = np.maximum(old.as_strangers, self._best_of_others(roster, known, new))
            best = np.append(raised, best)
        return replace(roster, as_strangers=best)

    def remove(self, old: Roster, person: str) -> Roster | None:
        kept = [row for row, entry in enumerate(old.entries) if entry.person != person]
        if not kept:
            return None
        return self.add(None, [old.entries[row] for row in kept], old.described[kept])

    def _best_of_others(self, roster: Roster, rows: Indices, columns: Indices) -> Floats:
        numbers: dict[str, int] = {}
        people = np.array([numbers.setdefault(e.person, len(numbers)) for e in roster.entries])
        stand_ins = np.array([entry.stand_in for entry in roster.entries])
        contents = np.unique([entry.digest for entry in roster.entries], return_inverse=True)[1]
        templates = self.pipeline.enroll(roster.described[columns])
        best = []
        for block in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            scores = self.pipeline.match(roster.described[block], templates)
            if self.held_out is not None:
                left, right = stand_ins[block], stand_ins[columns]
                trained = np.ix_(left >= 0, right >= 0)
                scores[trained] = self.held_out[np.ix_(left[left >= 0], right[right >= 0])]
            scores[people[block, None] == people[columns]] = -np.inf
            scores[contents[block, None] == contents[columns]] = -np.inf
            best.append(scores.max(axis=1))
        return np.concatenate(best)


def stand_ins(
    training: State, people: Sequence[str], digests: Sequence[str], likeness: Floats | None
) -> list[int]:
    """For each set, the training set that it is or else, in turn, those of its person; or -1.

    Two datasets may give one name to different people. So the set must also look like its
    namesake, by its row of `likeness` to each training person, or come with one of their sets.
    """
    by_digest = {digest: row for row, digest in enumerate(training["digests"])}
    by_person: dict[str, list[int]] = {}
    for row, person in enumerate(training["people"]):
        by_person.setdefault(composed(person), []).append(row)
    columns = {composed(name): k for k, name in enumerate(dict.fromkeys(training["people"]))}
    names = list(map(composed, people))
    proven = {
        name
        for name, digest in zip(names, digests, strict=True)
        if by_digest.get(digest) in by_person.get(name, ())
    }

    def is_namesake(row: int, name: str) -> bool:
        if likeness is None or name not in columns:
            return False
        return bool(np.mean(likeness[row] > likeness[row, columns[name]]) < _NEAREST_SHARE)

    chosen = []
    for turn, (name, digest) in enumerate(zip(names, digests, strict=True)):
        own = by_person[name] if name in proven or is_namesake(turn, name) else [-1]
        chosen.append(by_digest.get(digest, own[turn % len(own)]))
    return chosen


def composed(name: str) -> str:
    """File systems keep accents differently."""
    return unicodedata.normalize("NFC", name)
