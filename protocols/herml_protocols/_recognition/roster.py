"""People's sets, as a gallery keeps them: those who are enrolled, or its strangers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from .._runtime.messages import some_of
from ..hookspecs import HermlError, Indices, SetModels, State
from ..pipeline import Pipeline


@dataclass(frozen=True)
class Entry:
    person: str
    key: str
    """`<person>/<clip>`."""
    digest: str
    is_still: bool = False
    """Whether the set is a single picture."""

    @property
    def clip(self) -> str:
        prefix = composed(f"{self.person}/")
        return composed(self.key).removeprefix(prefix)


@dataclass(frozen=True, eq=False)
class Roster:
    """It is never empty: None stands for that."""

    entries: Sequence[Entry]
    described: SetModels

    @classmethod
    def restore(cls, state: State, pipeline: Pipeline) -> "Roster":
        return cls(entries_of(state), pipeline.restore_models(state["described"]))

    def state(self) -> State:
        return {"entries": list(map(vars, self.entries)), "described": self.described.state()}

    @property
    def people(self) -> dict[str, int]:
        return dict(Counter(entry.person for entry in self.entries))

    def joined(self, more: "Roster") -> "Roster":
        described = SetModels.join([self.described, more.described])
        return Roster(_named_apart([*self.entries, *more.entries]), described)

    def take(self, rows: Indices) -> "Roster":
        return Roster([self.entries[row] for row in rows], self.described[rows])

    def only(self, kept: Iterable[bool]) -> "Roster | None":
        rows = np.flatnonzero(list(kept))
        return self.take(rows) if len(rows) else None

    def without(self, others: Sequence[Entry]) -> "Roster | None":
        """Less those people, and anyone who has one of their sets."""
        digests, names = {e.digest for e in others}, {composed(e.person) for e in others}
        names |= {composed(entry.person) for entry in self.entries if entry.digest in digests}
        return self.only(composed(entry.person) not in names for entry in self.entries)

    def renamed(self, person: str, name: str) -> "Roster":
        """If someone has that name, the two are merged, and a set of both is kept once."""
        theirs = {e.digest for e in self.entries if e.person == name != person}
        kept = np.array([e.person != person or e.digest not in theirs for e in self.entries])
        entries = (
            replace(e, person=name, key=e.key.replace(person, name)) if e.person == person else e
            for e in compress(self.entries, kept)
        )
        return Roster(_named_apart(entries), self.described[kept])


def entries_of(state: State) -> list[Entry]:
    """Those of a stored roster."""
    return _named_apart(
        Entry(each["person"], each["key"], each["digest"], each.get("is_still", False))
        for each in state["entries"]
    )


def _named_apart(entries: Iterable[Entry]) -> list[Entry]:
    """Clips from two folders may share a name, and each must be removable by itself."""
    named: dict[str, Entry] = {}
    copies = Counter[str]()
    for entry in entries:
        key = entry.key
        while key in named:
            copies[entry.key] += 1
            key = f"{entry.key}~{copies[entry.key] + 1}"
        named[key] = entry if key == entry.key else replace(entry, key=key)
    return list(named.values())


def clips_of(person: str, entries: Sequence[Entry]) -> list[str]:
    if own := [entry.clip for entry in entries if composed(entry.person) == composed(person)]:
        return own
    raise absent(person, entries)


def absent(person: str, entries: Sequence[Entry]) -> HermlError:
    people = dict.fromkeys(entry.person for entry in entries)
    return HermlError(f"{person!r} is not in the gallery, which has {some_of(people) or 'none'}.")


def spelling_of(person: str, people: Iterable[str]) -> str | None:
    """The name as it is spelt among these."""
    return next((each for each in people if composed(each) == composed(person)), None)


def composed(name: str) -> str:
    """File systems keep accents differently."""
    return unicodedata.normalize("NFC", name)
