"""What `identify --out` writes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._formats.tables import as_csv
from .._media.clips import Clip, Video
from .._media.files import LONGEST_STEM
from .._media.read_log import ReadLog
from .._media.video import UnreadableVideoError, is_stream
from .._runtime.messages import leave_out, some_of
from .._runtime.owned import OwnedFolder
from ..hookspecs import Context, HermlError, warn
from .clip_progress import STEPS_A_CLIP, advancing, length_of
from .naming import Namer, Sighting, colours_of

PAGE, TABLE = "timeline.html", "timeline.csv"
PORTRAIT_SIDE = 128
_ANNOTATED = "-annotated.mp4"
_COLUMNS = ("clip", "track", "start", "end", "subject", "stranger", "score")

Found = Sequence[Sequence[Sighting]]
"""Each clip's."""


class TimelineFolder:
    def __init__(self, folder: OwnedFolder, clips: Sequence[Clip], videos: dict[int, str]) -> None:
        self._folder, self._clips, self._videos = folder, clips, videos

    @classmethod
    @contextmanager
    def open(cls, path: Path, clips: Sequence[Clip], annotate: bool) -> Iterator["TimelineFolder"]:
        """All that could be refused is refused here, before any frame is read."""
        videos = _video_names(clips) if annotate else {}
        with OwnedFolder.open(path, private=True) as folder:
            folder.claim([PAGE, TABLE, *videos.values()])
            if taken := _inputs_in(path, clips) & {*videos.values()}:
                raise HermlError(f"--out {path} would replace the input {some_of(taken)}.")
            yield cls(folder, clips, videos)

    def write_timeline(
        self, found: Found, namer: Namer, logs: Mapping[str, ReadLog] | None
    ) -> None:
        """Without `logs`, reading was interrupted."""
        from .timeline import render_timeline

        folder = self._folder
        rows = (
            [row[name] for name in _COLUMNS] for each in found for row in map(Sighting.row, each)
        )
        lengths = [(clip.key, length_of(clip) if logs else 0.0) for clip in self._clips]
        texts = {
            TABLE: as_csv([_COLUMNS, *rows]),
            PAGE: render_timeline(lengths, found, namer, logs),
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

        colours = colours_of(found)
        with ctx.progress("Annotating", STEPS_A_CLIP * len(self._videos)) as advance:
            for position, name in self._videos.items():
                with advancing(self._clips[position], advance) as video:
                    assert isinstance(video, Video)
                    try:
                        with self._folder.stage_private(name) as file:
                            annotate(video, found[position], colours, file)
                    except UnreadableVideoError as error:
                        leave_out(f"{video.key} cannot be annotated: {error}.")
                self._folder.commit()


def _video_names(clips: Sequence[Clip]) -> dict[int, str]:
    """Those of the annotated copies, by the clip's position."""
    videos = {n: clip.files[0] for n, clip in enumerate(clips) if isinstance(clip, Video)}
    if streams := list(filter(is_stream, videos.values())):
        raise HermlError(f"--annotate reads a video twice, so {streams[0]} must be a file.")
    if others := [clip.key for n, clip in enumerate(clips) if n not in videos]:
        warn(f"--annotate makes no copy of what is not a video: {some_of(others)}.")
    stems = {n: path.stem[:LONGEST_STEM] for n, path in videos.items()}
    are_distinct = len({stem.casefold() for stem in stems.values()}) == len(stems)
    return {n: f"{n + 1}-" * (not are_distinct) + stem + _ANNOTATED for n, stem in stems.items()}


def _inputs_in(folder: Path, clips: Sequence[Clip]) -> set[str]:
    files = (clip.files[0].resolve() for clip in clips if isinstance(clip, Video))
    return {file.name for file in files if file.parent == folder.resolve()}
