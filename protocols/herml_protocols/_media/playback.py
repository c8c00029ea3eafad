"""What a player mends: time stamps, and colours that FFmpeg's scaler leaves wrong.

The formulas are those of ITU-R BT.2020 and BT.2100, and the numbers of the tags are H.273's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL.ImageFilter import Color3DLUT

from ..hookspecs import Floats

_LONGEST_PAUSE = 10.0  # seconds; FFmpeg's `dts_delta_threshold`
_REORDERED_FRAMES = 8  # some files stamp their frames in the order of decoding

_YCGCO, _CONSTANT_LUMINANCE, _ICTCP = 8, 10, 14
OWN_MATRICES = (_YCGCO, _CONSTANT_LUMINANCE, _ICTCP)
_PQ, _HLG = 16, 18
HDR_TRANSFERS = (_PQ, _HLG)
_BT709 = 1

_WHITE_NITS = 203  # where HDR puts the white of paper
_KNEE = 0.7  # of white; brighter light is squeezed into what is left
_GAMMA = 2.4
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_LMS_TO_ICTCP_PQ = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_LMS_TO_ICTCP_HLG = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096


class Stamped(NamedTuple):
    """A picture or a piece of sound."""

    stream: int
    time: float
    seconds: float
    """Until the next is due."""
    content: Any

    @property
    def end(self) -> float:
        return self.time + self.seconds


def mended(
    items: Iterable[Stamped], start: float, rate: float, may_jump: bool
) -> Iterator[Stamped]:
    """With no stray stamps, and with jumps closed. Good stamps stay exactly as they are.

    A leap forwards is a real pause, unless it is long and the format `may_jump`, as MPEG-TS may.
    """
    slack = min(_REORDERED_FRAMES / rate, 1.0)
    return _without_jumps(_without_strays(items, start, slack), slack, may_jump)


def _without_strays(items: Iterable[Stamped], start: float, slack: float) -> Iterator[Stamped]:
    """An item that is out of line waits for the next, which tells a bad stamp from a jump."""
    last = defaultdict[int, float](lambda: start)
    doubted: dict[int, Stamped] = {}
    for item in items:
        stream = item.stream
        if held := doubted.pop(stream, None):
            if abs(item.time - last[stream]) < abs(item.time - held.time):
                held = held._replace(time=(last[stream] + item.time) / 2)
            last[stream] = held.time
            yield held
        if -slack <= item.time - last[stream] <= item.seconds + slack:
            last[stream] = item.time
            yield item
        else:
            doubted[stream] = item
    yield from doubted.values()


def _without_jumps(items: Iterable[Stamped], slack: float, may_jump: bool) -> Iterator[Stamped]:
    last: dict[int, Stamped] = {}
    shifts: dict[int, float] = {}
    for item in items:
        stream, before = item.stream, last.get(item.stream)
        time = item.time + shifts.setdefault(stream, next(iter(shifts.values()), 0.0))
        # While another stream goes on, a gap in this one is real.
        reached = max((each.end for each in last.values()), default=time)
        if (may_jump and time > reached + _LONGEST_PAUSE) or (
            before and time < before.time - slack
        ):
            _close_jump(shifts, stream, (before.end if before else reached) - item.time)
        last[stream] = item._replace(time=item.time + shifts[stream])
        yield last[stream]


def _close_jump(shifts: dict[int, float], stream: int, seamless: float) -> None:
    """Streams that cross the same jump take one shift: the least by which none overlaps itself."""
    crossed = [
        other
        for other, shift in shifts.items()
        if shift != shifts[stream] and abs(shift - seamless) < _LONGEST_PAUSE
    ]
    shared = max([seamless, *(shifts[other] for other in crossed)])
    shifts.update(dict.fromkeys([stream, *crossed], shared))


@cache
def to_ordinary_rgb(
    matrix: int | None, is_full_range: bool, transfer: int, primaries: int
) -> Color3DLUT:
    """A table from the 8-bit channels of one of `OWN_MATRICES` or, with None, from RGB."""
    levels = np.linspace(0, 1, 33 if matrix in (None, _YCGCO) else 65)
    values = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], -1).reshape(-1, 3)
    to_light = {_PQ: _from_pq, _HLG: _from_hlg}.get(transfer, _from_gamma)
    if matrix is not None:
        black, span = (0, [255, 255, 255]) if is_full_range else (16, [219, 224, 224])
        values = (255 * values - [black, 128, 128]) / span
    if matrix == _YCGCO:
        values = values @ np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]).T
    if matrix == _ICTCP:
        mixing = _LMS_TO_ICTCP_HLG if transfer == _HLG else _LMS_TO_ICTCP_PQ
        light = to_light(values @ np.linalg.inv(mixing).T) @ np.linalg.inv(_RGB_TO_LMS).T
    elif matrix == _CONSTANT_LUMINANCE:
        light = _from_constant_luminance(values, to_light)
    else:
        light = to_light(values)
    if transfer == _HLG:  # from the scene's light to that of a display of 1,000 nits
        light *= (light @ _LUMINANCE).clip(0)[:, None] ** 0.2 * 1000 / _WHITE_NITS
    if transfer in HDR_TRANSFERS:
        light = _within_white(light if primaries == _BT709 else light @ _BT2020_TO_BT709.T)
    # Values beyond black and white stay, so that colours at the edge interpolate well.
    shown = (np.sign(light) * np.abs(light) ** (1 / _GAMMA)).clip(-0.25, 1.25)
    return Color3DLUT(len(levels), shown.astype(np.float32).ravel())


def _from_gamma(signal: Floats) -> Floats:
    light: Floats = np.sign(signal) * np.abs(signal) ** _GAMMA
    return light


def _from_pq(signal: Floats) -> Floats:
    root = signal.clip(0, 1) ** (1 / 78.84375)
    share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    light: Floats = share * 10_000 / _WHITE_NITS
    return light


def _from_hlg(signal: Floats) -> Floats:
    signal = signal.clip(0, 1)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def _from_constant_luminance(values: Floats, to_light: Callable[[Floats], Floats]) -> Floats:
    luma, to_blue, to_red = values.T
    blue = to_light(luma + to_blue * np.where(to_blue <= 0, 1.9404, 1.5816))
    red = to_light(luma + to_red * np.where(to_red <= 0, 1.7184, 0.9936))
    green = (to_light(luma) - _LUMINANCE[0] * red - _LUMINANCE[2] * blue) / _LUMINANCE[1]
    return np.stack([red, green, blue], axis=-1)


def _within_white(light: Floats) -> Floats:
    """All three channels are scaled alike, so that a highlight keeps its hue."""
    peak = light.max(axis=1, keepdims=True).clip(_KNEE)
    excess, room = peak - _KNEE, 1 - _KNEE
    squeezed: Floats = light.clip(0) * (_KNEE + room * excess / (excess + room)) / peak
    return squeezed
