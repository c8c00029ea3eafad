"""Names in pictures, in whichever of the system's fonts have their letters."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import ImageDraw, ImageFont

from ..hookspecs import Array


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    text: str,
    colour: str,
    size: int,
    is_centred: bool = False,
) -> None:
    """`place` is the line's top left corner or, if it `is_centred`, the middle of its left side."""
    ascent, descent = _font(_usual_font(), size).getmetrics()
    left, baseline = place[0], place[1] + ((ascent - descent) // 2 if is_centred else ascent)
    for run, path in _runs(text):
        draw.text((left, baseline), run, colour, _font(path, size), "ls")
        left += _font(path, size).getlength(run)


def width_of(text: str, size: int) -> float:
    return sum(_font(path, size).getlength(run) for run, path in _runs(text))


@lru_cache(maxsize=1024)
def _runs(text: str) -> list[tuple[str, str]]:
    """Pieces and their fonts. Each is as long as can be, since letters join only within one."""
    if not text:
        return []
    codes, best, longest = np.array([*map(ord, text)]), _usual_font(), 0
    for path in _fonts():
        has = np.isin(codes, _letters_of(path))
        if has.all():
            return [(text, path)]
        if has.argmin() > longest:
            best, longest = path, int(has.argmin())
    longest = max(longest, 1)  # a letter that no font has is drawn as a box
    return [(text[:longest], best), *_runs(text[longest:])]


def _fonts() -> Iterator[str]:
    yield _usual_font()
    yield from _system_fonts()


@cache
def _usual_font() -> str:
    """DejaVu Sans, which Matplotlib brings. Pillow's own lacks even accents."""
    from matplotlib import get_data_path

    return str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


@cache
def _system_fonts() -> list[str]:
    """Plain ones without serifs first."""
    from matplotlib.font_manager import findSystemFonts

    ranked = []
    for path in findSystemFonts():
        with suppress(OSError):  # it is damaged, or has only bitmaps of other sizes
            family, style = ImageFont.truetype(path, 13).getname()
            if "lastresort" not in str(family).lower().replace(" ", ""):  # a box for every letter
                ranked.append((style not in ("Regular", "Book"), "Sans" not in str(family), path))
    return [path for *_, path in sorted(ranked)]


@cache
def _letters_of(path: str) -> Array:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        return np.fromiter(FT2Font(path).get_charmap(), np.int32)
    return np.empty(0, np.int32)


@lru_cache(maxsize=64)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
