"""Video, decoded as a stream of sampled, upright frames."""

import math
import sys
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .._runtime.extras import require_extra
from .._runtime.messages import clock
from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array
from .pipes import STDIN, Pipe, as_they_come, opened_pipe
from .playback import HDR_TRANSFERS, OWN_MATRICES, Stamped, mended, to_ordinary_rgb
from .sampling import LONGEST_GAP, THUMBNAIL, Frame, Sample, sampled

_FEWEST_SAMPLES = 16  # a short clip is sampled more densely, to give about this many
# FFmpeg would otherwise hold back the first five seconds of a pipe, to study them.
_PROMPT = {"analyzeduration": "500000"}
_PLAYLIST_STARTS = (b"ffconcat", b"#EXTM3U")
_MOST_RETRIES = 100  # of a read that fails and gets no further
_MOST_OVERHEAD = 4096  # bytes between two packets of Matroska or FLV
_SCALERS_MATRICES, _BT2020 = (0, 1, 2, 4, 5, 6, 7, 9), 9  # as H.273 numbers them
_FULL_RANGE = 2
# The scaler's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND. Its shortcuts would leave HDR blotchy.
_PRECISELY = 0x2 | 0x2000 | 0x40000


class UnreadableVideoError(Exception):
    pass


def is_stream(path: Path) -> bool:
    """Whether it can be read only once."""
    return path == STDIN or path.is_fifo()


def sample_video(path: Path, fps: float, notes: list[str]) -> Iterator[Sample]:
    """About `fps` frames a second, or all if it is 0. Damage is described in `notes`."""
    interval = 1 / fps if fps else 0.0
    read = partial(_samples, path, interval, notes)
    return _through_stalls(as_they_come(read), interval) if is_stream(path) else read(None)


def _samples(
    path: Path, interval: float, notes: list[str], abandoned: Event | None
) -> Generator[Sample, None, None]:
    with opened_video(path, abandoned) as video:
        if video.declared:
            interval = min(interval, video.declared / video.rate / _FEWEST_SAMPLES)
        frames = (
            Frame(elapsed, video.thumbnail(picture), partial(video.upright, picture), video.lead)
            for elapsed, picture in video.played()
        )
        yield from sampled(frames, video.rate, interval)
    if not video.count:
        hint = "; a pipe needs a format such as MPEG-TS or Matroska" * is_stream(path)
        raise UnreadableVideoError(f"no frame of it can be decoded{hint}")
    if video.lacks_frames():
        notes.append(f"only {video.count} of its {video.declared} declared frames could be read")
    elif video.damaged_at is not None:
        notes.append(f"it is damaged, first near {clock(video.damaged_at)}; the rest was read")


def _through_stalls(
    arrivals: Generator[Sample | float, None, None], interval: float
) -> Iterator[Sample]:
    last: Sample | None = None
    with closing(arrivals):
        for arrival in arrivals:
            if isinstance(arrival, Sample):
                interval = arrival.time - last.time if last else interval  # a slow camera's is long
                yield (last := arrival)
            elif last and not last.is_stalled and arrival > interval + LONGEST_GAP:
                yield (last := replace(last, is_stalled=True))


def numbered_frames(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, Array]]:
    """Those of the numbered frames, counted from 1, that the video has."""
    with opened_video(path) as video:
        for number, (_, picture) in enumerate(islice(video.played(), max(numbers)), 1):
            if number in numbers:
                yield number, video.upright(picture)


def count_samples(path: Path, fps: float) -> int:
    """About how many frames `sample_video` will give, by the file's header."""
    with opened_video(path) as video:
        rate, declared = video.rate, video.declared
    wanted = max(_FEWEST_SAMPLES, round(declared * fps / rate)) if fps else declared
    return min(declared, wanted)


def declared_seconds(path: Path) -> float:
    """The time at which its pictures end, or 0 where that cannot be known beforehand."""
    if not is_stream(path):
        with suppress(UnreadableVideoError, OSError):
            status = path.stat()
            return _length(path.absolute(), (status.st_size, status.st_mtime_ns))
    return 0.0


@lru_cache(maxsize=4096)
def _length(path: Path, _version: object) -> float:
    with opened_video(path) as video:
        return video.length()


@contextmanager
def opened_video(path: Path, abandoned: Event | None = None) -> Iterator["OpenVideo"]:
    """A pipe ends early once it is `abandoned`."""
    av = require_extra("av", "video", "Reading video")
    # Before version 19, PyAV refuses tags that are not UTF-8 unless told otherwise.
    lenient = {"metadata_errors": "replace"} if _major_version(av) < 19 else {}
    # FFmpeg is handed the open file and allowed no protocol, so it can open nothing else.
    sealed = {"protocol_whitelist": "none"}
    try:
        with ExitStack() as stack:
            file: Any
            if path == STDIN and sys.stdin.buffer.seekable():
                file = sys.stdin.buffer
            elif is_stream(path):
                file = stack.enter_context(opened_pipe(path, abandoned or Event()))
            else:
                file = stack.enter_context(path.open("rb"))
            if file.isatty():
                raise UnreadableVideoError("it is a terminal; pipe a video into the command")
            if not (start := file.peek()):
                raise UnreadableVideoError("it is empty")
            if start.startswith(_PLAYLIST_STARTS):
                raise UnreadableVideoError("it is a playlist, which only names other files")
            options = sealed | _PROMPT if isinstance(file, Pipe) else sealed
            with av.open(file, "r", container_options=options, **lenient) as container:
                yield OpenVideo(av, container, file)
    except (av.FFmpegError, OSError) as error:
        raise UnreadableVideoError(error.strerror) from None


def _major_version(av: Any) -> int:
    return int(av.__version__.partition(".")[0])


class Picture(NamedTuple):
    """A decoded frame, and what only its decoder tells of it."""

    frame: Any
    pixel_shape: Fraction
    transfer: int
    primaries: int


class OpenVideo:
    """An open file's main video stream and `sound`. `declared` frames are 0 if unknown."""

    def __init__(self, av: Any, container: Any, file: Any) -> None:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise UnreadableVideoError("it has no video stream that can be decoded")
        self._av, self._container, self._file, self._stream = av, container, file, stream
        sound = container.streams.best("audio")
        self.sound = sound if sound and sound.codec_context else None
        flags = av.format.Flags
        self._may_jump = bool(container.format.flags & flags.ts_discont.value)
        is_raw = container.format.flags & flags.no_timestamps.value  # its average is always 25
        self.rate = float((not is_raw and stream.average_rate) or stream.guessed_rate or 25)
        own_seconds = float(stream.duration * stream.time_base) if stream.duration else 0.0
        self._seconds: float = own_seconds or (container.duration or 0) / av.time_base
        self._start = float((stream.start_time or 0) * stream.time_base)
        timed = round(self._seconds * self.rate)
        # An MP4 counts the frames that its edit list hides; its duration leaves them out.
        is_trimmed = "mp4" in container.format.name and _falls_short(timed, stream.frames)
        self.declared: int = timed if is_trimmed else stream.frames or timed
        self._is_counted = bool(stream.frames)
        self._zero = None if container.start_time is None else container.start_time / av.time_base
        self._packets, self._end, self._elapsed = 0, 0.0, 0.0
        self.count, self.lead = 0, 0.0
        """How many frames `played` has given, and the first one's time in a player."""
        self.damaged_at: float | None = None
        # The container overrules the codec on the pixels' shape, but cannot tell of a change.
        is_overruled = stream.sample_aspect_ratio != stream.codec_context.sample_aspect_ratio
        self._fixed_shape = stream.sample_aspect_ratio if is_overruled else None
        # PyAV's shared scaler keeps threads, for which a forked process would wait for ever.
        self._scaler, self._shrinker = (av.video.reformatter.VideoReformatter() for _ in range(2))
        self._one_thread = {"threads": 1} if _major_version(av) >= 17 else {}

    def played(self, with_sound: bool = False) -> Iterator[tuple[float, Any]]:
        """Each `Picture` that can be decoded and, if asked for, each packet of the sound.

        With each come its seconds from the first picture. Those of pictures never run backwards.
        """
        origin, early = 0.0, list[Stamped]()
        for item in self._timed(self._decoded()):
            if item.stream == self._stream.index:
                if not self.count:
                    origin, self.lead = item.time, self._since_start(item.time)
                    yield from ((each.time - origin, each.content) for each in early)
                self.count += 1
                is_in_order = item.time - origin >= self._elapsed
                self._elapsed = item.time - origin if is_in_order else self._elapsed + item.seconds
                yield self._elapsed, item.content
            elif with_sound and self.count:
                yield item.time - origin, item.content
            elif with_sound:
                early.append(item)

    def length(self) -> float:
        """Only a header that counts frames is believed. Else the stamps are read, undecoded."""
        if self._is_counted and not self._may_jump:
            return self._since_start(self._start) + self._seconds
        stamps = (
            (packet.stream.index, packet.pts if packet.dts is None else packet.dts, packet)
            for packet in self._demuxed()
            if packet.size
        )
        first, end = None, -math.inf
        for item in self._timed(stamps):
            raise_if_cancelled()
            if item.stream == self._stream.index:
                pts, dts = item.content.pts, item.content.dts
                delay = 0.0 if None in (pts, dts) else _seconds(pts - dts, self._stream)
                shown = item.time + delay * (0 < delay < 1)
                first, end = shown if first is None else first, max(end, shown + item.seconds)
        return 0.0 if first is None else self._since_start(first) + end - first

    def lacks_frames(self) -> bool:
        """Whether `played` gave fewer than the header declares: undecodable, or cut off."""
        # Where stamps may jump there is no such header, but only FFmpeg's guess from the stamps.
        if self._may_jump or not _falls_short(self.count, self.declared):
            return False
        # A variable rate fills the time with fewer frames.
        ends_early = (
            _falls_short((self._end - self._start) * self.rate, self.declared)
            if self._is_counted
            else self._end + 1 / self.rate < 0.9 * self._seconds
        )
        return ends_early or _falls_short(self.count, self._packets)

    def _since_start(self, stamp: float) -> float:
        # The container's start is known only to a microsecond.
        return 0.0 if self._zero is None else max(0.0, round(stamp - self._zero, 5))

    def _note_damage(self) -> None:
        if self.damaged_at is None:
            self.damaged_at = self.lead + self._elapsed

    def _demuxed(self) -> Iterator[Any]:
        """The packets of the pictures and of the sound, also those beyond damage."""
        wanted = {each.index for each in (self._stream, self.sound) if each}
        skips_silently = self._container.format.name.startswith(("matroska", "flv"))
        furthest = retries = reached = 0
        while retries < _MOST_RETRIES:
            try:
                for packet in self._container.demux():
                    if skips_silently and packet.pos:
                        if reached and packet.pos > reached + _MOST_OVERHEAD:
                            self._note_damage()
                        reached = max(reached, packet.pos) + packet.size
                    # With no count of frames, the duration is that of the longest stream.
                    is_measured = not self._is_counted or packet.stream is self._stream
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if is_measured and stamp is not None:
                        end = _seconds(stamp + (packet.duration or 0), packet.stream)
                        self._end = max(self._end, end)
                    if packet.stream.index in wanted:
                        yield packet
                return
            except self._av.FFmpegError:  # MPEG-TS gives up after each 64 KB of a hole
                self._note_damage()
                retries = 0 if self._file.tell() > furthest else retries + 1
                furthest = max(furthest, self._file.tell())

    def _decoded(self) -> Iterator[tuple[int, int | None, Any]]:
        """The stream, stamp and content of each picture, and of each packet of sound."""
        index, codec = self._stream.index, self._stream.codec_context
        picture = None
        for packet in self._demuxed():
            if packet.stream.index != index:
                yield from [(packet.stream.index, packet.pts, packet)] if packet.size else []
                continue
            self._packets += bool(packet.size) and not packet.is_discard
            try:
                frames = packet.decode()
            except self._av.FFmpegError:
                if picture:  # a recording may well begin between two key frames
                    self._note_damage()
                continue
            for frame in frames:
                if frame.is_corrupt and picture:
                    self._note_damage()
                # The decoder is some frames ahead, and a change takes effect at a key frame.
                if picture is None or frame.key_frame or frame.width != picture.frame.width:
                    shape = self._fixed_shape or codec.sample_aspect_ratio or Fraction(1)
                    picture = Picture(frame, shape, codec.color_trc, codec.color_primaries)
                yield index, frame.pts, (picture := picture._replace(frame=frame))

    def _timed(self, stamps: Iterable[tuple[int, int | None, Any]]) -> Iterator[Stamped]:
        def in_seconds() -> Iterator[Stamped]:
            last, unstamped, step, heard = 0.0, -1, 1 / self.rate, self._zero or 0.0
            for index, stamp, content in stamps:
                if index != self._stream.index:
                    time = heard if stamp is None else _seconds(stamp, self.sound)
                    seconds = _seconds(content.duration or 0, self.sound)
                    heard = time + seconds
                    yield Stamped(index, time, seconds, content)
                    continue
                if stamp is None:
                    unstamped += 1
                else:
                    time = _seconds(stamp, self._stream)
                    if time > last:  # long pauses drag the average rate far below the camera's
                        step = time - last if time - last < 0.5 / self.rate else 1 / self.rate
                    last, unstamped = time, 0
                yield Stamped(index, last + unstamped / self.rate, step, content)

        return mended(in_seconds(), self._zero or 0.0, self.rate, self._may_jump)

    def upright(self, picture: Picture, for_viewing: bool = False) -> Array:
        """As a player shows it: with square pixels, and turned or mirrored as tagged.

        HDR is toned down only `for_viewing`. That is slow, and hardly changes a face's score.
        """
        frame, tones_down = picture.frame, for_viewing and picture.transfer in HDR_TRANSFERS
        size = {"width": math.ceil(frame.width * picture.pixel_shape), "height": frame.height}
        return self._turned(self._rgb(self._scaler, picture, tones_down, **size), frame)

    def thumbnail(self, picture: Picture) -> Array:
        size = dict(zip(("width", "height"), THUMBNAIL, strict=True))
        image = self._rgb(self._shrinker, picture, tones_down=False, **size, interpolation="AREA")
        return self._turned(image, picture.frame)

    def _turned(self, image: Array, frame: Any) -> Array:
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

    def _rgb(self, scaler: Any, picture: Picture, tones_down: bool, **how: object) -> Array:
        frame, matrix = picture.frame, picture.frame.colorspace
        if tones_down:
            how["interpolation"] = _PRECISELY
        scaled = partial(scaler.reformat, frame, **how, **self._one_thread)
        is_own = matrix in OWN_MATRICES and not frame.format.is_rgb
        # The scaler refuses a matrix that it does not know, even where it need not apply it.
        frame.colorspace = matrix if matrix in _SCALERS_MATRICES else _BT2020
        try:
            if is_own:
                # The range is left to the table, as PyAV's versions differ in converting it.
                planar = "yuvj444p" if frame.format.name.startswith("yuvj") else "yuv444p"
                image: Array = np.dstack(scaled(format=planar).to_ndarray())
            else:
                image = scaled(format="rgb24").to_ndarray()
        finally:
            frame.colorspace = matrix
        if is_own or tones_down:
            is_full = not is_own or frame.color_range == _FULL_RANGE
            table = to_ordinary_rgb(
                matrix if is_own else None, is_full, picture.transfer, picture.primaries
            )
            return np.array(Image.fromarray(image).filter(table))
        return image


def _seconds(ticks: int, stream: Any) -> float:
    base = stream.time_base
    return float(ticks) * int(base.numerator) / int(base.denominator)


def _falls_short(frames: float, expected: int) -> bool:
    return frames < 0.98 * expected - 2  # containers declare a few frames too many
