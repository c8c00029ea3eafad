"""OpenCV's frontal Haar cascade, which comes with OpenCV 4."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.extras import require_extra
from ..hookspecs import Array, Detector, Face, HermlError
from .faces import overlap, placed, search_in_tiles, without_repeats
from .opencv import PerThread, opencv_network

# The windows that must agree on a face. The extra searches ask more, to add no false alarms.
_VOTES, _VOTES_FOR_EXTRAS = 3, 6
_CLOSE_UP_SIDE, _CLOSE_UP_BORDER = 96, 24


@dataclass(eq=False, kw_only=True)
class HaarDetector(Detector):
    smallest: float
    thorough: bool

    @cached_property
    def _cv2(self) -> Any:
        return require_extra("cv2", "video", "Finding faces (--detector none takes images whole)")

    @cached_property
    def _cascade(self) -> PerThread:
        folder = getattr(getattr(self._cv2, "data", None), "haarcascades", "")
        path = Path(folder, "haarcascade_frontalface_alt2.xml")
        if not path.is_file():
            raise HermlError(
                'This OpenCV has no Haar cascade. Install "opencv-python-headless<5", or use '
                "--detector yunet."
            )
        return opencv_network(self._cv2, path, self._read_cascade)

    def _read_cascade(self, content: Array) -> Any:
        cv2, cascade = self._cv2, self._cv2.CascadeClassifier()
        flags = cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
        storage = cv2.FileStorage(content.tobytes().decode(), flags)
        cascade.read(storage.getFirstTopLevelNode())
        return cascade

    def find(self, image: Array) -> list[Face]:
        faces = self.find_quickly(image)
        if not self.thorough:
            return faces
        grey, least = self._grey(image), self.smallest * min(image.shape[:2])
        for close_up in search_in_tiles(self._close_ups, grey):
            if all(overlap(close_up, face) < 0.3 for face in faces):
                faces = without_repeats([close_up, *faces])  # those within it are false alarms
        # Halving the least size takes four times as long, so that is the last resort.
        return faces or search_in_tiles(
            lambda tile: self._scan(tile, least / 2, 1.5 * least, _VOTES_FOR_EXTRAS), grey
        )

    def find_quickly(self, image: Array) -> list[Face]:
        grey, least = self._grey(image), self.smallest * min(image.shape[:2])
        return search_in_tiles(lambda tile: self._scan(tile, least, max(tile.shape)), grey)

    def find_near(self, image: Array, faces: Sequence[Face]) -> list[Face]:
        grey, found = self._grey(image), list[Face]()
        for face in faces:
            margin = 0.6 * face.width
            left, top = int(max(face.left - margin, 0)), int(max(face.top - margin, 0))
            right = int(face.left + face.width + margin)
            bottom = int(face.top + face.height + margin)
            around = self._scan(grey[top:bottom, left:right], 0.7 * face.width, 1.4 * face.width)
            moved = [placed(new, 1, left, top) for new in around]
            found += [new for new in moved if all(overlap(new, old) < 0.5 for old in found)]
        return found or (search_in_tiles(self._close_ups, grey) if self.thorough else [])

    def _close_ups(self, grey: Array) -> list[Face]:
        """Faces that reach the edge, where the cascade's window does not fit."""
        step = max(grey.shape) / _CLOSE_UP_SIDE
        size = [max(1, round(side / step)) for side in grey.shape[::-1]]
        small = self._cv2.resize(grey, size, interpolation=self._cv2.INTER_AREA)
        padded, corner = np.pad(small, _CLOSE_UP_BORDER, "edge"), -_CLOSE_UP_BORDER * step
        faces = self._scan(padded, 0.6 * min(size), max(padded.shape), _VOTES_FOR_EXTRAS)
        return [placed(face, step, corner, corner) for face in faces]

    def _grey(self, image: Array) -> Array:
        grey: Array = self._cv2.cvtColor(image, self._cv2.COLOR_RGB2GRAY)
        return grey

    def _scan(self, grey: Array, least: float, most: float, votes: int = _VOTES) -> list[Face]:
        boxes = self._cascade.loaded.detectMultiScale(
            grey, 1.1, votes, minSize=(int(least),) * 2, maxSize=(max(1, int(most)),) * 2
        )
        # OpenCV's threads report boxes in any order.
        return [Face(*box) for box in sorted(np.asarray(boxes).tolist())]
