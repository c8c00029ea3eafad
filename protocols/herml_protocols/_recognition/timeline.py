"""What `identify --out` writes: a table, annotated videos, and a page of who appears when.

The page needs no network and runs no script.
"""

import base64
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, cycle
from pathlib import Path
from typing import NamedTuple

from .._formats.tables import as_csv
from .._media.clips import Clip, ReadLog
from .._media.files import LONGEST_STEM
from .._media.quality import POOR
from .._media.scanning import STEPS_A_CLIP, advancing
from .._media.video import UnreadableVideoError
from .._runtime.messages import clock, leave_out, printable, some_of
from .._runtime.owned import OwnedFolder
from ..hookspecs import Context, HermlError, warn
from .naming import Appearance, Row, Threshold

PAGE, TABLE = "timeline.html", "timeline.csv"
PORTRAIT_SIDE = 128
_ANNOTATED = "-annotated.mp4"
_COLUMNS = ("clip", "track", "start", "end", "subject", "stranger", "score", "quality", "via")
_CANDIDATES = ("first", "first_score", "second", "second_score", "third", "third_score")
# Dark enough to carry white text.
_PALETTE = ("#0072b2", "#c24e00", "#00805c", "#a8427f", "#8a6500", "#5b4bb7", "#00798c", "#b3262e")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 6
_STILL_SECONDS = 1.0  # the room that a clip with no times takes on the axis

Found = Sequence[Sequence[Appearance]]
"""Each clip's."""


class Timeline:
    def __init__(self, folder: OwnedFolder, clips: Sequence[Clip], videos: dict[int, str]) -> None:
        self._folder, self._clips, self._videos = folder, clips, videos

    @classmethod
    @contextmanager
    def open(cls, path: Path, clips: Sequence[Clip], annotate: bool) -> Iterator["Timeline"]:
        """All that could be refused is refused here, before any frame is read."""
        videos = _video_names(clips) if annotate else {}
        with OwnedFolder.open(path, private=True) as folder:
            folder.claim([PAGE, TABLE, *videos.values()])
            if taken := _inputs_in(path, clips) & {*videos.values()}:
                raise HermlError(f"--out {path} would replace the input {some_of(taken)}.")
            yield cls(folder, clips, videos)

    def write(
        self,
        found: Found,
        people: Collection[str],
        threshold: Threshold,
        logs: Sequence[ReadLog] | None,
    ) -> None:
        """Without `logs`, reading was interrupted."""
        folder = self._folder
        rows = (_cells(appearance.row()) for each in found for appearance in each)
        lengths = [(clip.key, clip.seconds() if logs else 0.0) for clip in self._clips]
        texts = {
            TABLE: as_csv([_COLUMNS + _CANDIDATES, *rows]),
            PAGE: _page(lengths, found, people, threshold, logs),
        }
        failures, inputs = list[HermlError](), _inputs_in(folder.path, self._clips)
        for name, text in texts.items():
            try:
                with folder.stage_private(name) as file:
                    file.write(text.encode(errors="backslashreplace"))
            except HermlError as error:  # the table may fit where the page does not
                failures.append(error)
        if len(failures) < len(texts):
            copies = [name for name in folder.recorded if name.endswith(_ANNOTATED)]
            folder.commit([*texts, *(name for name in copies if name not in inputs)])
        if failures:
            raise failures[0]

    def write_videos(self, found: Found, ctx: Context) -> None:
        if not self._videos:
            return
        from .annotation import annotate

        colours = _colours_of(found)
        with ctx.progress("Annotating", STEPS_A_CLIP * len(self._videos)) as advance:
            for position, name in self._videos.items():
                with advancing(self._clips[position], advance) as video:
                    try:
                        with self._folder.stage_private(name) as file:
                            annotate(video, found[position], colours, file)
                    except UnreadableVideoError as error:
                        leave_out(f"{video.key} cannot be annotated: {error}.")
                self._folder.commit()


def _cells(row: Row) -> list[object]:
    nearest = [cell for candidate in row["candidates"] for cell in candidate]
    return [*map(row.get, _COLUMNS), *nearest, *[None] * (len(_CANDIDATES) - len(nearest))]


def _video_names(clips: Sequence[Clip]) -> dict[int, str]:
    """Those of the annotated copies, by the clip's position."""
    videos = {n: clip.files[0] for n, clip in enumerate(clips) if clip.is_video}
    if streams := [clip.files[0] for clip in clips if clip.is_stream]:
        raise HermlError(f"--annotate reads a video twice, so {streams[0]} must be a file.")
    if others := [clip.key for n, clip in enumerate(clips) if n not in videos]:
        warn(f"--annotate makes no copy of what is not a video: {some_of(others)}.")
    stems = {n: path.stem[:LONGEST_STEM] for n, path in videos.items()}
    are_distinct = len({stem.casefold() for stem in stems.values()}) == len(stems)
    return {n: f"{n + 1}-" * (not are_distinct) + stem + _ANNOTATED for n, stem in stems.items()}


def _inputs_in(folder: Path, clips: Sequence[Clip]) -> set[str]:
    files = (clip.files[0].resolve() for clip in clips if clip.is_video)
    return {file.name for file in files if file.parent == folder.resolve()}


def _colours_of(found: Found) -> dict[str | None, str]:
    """By subject, for the page and the video alike. Strangers are grey."""
    people = dict.fromkeys(each.subject for clip in found for each in clip if each.subject)
    return dict(zip(people, cycle(_PALETTE), strict=False)) | {None: "#666666"}


class _Stretch(NamedTuple):
    """Of the axis, along which the clips lie end to end."""

    start: float
    end: float


class _Bar(NamedTuple):
    appearance: Appearance
    place: _Stretch


@dataclass
class _Lane:
    first: Appearance
    bars: list[_Bar] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """In view. A moment at which two faces have this name counts once."""
        total = reached = 0.0
        for start, end in sorted(each.place for each in self.bars if each.appearance.span.end):
            total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
        return total

    @property
    def portrait(self) -> bytes | None:
        appearances = (each.appearance for each in self.bars)
        return max(appearances, key=lambda each: len(each.boxes)).portrait


def _page(
    lengths: Sequence[tuple[str, float]],
    found: Found,
    people: Collection[str],
    threshold: Threshold,
    logs: Sequence[ReadLog] | None,
) -> str:
    """`lengths` has each clip's key, and its seconds or 0. An interrupted run has no `logs`."""
    from .._runtime.pages import page_template

    lanes: dict[tuple[str | None, str | None], _Lane] = {}
    clips, offset = [], 0.0
    for (key, declared), appearances in zip(lengths, found, strict=True):
        length = max(declared, *(each.span.end for each in appearances), 0.0)
        for each in sorted(appearances, key=lambda each: each.span.start):
            end = each.span.end if length else _STILL_SECONDS
            lane = lanes.setdefault((each.subject, each.stranger), _Lane(each))
            lane.bars.append(_Bar(each, _Stretch(offset + each.span.start, offset + end)))
        clips.append((key, _Stretch(offset, offset := offset + (length or _STILL_SECONDS)), length))
    logs_by_key = dict(zip((key for key, _ in lengths), logs or (), strict=False))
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
        colours=_colours_of(found),
        anchors={each: f"face-{n}" for n, each in enumerate(chain(*found), 1)},
        poor=POOR,
        unseen=sum((person, None) not in lanes for person in people),
        basis=threshold.basis,
        threshold=threshold.score if math.isfinite(threshold.score) else None,
        is_whole=logs is not None,
        notes=[(key, note) for key, log in logs_by_key.items() for note in _notes(log)],
    )


def _notes(log: ReadLog) -> list[str]:
    if log.has_tracks:
        return list(dict.fromkeys(log.notes))
    return ["no face was found" if log.shows_no_face else "it could not be read"]


def _ticks(seconds: float) -> range:
    least = seconds / _MOST_TICKS
    step = next((s for s in _TICK_SECONDS if s >= least), 3600 * math.ceil(least / 3600))
    return range(0, math.ceil(0.95 * seconds), step)  # a later label would leave the page
