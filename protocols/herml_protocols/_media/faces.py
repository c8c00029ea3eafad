"""A face in a picture: its geometry, and the crop that an encoder takes."""

import cmath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Encoder, Face, Floats, HermlError
from .images import as_frame

# Where ArcFace, SFace and most face networks want the eyes, nose tip and mouth corners, left to
# right in the image, in a crop of side 112.
ALIGNED_SIDE = 112
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_CENTRED_TEMPLATE, _FRONTAL_PROPORTION = _TEMPLATE - _TEMPLATE.mean(), 0.866
# Where a frontal detector's box lies in that crop.
_BOX_CORNER, _BOX_SIDE = 11.5 + 28.5j, 89
_PORTRAIT_SIDE = 192
PROFILE = 0.6
"""The `frontality` below which one eye is all but hidden."""
_REACH = 1.3  # face sizes from its middle, to the corner of a loose crop that is turned
_WIDEST_WHOLE = 2.5  # one side over the other; cinema's frames reach 2.4
_ENLARGED = 0.7  # of the picture's pixels to one of the crop's
_LEAST_FACE = 16  # pixels
_ROWS_AT_ONCE = 512

_CROPS = ("any", "aligned", "loose")
LOOSE_MARGIN = 0.3  # of the face's side, all round
NARROW_ASPECT = 96 / 112  # SphereFace's and CosFace's crop: the middle of the aligned square


def centre(face: Face) -> complex:
    return complex(face.left + face.width / 2, face.top + face.height / 2)


def sureness(face: Face) -> float:
    """Its confidence, for ranking; 0 if its detector gives none."""
    return face.confidence or 0.0


def roll(face: Face) -> float:
    """How far its landmarks are turned clockwise, in radians."""
    if face.landmarks is None:
        return 0.0
    return cmath.phase(np.vdot(_CENTRED_TEMPLATE, _points(face.landmarks)))


def frontality(face: Face) -> float:
    """The distance between its eyes over that from eyes to mouth; about 1 from the front."""
    if face.landmarks is None:
        return 1.0
    left_eye, right_eye, _, *mouth = _points(face.landmarks)
    down = abs(sum(mouth) - left_eye - right_eye) / 2
    return abs(right_eye - left_eye) / max(down, 1e-9) / _FRONTAL_PROPORTION


def _points(landmarks: Floats) -> list[complex]:
    return [complex(x, y) for x, y in np.asarray(landmarks).tolist()]


def _shared_area(a: Face, b: Face) -> float:
    across = min(a.left + a.width, b.left + b.width) - max(a.left, b.left)
    down = min(a.top + a.height, b.top + b.height) - max(a.top, b.top)
    return max(across, 0) * max(down, 0)


def overlap(a: Face, b: Face) -> float:
    """The boxes' intersection over their union."""
    shared = _shared_area(a, b)
    return shared and shared / (a.area + b.area - shared)


def without_repeats(faces: Iterable[Face]) -> list[Face]:
    """The faces, less each that lies mostly within an earlier one, or around it."""
    kept: list[Face] = []
    for face in faces:
        if all(2 * _shared_area(face, other) < min(face.area, other.area) for other in kept):
            kept.append(face)
    return kept


def search_in_tiles(search: Callable[[Array], list[Face]], image: Array) -> list[Face]:
    """Search an ordinary picture whole, and a very wide or tall one in tiles of 2:1.

    The tiles overlap by half, so that every face lies whole in one of them.
    """
    short, long = sorted(image.shape[:2])
    if long <= _WIDEST_WHOLE * short:
        return search(image)
    if short < _LEAST_FACE:
        return []
    is_wide, last, found = image.shape[1] == long, long - 2 * short, []
    for start in (*range(0, last, short), last):
        raise_if_cancelled()
        span = slice(start, start + 2 * short)
        for face in search(np.ascontiguousarray(image[:, span] if is_wide else image[span])):
            offset = (centre(face).real if is_wide else centre(face).imag) / short - 1
            # Well off the middle, a face may be cut through, and the next tile has a better view.
            if abs(offset) < 0.6 or start == (0 if offset < 0 else last):
                found.append((abs(offset), placed(face, 1, start * is_wide, start * (not is_wide))))
    return without_repeats(face for _, face in sorted(found, key=lambda pair: pair[0]))


def _resized_crop(picture: Image.Image, box: Sequence[float], side: int) -> Image.Image:
    """The box, black beyond the picture's edge, as a square of this side.

    The box may be far larger than the picture, so it is never held whole. Pillow resizes rows and
    then columns, so working in strips changes no pixel.
    """
    left, top, right, bottom = map(round, box)
    narrow = Image.new(picture.mode, (side, bottom - top))
    for row in range(top, bottom, _ROWS_AT_ONCE):
        strip = picture.crop((left, row, right, min(row + _ROWS_AT_ONCE, bottom)))
        narrow.paste(strip.resize((side, strip.height), Image.Resampling.BILINEAR), (0, row - top))
    return narrow.resize((side, side), Image.Resampling.BILINEAR)


def box_within(face: Face, size: Sequence[int]) -> tuple[int, int, int, int]:
    """The left, top, width and height of its part within a picture of this width and height."""
    left, right = (min(max(round(x), 0), size[0]) for x in (face.left, face.left + face.width))
    top, bottom = (min(max(round(y), 0), size[1]) for y in (face.top, face.top + face.height))
    return left, top, right - left, bottom - top


def surroundings(image: Array, face: Face) -> tuple[Image.Image, Face]:
    """As much of the image as any crop or portrait of the face needs, and the face within that."""
    middle, reach = centre(face), _REACH * max(face.width, face.height)
    left, top = (max(0, int(at - reach)) for at in (middle.real, middle.imag))
    right, bottom = (max(1, int(at + reach) + 1) for at in (middle.real, middle.imag))
    return Image.fromarray(image[top:bottom, left:right]), placed(face, 1, -left, -top)


def portrait_of(picture: Image.Image, face: Face) -> Image.Image:
    """A square of twice the face's size: room enough for any detector to find it again."""
    middle, reach = centre(face), max(face.width, face.height)
    if face.area >= picture.width * picture.height:  # a frame that is cropped already
        return ImageOps.contain(picture, (min(_PORTRAIT_SIDE, max(picture.size)),) * 2)
    square = (middle.real - reach, middle.imag - reach, middle.real + reach, middle.imag + reach)
    quarters = round(roll(face) / (np.pi / 2))
    return _resized_crop(picture, square, _PORTRAIT_SIDE).rotate(90 * quarters)


def placed(face: Face, scale: float, left: float, top: float) -> Face:
    """A face found in a resized part of an image, in the pixels of the whole."""
    landmarks = None if face.landmarks is None else scale * face.landmarks + [left, top]
    corner = left + scale * face.left, top + scale * face.top
    return Face(*corner, scale * face.width, scale * face.height, landmarks, face.confidence)


def misalignment(landmarks: Floats, size: tuple[int, int]) -> float:
    """How far they lie from an aligned crop's, as a share of the picture's height."""
    points = landmarks @ np.array([1, 1j]) - (size[0] - size[1]) / 2
    return float(np.abs(points / size[1] - _TEMPLATE / ALIGNED_SIDE).mean())


def _similarity(source: Array, target: Array) -> tuple[complex, complex]:
    """Of complex points: a and b of the z -> a z + b that takes `source` nearest to `target`."""
    a, b = np.linalg.lstsq(np.column_stack([source, np.ones(len(source))]), target, rcond=None)[0]
    return a, b


def similarity_to_template(landmarks: Floats) -> Floats:
    """The (2, 3) matrix that takes them nearest to an aligned crop's, as OpenCV aligns faces."""
    a, b = _similarity(landmarks @ np.array([1, 1j]), _TEMPLATE)
    b += np.round(_TEMPLATE.mean(), 4) - _TEMPLATE.mean()  # OpenCV rounds the template's centre
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def crop_face(picture: Image.Image, face: Face, margin: float = 0.0) -> Image.Image:
    """The box or, with landmarks, the face aligned by them; at about its own resolution.

    With a `margin`, it is the box and that share of its side all round, turned upright if there
    are landmarks. Beyond the picture's edge, it is black.
    """
    if face.landmarks is None:
        across, down = margin * face.width, margin * face.height
        right, bottom = face.left + face.width, face.top + face.height
        return picture.crop((face.left - across, face.top - down, right + across, bottom + down))
    # Pillow puts a pixel's centre at +0.5, and OpenCV's landmarks put it at 0.
    source, target = _TEMPLATE + (0.5 + 0.5j), np.add(face.landmarks, 0.5) @ np.array([1, 1j])
    a, b = _similarity(source, target)
    span, corner = float(ALIGNED_SIDE), 0j
    if margin:
        span, corner = _BOX_SIDE * (1 + 2 * margin), _BOX_CORNER - _BOX_SIDE * margin * (1 + 1j)
    side = round(np.clip(abs(a) * span, span, max(picture.size) + span))
    # A small face keeps more of its detail under the cubic filter.
    is_small = abs(a) * span / side < _ENLARGED
    resampling = Image.Resampling.BICUBIC if is_small else Image.Resampling.BILINEAR
    return turned_crop(picture, a * (span / side), b + a * corner, (side, side), resampling)


def turned_crop(
    picture: Image.Image,
    a: complex,
    b: complex,
    size: tuple[int, int],
    resampling: Image.Resampling = Image.Resampling.BILINEAR,
) -> Image.Image:
    """The crop whose point z, as a complex number, shows the picture's point a z + b."""
    matrix = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return picture.transform(size, Image.Transform.AFFINE, matrix, resampling)


@dataclass(frozen=True)
class Framing:
    size: tuple[int, int]
    colour: bool
    crop: str = "any"
    """As `Encoder` describes it."""

    @classmethod
    def of(cls, encoder: Encoder) -> "Framing":
        if encoder.face_crop not in _CROPS:
            raise HermlError(
                f"An encoder's face_crop is one of {_CROPS}, not {encoder.face_crop!r}."
            )
        return cls(encoder.size, encoder.colour, encoder.face_crop)

    def of_face(self, whole: Image.Image, face: Face) -> Array:
        picture = crop_face(whole, face, LOOSE_MARGIN if self.crop == "loose" else 0.0)
        if self.crop == "aligned" and self.size[0] / self.size[1] == NARROW_ASPECT:
            trim = round(picture.width * (1 - NARROW_ASPECT) / 2)
            picture = picture.crop((trim, 0, picture.width - trim, picture.height))
        return as_frame(picture, self.size, self.colour)

    def of_whole(self, picture: Image.Image) -> Array:
        """A picture that is cropped already."""
        if self.crop != "loose":
            return as_frame(picture, self.size, self.colour)
        across, down = (round(side * LOOSE_MARGIN / (1 + 2 * LOOSE_MARGIN)) for side in self.size)
        inner = as_frame(picture, (self.size[0] - 2 * across, self.size[1] - 2 * down), self.colour)
        return np.pad(inner, [(down, down), (across, across), (0, 0)][: inner.ndim])
