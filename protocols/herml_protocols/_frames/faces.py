"""A face found in an image, and its crop."""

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


@dataclass(frozen=True, eq=False)
class Face:
    left: float
    top: float
    width: float
    height: float
    landmarks: Floats | None = None
    """(5, 2) points, in the order of the template."""

    @property
    def area(self) -> float:
        return self.width * self.height

    def overlap(self, other: "Face") -> float:
        """The boxes' intersection over their union."""
        across = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        down = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        shared = max(across, 0) * max(down, 0)
        return shared / (self.area + other.area - shared)

    def crop(self, image: Array) -> Image.Image:
        """The box or, with landmarks, the face aligned by them; at about its own resolution."""
        picture = Image.fromarray(image)
        if self.landmarks is None:
            return picture.crop(
                (self.left, self.top, self.left + self.width, self.top + self.height)
            )
        # As complex numbers, the least-squares similarity from template to image is z -> a z + b.
        # Pillow puts a pixel's centre at +0.5, and OpenCV's landmarks put it at 0.
        source, target = _TEMPLATE + (0.5 + 0.5j), (self.landmarks + 0.5) @ np.array([1, 1j])
        a, b = np.linalg.lstsq(np.column_stack([source, np.ones(5)]), target, rcond=None)[0]
        side = int(
            np.clip(
                round(abs(a) * _TEMPLATE_SIDE), _TEMPLATE_SIDE, max(picture.size) + _TEMPLATE_SIDE
            )
        )
        a *= _TEMPLATE_SIDE / side
        return turned_crop(picture, a, b, (side, side))


def turned_crop(picture: Image.Image, a: complex, b: complex, size: tuple[int, int]) -> Image.Image:
    """The crop whose point z, as a complex number, shows the picture's point a z + b."""
    matrix = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return picture.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
