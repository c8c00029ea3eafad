"""A copy of a video with a box and a name on each face, and with its sound and timing."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from typing import IO, Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .._media.clips import Clip
from .._media.video import Picture, UnreadableVideoError, opened_video
from .._runtime.messages import printable
from ..hookspecs import Array
from .drawing import width_of, write
from .naming import Appearance

_TICK = Fraction(1, 90_000)  # of a second; every usual frame rate is a whole number of these
_H264 = {"preset": "veryfast", "crf": "20", "colorspace": "smpte170m"}
_SAMPLE_RATE = 48_000
_LONGEST_GLIDE = 0.6  # seconds between detections, beyond which the face counts as hidden


def annotate(
    clip: Clip,
    appearances: Sequence[Appearance],
    colours: Mapping[str | None, str],
    file: IO[bytes],
) -> None:
    painter = _Painter(appearances, colours)
    with opened_video(clip.files[0]) as video, av.open(file, "w", format="mp4") as copy:
        pictures = _Pictures(copy, video.rate)
        sound = _Sound(copy, video.sound.codec_context.channels) if video.sound else None
        # The first packet fixes the header, so none is written until the size is known.
        waiting: list[Any] = []
        for elapsed, item in video.played(with_sound=True):
            time = video.lead + elapsed
            if isinstance(item, Picture):
                image = painter.painted(video.upright(item, for_viewing=True), time)
                waiting += pictures.encoded(image, time)
                if clip.on_time:
                    clip.on_time(time)
            elif sound:
                waiting += sound.encoded(item, time)
            if video.count:
                copy.mux(waiting)
                waiting.clear()
        if not video.count:
            raise UnreadableVideoError("no frame of it can be decoded")
        copy.mux(pictures.stream.encode())
        if sound:
            copy.mux(sound.stream.encode())


class _Pictures:
    """The first sets the size, into which any of another size is fitted."""

    def __init__(self, copy: Any, rate: float) -> None:
        self.stream = copy.add_stream("libx264", Fraction(rate).limit_denominator(1001), _H264)
        self.stream.time_base = self.stream.codec_context.time_base = _TICK
        self._stamp = -1

    def encoded(self, image: Array, time: float) -> Any:
        # H.264's usual colour format needs even sides.
        image = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")
        if self._stamp < 0:
            self.stream.height, self.stream.width = image.shape[:2]
        if (size := (self.stream.width, self.stream.height)) != image.shape[1::-1]:
            image = np.asarray(ImageOps.pad(Image.fromarray(image), size))
        self._stamp = max(self._stamp + 1, round(time / _TICK))
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts, frame.time_base = self._stamp, _TICK
        return self.stream.encode(frame)


class _Sound:
    """Gaps are filled with silence and overlaps dropped, to keep in step with the pictures."""

    def __init__(self, copy: Any, channels: int) -> None:
        layout = "mono" if channels == 1 else "stereo"
        self.stream = copy.add_stream("aac", _SAMPLE_RATE, layout=layout)
        self._resampler: Any = None
        self._kind: object = None
        self._written = 0

    def encoded(self, packet: Any, time: float) -> Iterator[Any]:
        frames = []
        with suppress(av.FFmpegError):
            frames = packet.decode()
        for frame in frames:
            if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._kind:
                self._resampler = av.AudioResampler("fltp", self.stream.layout, _SAMPLE_RATE)
                self._kind = kind
            gap = 0
            if frame is frames[0] and None not in (frame.pts, packet.pts):
                trimmed = float((frame.pts - packet.pts) * packet.time_base)  # by the decoder
                gap = round((time + trimmed * (abs(trimmed) < 1)) * _SAMPLE_RATE) - self._written
            if gap < -_SAMPLE_RATE / 10:
                return
            frame.pts = None
            silence = _silence(gap if gap > _SAMPLE_RATE / 50 else 0, self.stream)
            for piece in chain(silence, self._resampler.resample(frame)):
                piece.pts, piece.time_base = self._written, Fraction(1, _SAMPLE_RATE)
                self._written += piece.samples
                yield from self.stream.encode(piece)


def _silence(samples: int, stream: Any) -> Iterator[Any]:
    for start in range(0, samples, _SAMPLE_RATE):
        zeros = np.zeros((stream.channels, min(_SAMPLE_RATE, samples - start)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "fltp", stream.layout.name)
        frame.sample_rate = _SAMPLE_RATE
        yield frame


class _Painter:
    """Takes the frames in order of time."""

    def __init__(
        self, appearances: Sequence[Appearance], colours: Mapping[str | None, str]
    ) -> None:
        boxed = (each for each in appearances if len(each.boxes))
        self._coming = deque(sorted(boxed, key=lambda each: each.span.start))
        self._in_view: list[Appearance] = []
        self._colours = colours

    def painted(self, image: Array, time: float) -> Array:
        while self._coming and self._coming[0].span.start <= time:
            self._in_view.append(self._coming.popleft())
        self._in_view = [each for each in self._in_view if each.span.end >= time]
        if not self._in_view:
            return image
        draw = ImageDraw.Draw(picture := Image.fromarray(image))
        for each in self._in_view:
            if box := _box_at(each.boxes, time):
                _draw_label(
                    draw, picture.size, box, printable(each.label), self._colours[each.subject]
                )
        return np.asarray(picture)


def _box_at(boxes: Array, time: float) -> list[float] | None:
    """Between the detections before and after."""
    after = int(np.searchsorted(boxes[:, 0], time))
    times, *sides = boxes[max(0, after - 1) : after + 1].T
    usual = (boxes[-1, 0] - boxes[0, 0]) / max(1, len(boxes) - 1)
    if time not in times and np.ptp(times) > max(_LONGEST_GLIDE, 2 * usual):
        return None
    return [float(np.interp(time, times, side)) for side in sides]


def _draw_label(
    draw: ImageDraw.ImageDraw, size: tuple[int, int], box: Sequence[float], text: str, colour: str
) -> None:
    left, top, width, height = box
    letter = max(11, min(size) // 24)
    rim = max(2, letter // 7)
    draw.rectangle((left, top, left + width, top + height), outline=colour, width=rim)
    across, down = width_of(text, letter) + 2 * rim, letter + 2 * rim
    left, top = max(0, min(left, size[0] - across)), min(top + height, size[1] - down)
    draw.rectangle((left, top, left + across, top + down), colour)
    write(draw, (left + rim, top + down / 2), text, "white", letter, is_centred=True)
