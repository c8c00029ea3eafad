"""OpenCV's YuNet, which gives five landmarks with each face.

It is reliable on faces of about 20 to 200 pixels, so a thorough search looks at several scales.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from .._runtime.extras import require_extra
from ..hookspecs import Array, Detector, Face
from .faces import centre, overlap, placed, resized_crop, search_in_tiles, without_repeats
from .opencv import opencv_network
from .weights import YUNET, fingerprint

# A frame is shrunk until a face of the smallest size takes this many pixels of its longer side.
_SMALLEST_PIXELS = 38.4
_WINDOW = 160  # pixels
_LEAST_SIDE = 33  # in a thinner image, OpenCV reports faces that are not there, some at infinity


@dataclass(eq=False, kw_only=True)
class YuNetDetector(Detector):
    smallest: float
    thorough: bool
    confidence: float
    weights: str

    def __post_init__(self) -> None:
        self._cv2 = cv2 = require_extra("cv2", "video", "YuNet")
        path = YUNET.find(self.weights)
        self.fingerprint = fingerprint([path])
        create, no_config = cv2.FaceDetectorYN.create, np.empty(0, np.uint8)
        self._network = opencv_network(
            cv2, path, lambda model: create("onnx", model, no_config, (320, 320), self.confidence)
        )

    def find(self, image: Array) -> list[Face]:
        return search_in_tiles(self._at_all_scales if self.thorough else self._at_one_scale, image)

    def find_quickly(self, image: Array) -> list[Face]:
        return search_in_tiles(self._at_one_scale, image)

    def _at_all_scales(self, image: Array) -> list[Face]:
        faces = self._at_one_scale(image)
        height, width = image.shape[:2]
        if self._scale(image) < 1:
            faces += self._shrunk(image, min(1.0, 2 * self._scale(image)))
        faces += self._within(image, complex(width, height) / 2, 1.25 * max(width, height))
        return _merged(faces)

    def _at_one_scale(self, image: Array) -> list[Face]:
        return self._shrunk(image, self._scale(image))

    def find_near(self, image: Array, faces: Sequence[Face]) -> list[Face]:
        if not self.thorough:
            return self.find_quickly(image)
        return _merged([new for f in faces for new in self._within(image, centre(f), 2 * f.height)])

    def _scale(self, image: Array) -> float:
        longest = round(_SMALLEST_PIXELS / max(self.smallest, 0.01))
        return min(1.0, longest / int(max(image.shape[:2])))

    def _shrunk(self, image: Array, scale: float) -> list[Face]:
        size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
        small = self._cv2.resize(image, size, interpolation=self._cv2.INTER_AREA)
        return [placed(face, 1 / scale, 0, 0) for face in self._detect(small)]

    def _within(self, image: Array, middle: complex, side: float) -> list[Face]:
        """The faces in a square of the image, which is black beyond the edge."""
        left, top, side = round(middle.real - side / 2), round(middle.imag - side / 2), round(side)
        square = left, top, left + side, top + side
        window = np.asarray(resized_crop(Image.fromarray(image), square, _WINDOW))
        return [placed(face, side / _WINDOW, left, top) for face in self._detect(window)]

    def _detect(self, image: Array) -> list[Face]:
        network = self._network.loaded
        if min(image.shape[:2]) < _LEAST_SIDE:
            image = np.pad(
                image, [*((0, max(0, _LEAST_SIDE - n)) for n in image.shape[:2]), (0, 0)]
            )
        network.setInputSize(image.shape[1::-1])
        rows = network.detect(self._cv2.cvtColor(image, self._cv2.COLOR_RGB2BGR))[1]
        # A row is the box, five landmarks, and the confidence.
        return [
            Face(row[0], row[1], row[2], row[3], row[4:14].reshape(5, 2), row[14])
            for row in (() if rows is None else rows.astype(float))
        ]


def _merged(found: list[Face]) -> list[Face]:
    """Each face once. The mean of its landmarks over the scales is steadier than any one."""
    return [
        replace(face, landmarks=np.mean(np.array([f.landmarks for f in alike]), axis=0))
        for face in without_repeats(sorted(found, key=lambda face: -(face.confidence or 0)))
        if (alike := [other for other in found if overlap(other, face) > 0.7])
    ]
