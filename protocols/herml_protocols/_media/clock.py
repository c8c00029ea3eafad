"""Time stamps mended as a player mends them, with pictures and sound kept in step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_LONGEST_PAUSE = 10.0  # seconds; FFmpeg's `dts_delta_threshold`
_REORDERED_FRAMES = 8  # some files stamp their frames in the order of decoding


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
