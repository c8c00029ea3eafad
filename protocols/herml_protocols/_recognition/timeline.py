"""`timeline.html`: who appears when, on one page that needs no network and runs no script."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._media.read_log import ReadLog
from .._runtime.messages import clock, printable
from .._runtime.pages import page_template
from .naming import Namer, Sighting, colours_of

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 6
_STILL_SECONDS = 1.0  # the room that a clip with no times takes on the axis


class _Stretch(NamedTuple):
    """Of the axis, along which the clips lie end to end."""

    start: float
    end: float


class _Appearance(NamedTuple):
    sighting: Sighting
    place: _Stretch


@dataclass
class _Lane:
    first: Sighting
    appearances: list[_Appearance] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """In view. A moment at which two faces have this name counts once."""
        total = reached = 0.0
        for start, end in sorted(each.place for each in self.appearances if each.sighting.span.end):
            total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
        return total

    @property
    def portrait(self) -> bytes | None:
        sightings = (each.sighting for each in self.appearances)
        return max(sightings, key=lambda each: len(each.boxes)).portrait


def render_timeline(
    lengths: Sequence[tuple[str, float]],
    found: Sequence[Sequence[Sighting]],
    namer: Namer,
    logs: Mapping[str, ReadLog] | None,
) -> str:
    """`lengths` has each clip's key, and its seconds or 0. An interrupted run has no `logs`."""
    lanes: dict[tuple[str | None, str | None], _Lane] = {}
    clips, offset = [], 0.0
    for (key, declared), sightings in zip(lengths, found, strict=True):
        length = max(declared, *(each.span.end for each in sightings), 0.0)
        for each in sorted(sightings, key=lambda each: each.span.start):
            end = each.span.end if length else _STILL_SECONDS
            lane = lanes.setdefault((each.subject, each.stranger), _Lane(each))
            lane.appearances.append(
                _Appearance(each, _Stretch(offset + each.span.start, offset + end))
            )
        clips.append((key, _Stretch(offset, offset := offset + (length or _STILL_SECONDS)), length))
    seen = {each.span.clip for sightings in found for each in sightings}
    template = page_template(
        __package__,
        "timeline.html",
        clock=clock,
        text=printable,
        share=lambda seconds: f"{100 * seconds / offset:.3f}%",
        source=lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
    )
    return template.render(
        lanes=sorted(lanes.values(), key=lambda lane: (not lane.first.subject, -lane.seconds)),
        clips=clips,
        ticks=_ticks(clips[0][2]) if len(clips) == 1 else [],
        seconds=sum(length for *_, length in clips),
        colours=colours_of(found),
        unseen=sum((person, None) not in lanes for person in namer.roster.people),
        basis=namer.basis,
        threshold=namer.threshold if math.isfinite(namer.threshold) else None,
        is_whole=logs is not None,
        notes=[
            (key, note) for key, log in (logs or {}).items() for note in _notes(log, key in seen)
        ],
    )


def _notes(log: ReadLog, has_faces: bool) -> list[str]:
    if has_faces:
        return list(dict.fromkeys(log.notes))
    return ["no face was found" if log.searched and not log.has_failed else "it could not be read"]


def _ticks(seconds: float) -> range:
    least = seconds / _MOST_TICKS
    step = next((s for s in _TICK_SECONDS if s >= least), 3600 * math.ceil(least / 3600))
    return range(0, math.ceil(0.95 * seconds), step)  # a later label would leave the page
