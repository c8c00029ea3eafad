"""One run of `identify`: from clips to rows, and to a folder to look at."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._media.clips import Clip, Video
from .._media.read_log import ReadLog, noting_failure, tell_user
from .._media.video import is_stream
from .._runtime.threads import Cores
from ..hookspecs import HermlError, single_threaded_blas, warn
from .clip_progress import STEPS_A_CLIP, advancing, reporting
from .naming import Namer, NamesInView, Row, Sighting, settle_names
from .stranger_labels import StrangerLabels
from .timeline_folder import PORTRAIT_SIDE, TimelineFolder

_SECONDS_FOR_OPEN_TRACKS = 3


class Identification:
    def __init__(self, namer: Namer, labels: StrangerLabels, clips: Sequence[Clip]) -> None:
        self.namer, self._labels, self._clips = namer, labels, clips
        self._logs = {clip.key: ReadLog() for clip in clips}
        self._found: list[list[Sighting]] = [[] for _ in clips]
        self._has_faces: set[str] = set()
        self._failures: list[Exception] = []
        self._one_at_a_time = threading.RLock()

    def rows(self) -> list[Row]:
        """Those that `run` has kept, however it ended."""
        return [sighting.row() for found in self._found for sighting in found]

    @single_threaded_blas()
    def run(
        self,
        out: str | Path | None = None,
        annotate: bool = False,
        on_row: Callable[[Row], object] | None = None,
    ) -> None:
        """With `on_row`, files are read in turn, and rows are kept only for `out`."""
        if annotate and out is None:
            raise HermlError("--annotate needs --out, the folder for its videos.")
        opened = TimelineFolder.open(Path(out), self._clips, annotate) if out else nullcontext()
        with opened as folder:
            side = PORTRAIT_SIDE if folder else 0
            try:
                self._tell_as_found(on_row, side) if on_row else self._gather(side)
                self._tell_user()
            except BaseException:
                if folder and self._has_faces:
                    try:
                        folder.write_timeline(self._found, self.namer, None)
                    except HermlError as error:  # what ended the run is the error to raise
                        warn(str(error))
                raise
            if folder:
                folder.write_timeline(self._found, self.namer, self._logs)
                folder.write_videos(self._found, self.namer.fitted.ctx)

    def watch(self) -> Iterator[Row]:
        """The rows of its one clip as they are found, with nothing kept."""
        yield from (self._labelled(each).row() for each in self._live(self._clips[0], 0))
        self._tell_user()

    def _tell_as_found(self, on_row: Callable[[Row], object], portrait_side: int) -> None:
        def read(position: int) -> None:
            for sighting in self._whatever_fails(self._clips[position], portrait_side, live=True):
                with self._one_at_a_time:
                    self._labelled(sighting)
                    if portrait_side and not sighting.goes_on:
                        self._found[position].append(sighting)
                    on_row(sighting.row())

        self._read_all(read, lambda function, positions: list(map(function, positions)))

    def _gather(self, portrait_side: int) -> None:
        ctx, gathered = self.namer.fitted.ctx, [list[Sighting]() for _ in self._clips]
        try:
            with ctx.progress("Identifying", STEPS_A_CLIP * len(self._clips)) as advance:

                def read(position: int) -> None:
                    with advancing(self._clips[position], advance) as clip:
                        for sighting in self._whatever_fails(clip, portrait_side, live=False):
                            gathered[position].append(sighting)

                self._read_all(read, ctx.map_here)
        finally:
            self._found = list(map(list, gathered))  # a cancelled thread may still add to those
            self._put_in_order()

    def _read_all(self, read_one: Callable[[int], None], map_files: Callable[..., object]) -> None:
        """A stream cannot wait its turn, so each has a thread of its own."""
        files, tasks, busy = list[int](), list[Callable[[], object]](), set[int]()

        def read(position: int) -> None:
            busy.add(position)
            try:
                read_one(position)
            finally:
                busy.remove(position)

        for position, clip in enumerate(self._clips):
            if isinstance(clip, Video) and is_stream(clip.files[0]):
                tasks.append(partial(read, position))
            else:
                files.append(position)
        tasks += [partial(map_files, read, files)] * bool(files)
        try:
            Cores(max(1, len(tasks))).map(lambda task: task(), tasks)
        finally:  # an interrupt does not wait for the other threads, which still have open tracks
            deadline = time.monotonic() + _SECONDS_FOR_OPEN_TRACKS
            while busy and time.monotonic() < deadline:
                time.sleep(0.01)

    def _whatever_fails(self, clip: Clip, portrait_side: int, live: bool) -> Iterator[Sighting]:
        with noting_failure(log := self._logs[clip.key], self._failures):
            found = (
                self._live(clip, portrait_side)
                if live
                else self.namer.sightings(clip, log, portrait_side)
            )
            for sighting in found:
                self._has_faces.add(clip.key)
                yield sighting

    def _live(self, clip: Clip, portrait_side: int) -> Iterator[Sighting]:
        """As tracks end, and provisional ones. It can only look back."""
        log = self._logs[clip.key]
        if isinstance(clip, Video):
            live = reporting(replace(clip, previews=True))
            yield from map(NamesInView().settled, self.namer.sightings(live, log, portrait_side))
        else:
            settle_names(found := list(self.namer.sightings(clip, log, portrait_side)))
            yield from found

    def _put_in_order(self) -> None:
        """Strangers are labelled in the order of a stream, and so for any number of threads."""
        for found in self._found:
            settle_names(found)
            for sighting in found:
                self._labelled(sighting)
            found.sort(key=lambda each: (each.span.start, each.number))
            for number, sighting in enumerate(found, 1):
                sighting.number = number

    def _labelled(self, sighting: Sighting) -> Sighting:
        self._has_faces.add(sighting.span.clip)
        if sighting.subject is None and sighting.probe is not None:
            sighting.stranger = self._labels.label(sighting.probe, sighting.span)
        sighting.probe = None
        return sighting

    def _tell_user(self) -> None:
        lost = sorted(self._logs.keys() - self._has_faces)
        logs = (self._logs[key] for key in lost)
        was_read = self._has_faces or any(log.searched and not log.has_failed for log in logs)
        if self._failures and not was_read:
            raise self._failures[0]
        tell_user(self._logs, lost, fatal=bool(lost) and not was_read)
