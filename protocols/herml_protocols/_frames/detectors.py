"""Face detectors. OpenCV's objects are not thread-safe, so each thread loads its own."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.extras import require_extra
from ..hookspecs import Array, HermlError
from .faces import Face
from .weights import YUNET, find_weights, fingerprint

# Under `auto`, still images with no side above this are taken to be cropped faces.
LARGEST_CROP = 256
_LONGEST_SIDE = 640  # YuNet is trained on small faces, so large frames are shrunk for it


class PerThread(threading.local):
    def __init__(self, load: Callable[[], Any]) -> None:
        self.loaded = load()


def opencv_network(cv2: Any, path: Path, load: Callable[[str], Any]) -> PerThread:
    try:
        return PerThread(lambda: load(str(path)))
    except cv2.error:
        raise HermlError(f"OpenCV cannot load {path}. Is the file whole?") from None


class NoDetector:
    """For clips that are cropped already. Also the base of the detectors."""

    tracks_faces = False
    fingerprint = ""

    def __init__(self, fps: float, max_frames: int) -> None:
        self.fps = fps
        self.max_frames = max_frames

    def searches(self, size: tuple[int, int], in_memory: bool) -> bool:
        """Whether still images of this size are searched for faces, or taken whole."""
        return False

    def find(self, image: Array, near: Sequence[Face] = ()) -> list[Face]:
        """The faces in an RGB image. With `near`, it is enough to look around those."""
        return [Face(0, 0, image.shape[1], image.shape[0])]


class HaarDetector(NoDetector):
    tracks_faces = True

    def __init__(self, fps: float, max_frames: int, smallest: float) -> None:
        super().__init__(fps, max_frames)
        self._smallest = smallest

    def searches(self, size: tuple[int, int], in_memory: bool) -> bool:
        return True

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
        return opencv_network(self._cv2, path, self._cv2.CascadeClassifier)

    def find(self, image: Array, near: Sequence[Face] = ()) -> list[Face]:
        grey = self._cv2.cvtColor(image, self._cv2.COLOR_RGB2GRAY)
        if not near:
            return self._scan(grey, 0, 0, self._smallest * min(grey.shape), max(grey.shape))
        found: list[Face] = []
        for face in near:
            margin = 0.6 * face.width
            left, top = int(max(face.left - margin, 0)), int(max(face.top - margin, 0))
            right, bottom = (
                int(face.left + face.width + margin),
                int(face.top + face.height + margin),
            )
            around = self._scan(
                grey[top:bottom, left:right], left, top, 0.7 * face.width, 1.4 * face.width
            )
            found += [new for new in around if all(new.overlap(old) < 0.5 for old in found)]
        return found

    def _scan(self, grey: Array, left: int, top: int, least: float, most: float) -> list[Face]:
        boxes = self._cascade.loaded.detectMultiScale(
            grey, 1.1, 3, minSize=(int(least),) * 2, maxSize=(int(most),) * 2
        )
        # OpenCV's threads report boxes in any order.
        return [Face(left + x, top + y, w, h) for x, y, w, h in sorted(np.asarray(boxes).tolist())]


class AutoDetector(HaarDetector):
    def searches(self, size: tuple[int, int], in_memory: bool) -> bool:
        return not in_memory and max(size) > LARGEST_CROP


class YuNetDetector(NoDetector):
    tracks_faces = True

    def __init__(self, fps: float, max_frames: int, confidence: float, weights: str) -> None:
        super().__init__(fps, max_frames)
        self._cv2 = cv2 = require_extra("cv2", "video", "YuNet")
        path = find_weights(weights, *YUNET)
        self.fingerprint = fingerprint([path])
        self._network = opencv_network(
            cv2,
            path,
            lambda path: cv2.FaceDetectorYN.create(path, "", (320, 320), confidence),
        )

    def searches(self, size: tuple[int, int], in_memory: bool) -> bool:
        return True

    def find(self, image: Array, near: Sequence[Face] = ()) -> list[Face]:
        cv2, (height, width) = self._cv2, image.shape[:2]
        scale = min(1.0, _LONGEST_SIDE / max(height, width))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        small = cv2.cvtColor(
            cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR
        )
        self._network.loaded.setInputSize(size)
        _, rows = self._network.loaded.detect(small)
        # A row is the box, five landmarks, and the confidence.
        scaled = np.empty((0, 14)) if rows is None else rows[:, :14].astype(float) / scale
        return [Face(row[0], row[1], row[2], row[3], row[4:].reshape(5, 2)) for row in scaled]
