"""Pictures of the face tracks found in one clip, or of one person."""

import io
import math
import re
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps

from .._media.tracking import Track, spread_evenly
from .._runtime.messages import printable
from ..hookspecs import Array
from .lettering import write

FACES_A_ROW = 12
_MOST_OF_A_PERSON = 400
_SIDE, _LARGE_SIDE, _GAP, _LINE = 80, 122, 4, 24
_WIDTH = _GAP + FACES_A_ROW * (_SIDE + _GAP)


def sheet_name(key: str) -> str:
    """`person--set.png`, with the person spelt so that the first `--` is the one between them."""
    person, _, rest = key.partition("/")
    return "{}--{}.png".format(re.sub(r"%|-(?=-|$)", lambda m: f"%{ord(m[0]):X}", person), rest)


def frame_as_png(frame: Array) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "png", compress_level=1)
    return file.getvalue()


def contact_sheet(title: str, rows: Sequence[tuple[str, Track]]) -> Image.Image:
    """One captioned row for each track, with faces spread evenly over it."""
    sheet = Image.new("RGB", (_WIDTH, _height(len(rows))), "white")
    draw = ImageDraw.Draw(sheet)
    write(draw, (_GAP, _GAP), printable(title), "black", 16)
    for row, (caption, track) in enumerate(rows):
        top = _height(row) - _GAP
        write(draw, (_GAP, top + _GAP), caption, "#444", 13)
        sheet.paste(_strip(list(track.faces.frames)), (0, top + _LINE))
    return sheet


def person_sheet(person: str, faces: Sequence[tuple[str, bytes]]) -> Image.Image:
    """One JPEG of each set, under which stands the start of the set's name."""
    shown = [faces[position] for position in spread_evenly(len(faces), _MOST_OF_A_PERSON)]
    columns = _WIDTH // (_LARGE_SIDE + _GAP)
    height = _LINE + 2 * _GAP + math.ceil(len(shown) / columns) * (_LARGE_SIDE + _LINE)
    sheet = Image.new("RGB", (_WIDTH, height), "white")
    title = f"{person}: {len(faces)} track(s)" + f", {len(shown)} shown" * (shown != faces)
    write(ImageDraw.Draw(sheet), (_GAP, _GAP), printable(title), "black", 16)
    for place, (name, jpeg) in enumerate(shown):
        card = Image.new("RGB", (_LARGE_SIDE, _LARGE_SIDE + _LINE), "white")
        card.paste(ImageOps.pad(Image.open(io.BytesIO(jpeg)), (_LARGE_SIDE,) * 2))
        write(ImageDraw.Draw(card), (0, _LARGE_SIDE + 2), printable(name), "#444", 12)
        row, column = divmod(place, columns)
        sheet.paste(card, (_GAP + column * (_LARGE_SIDE + _GAP), _LINE + _GAP + row * card.height))
    return sheet


def _height(rows: int) -> int:
    return _LINE + rows * (_LINE + _SIDE) + 2 * _GAP


def _strip(frames: Sequence[Array]) -> Image.Image:
    strip = Image.new("RGB", (_WIDTH, _SIDE), "white")
    for column, position in enumerate(spread_evenly(len(frames), FACES_A_ROW)):
        face = Image.fromarray(frames[position]).resize((_SIDE, _SIDE))
        strip.paste(face, (_GAP + column * (_SIDE + _GAP), 0))
    return strip
