"""A face found in an image, and its crop."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..hookspecs import Array, Floats

# Where ArcFace, SFace and most face networks want the eyes, nose tip and mouth corners, left to
# right in the image, in a crop of side 112.
_TEMPLATE_SIDE = 112
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
# Where a frontal detector's box lies in that crop.
_BOX_CORNER, _BOX_SIDE = 11.5 + 28.5j, 89


@dataclass(frozen=True, eq=False)
class Face:
    left: float
    top: float
    width: float
    height: float
    landmarks: Floats | None = None
    """(5, 2) points, in the order of the template."""
    confidence: float = 1.0

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def centre(self) -> complex:
        return complex(self.left + self.width / 2, self.top + self.height / 2)

    def shared_area(self, other: "Face") -> float:
        across = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        down = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        return max(across, 0) * max(down, 0)

    def overlap(self, other: "Face") -> float:
        """The boxes' intersection over their union."""
        shared = self.shared_area(other)
        return shared / (self.area + other.area - shared)

    def placed(self, scale: float, left: float, top: float) -> "Face":
        """A face found in a resized part of an image, in the pixels of the whole."""
        landmarks = None if self.landmarks is None else scale * self.landmarks + [left, top]
        corner = left + scale * self.left, top + scale * self.top
        return Face(*corner, scale * self.width, scale * self.height, landmarks, self.confidence)

    def misalignment(self, size: tuple[int, int]) -> float:
        """How far the landmarks lie from an aligned crop's, as a share of the picture's height."""
        if self.landmarks is None:
            return np.inf
        points = self.landmarks @ np.array([1, 1j]) - (size[0] - size[1]) / 2
        return float(np.abs(points / size[1] - _TEMPLATE / _TEMPLATE_SIDE).mean())

    def crop(self, image: Array, margin: float = 0.0) -> Image.Image:
        """The box or, with landmarks, the face aligned by them; at about its own resolution.

        With a `margin`, it is the box and that share of its side all round, turned upright if
        there are landmarks. Beyond the image's edge, it is black.
        """
        picture = Image.fromarray(image)
        if self.landmarks is None:
            across, down = margin * self.width, margin * self.height
            right, bottom = self.left + self.width, self.top + self.height
            return picture.crop(
                (self.left - across, self.top - down, right + across, bottom + down)
            )
        # As complex numbers, the least-squares similarity from template to image is z -> a z + b.
        # Pillow puts a pixel's centre at +0.5, and OpenCV's landmarks put it at 0.
        source, target = _TEMPLATE + (0.5 + 0.5j), (self.landmarks + 0.5) @ np.array([1, 1j])
        a, b = np.linalg.lstsq(np.column_stack([source, np.ones(5)]), target, rcond=None)[0]
        span, corner = float(_TEMPLATE_SIDE), 0j
        if margin:
            span, corner = _BOX_SIDE * (1 + 2 * margin), _BOX_CORNER - _BOX_SIDE * margin * (1 + 1j)
        side = round(np.clip(abs(a) * span, span, max(picture.size) + span))
        return turned_crop(picture, a * (span / side), b + a * corner, (side, side))


def without_repeats(faces: Iterable[Face]) -> list[Face]:
    """The faces, less each that lies mostly within an earlier one, or around it."""
    kept: list[Face] = []
    for face in faces:
        if all(2 * face.shared_area(other) < min(face.area, other.area) for other in kept):
            kept.append(face)
    return kept


def turned_crop(picture: Image.Image, a: complex, b: complex, size: tuple[int, int]) -> Image.Image:
    """The crop whose point z, as a complex number, shows the picture's point a z + b."""
    matrix = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return picture.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
