"""Video, decoded as a stream of sampled, upright frames."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.extras import require_extra
from ..hookspecs import Array

_FEWEST_SAMPLES = 16  # a short clip is sampled more densely, to give about this many
# A cut changes a thumbnail by this many levels on average, and this many times the change before.
_CUT_LEVELS, _CUT_JUMP = 12, 3
_PLAYLIST_STARTS = (b"ffconcat", b"#EXTM3U")


class UnreadableVideoError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Sample:
    time: float
    """Seconds from the first frame."""
    image: Array
    """(height, width, 3) RGB."""
    after_cut: bool = False


def sample_video(path: Path, fps: float, notes: list[str]) -> Iterator[Sample]:
    """About `fps` frames a second, or all if it is 0. Damage is described in `notes`."""
    with _opened(path) as video:
        rate, interval = video.rate, 1 / fps if fps else 0.0
        if video.declared:
            interval = min(interval, video.declared / rate / _FEWEST_SAMPLES)

        cuts, after_cut = _CutFinder(), False
        count, origin, time, due = 0, None, 0.0, 0.0
        for count, frame in enumerate(video.frames(), 1):
            stamp = (count - 1) / rate if frame.time is None else frame.time
            origin = stamp if origin is None else origin
            time = stamp - origin if stamp - origin >= time else time + 1 / rate
            after_cut |= cuts.is_cut(video.thumbnail(frame))
            if time + 0.5 / rate >= due:
                yield Sample(time, video.upright(frame), after_cut)
                after_cut, due = False, max(due + interval, time)
        if count == 0:
            raise UnreadableVideoError("no frame of it can be decoded")
        if video.is_damaged(count):
            notes.append(f"only {count} of its {video.declared} declared frames could be read")


def numbered_frames(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, Array]]:
    """Those of the numbered frames, counted from 1, that the video has."""
    with _opened(path) as video:
        for number, frame in enumerate(islice(video.frames(), max(numbers)), 1):
            if number in numbers:
                yield number, video.upright(frame)


def count_samples(path: Path, fps: float) -> int:
    """About how many frames `sample_video` will give, by the file's header."""
    with _opened(path) as video:
        rate, declared = video.rate, video.declared
    sampled = max(_FEWEST_SAMPLES, round(declared * fps / rate)) if fps else declared
    return min(declared, sampled)


@contextmanager
def _opened(path: Path) -> Iterator["_Video"]:
    av = require_extra("av", "video", "Reading video")
    # Before version 19, PyAV refuses tags that are not UTF-8 unless told otherwise.
    lenient = {"metadata_errors": "replace"} if _major_version(av) < 19 else {}
    # FFmpeg is handed the open file and allowed no protocol, so it can open nothing else.
    sealed = {"protocol_whitelist": "none"}
    try:
        with path.open("rb") as file:
            if not (start := file.peek()):
                raise UnreadableVideoError("it is empty")
            if start.startswith(_PLAYLIST_STARTS):
                raise UnreadableVideoError("it is a playlist, which only names other files")
            with av.open(file, "r", container_options=sealed, **lenient) as container:
                yield _Video(av, container)
    except (av.FFmpegError, OSError) as error:
        raise UnreadableVideoError(error.strerror) from None


def _major_version(av: Any) -> int:
    return int(av.__version__.partition(".")[0])


class _Video:
    """An open file's main video stream. `seconds` and `declared` frames are 0 if unknown."""

    def __init__(self, av: Any, container: Any) -> None:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise UnreadableVideoError("it has no video stream that can be decoded")
        self._av, self._container, self._stream = av, container, stream
        self.rate = float(stream.average_rate or stream.guessed_rate or 25)
        own_seconds = float(stream.duration * stream.time_base) if stream.duration else 0.0
        self.seconds: float = own_seconds or (container.duration or 0) / av.time_base
        self._start = float((stream.start_time or 0) * stream.time_base) if own_seconds else 0.0
        timed = round(self.seconds * self.rate)
        # An MP4 counts the frames that its edit list hides; its duration leaves them out.
        is_trimmed = "mp4" in container.format.name and _falls_short(timed, stream.frames)
        self.declared: int = timed if is_trimmed else stream.frames or timed
        self._packets, self._end = 0, 0.0
        # PyAV's shared scaler keeps threads, for which a forked process would wait for ever.
        self._scaler, self._shrinker = (av.video.reformatter.VideoReformatter() for _ in range(2))
        self._one_thread = {"threads": 1} if _major_version(av) >= 17 else {}

    def frames(self) -> Iterator[Any]:
        """Every frame that can be decoded."""
        stream = self._stream
        # With no count of frames, the duration is the longest stream's, which may be the sound.
        streams = [stream] if stream.frames else list(self._container.streams)
        with suppress(self._av.FFmpegError):
            for packet in self._container.demux(streams):
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = float((stamp + (packet.duration or 0)) * packet.time_base)
                    self._end = max(self._end, end)
                if packet.stream.index == stream.index:
                    self._packets += bool(packet.size) and not packet.is_discard
                    with suppress(self._av.FFmpegError):
                        yield from packet.decode()

    def is_damaged(self, count: int) -> bool:
        """Whether `frames`, having given this many, lost some: undecodable, or cut off."""
        if not _falls_short(count, self.declared):
            return False
        lasted = self._end - self._start  # a variable rate fills the time with fewer frames
        ends_early = (
            _falls_short(lasted * self.rate, self.declared)
            if self._stream.frames
            else lasted + 1 / self.rate < 0.9 * self.seconds
        )
        return ends_early or _falls_short(count, self._packets)

    def upright(self, frame: Any) -> Array:
        """The frame as a player shows it: with square pixels, and turned or mirrored as tagged."""
        width = math.ceil(frame.width * (self._stream.sample_aspect_ratio or 1))
        image = self._rgb(self._scaler, frame, width=width, height=frame.height)
        try:  # `frame.side_data` would form a cycle, and keep each frame until the next collection
            matrix = self._av.sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
        except ValueError:  # older PyAV shows no side data if one kind is unknown to it
            matrix, image = None, np.rot90(image, round(frame.rotation / 90))
        if matrix is not None:
            # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                image, a, d = image.swapaxes(0, 1), c, b
            image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(image)

    def thumbnail(self, frame: Any) -> Array:
        return self._rgb(self._shrinker, frame, width=32, height=24, interpolation="AREA")

    def _rgb(self, scaler: Any, frame: Any, **how: object) -> Array:
        image: Array = scaler.reformat(
            frame, format="rgb24", **how, **self._one_thread
        ).to_ndarray()
        return image


def _falls_short(frames: float, expected: int) -> bool:
    return frames < 0.98 * expected - 2  # containers declare a few frames too many


class _CutFinder:
    """Tells where the scene changes, since a face in the same place is then someone else's."""

    def __init__(self) -> None:
        self._thumbnail: Array | None = None
        self._change = 0.0

    def is_cut(self, thumbnail: Array) -> bool:
        previous, self._thumbnail = self._thumbnail, thumbnail.astype(np.int16)
        if previous is None:
            return False
        before, self._change = self._change, float(np.abs(self._thumbnail - previous).mean())
        return self._change > max(_CUT_LEVELS, _CUT_JUMP * before)
