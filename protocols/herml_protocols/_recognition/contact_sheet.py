"""A picture of the face tracks found in one clip."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .._frames.tracking import Track, spread_evenly
from .._messages import printable

FACES_A_ROW = 12
_SIDE, _GAP, _LINE = 80, 4, 24


def contact_sheet(title: str, rows: Sequence[tuple[str, Track]]) -> Image.Image:
    """One captioned row for each track, with faces spread evenly over it."""
    width = _GAP + FACES_A_ROW * (_SIDE + _GAP)
    sheet = Image.new("RGB", (width, _LINE + len(rows) * (_LINE + _SIDE) + 2 * _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), printable(title), "black", ImageFont.load_default(16))
    for row, (caption, track) in enumerate(rows):
        top = _LINE + row * (_LINE + _SIDE) + _GAP
        draw.text((_GAP, top + _GAP), caption, "#444", ImageFont.load_default(13))
        for column, frame in enumerate(spread_evenly(len(track.frames), FACES_A_ROW)):
            face = Image.fromarray(track.frames[frame]).resize((_SIDE, _SIDE))
            sheet.paste(face, (_GAP + column * (_SIDE + _GAP), top + _LINE))
    return sheet
