"""What all face detectors share, and the one that finds nothing but the whole frame."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..hookspecs import Array, HermlError
from .faces import Face


class PerThread(threading.local):
    """OpenCV's objects are not thread-safe, so each thread loads its own."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.loaded = load()


def opencv_network(cv2: Any, path: Path, load: Callable[[str], Any]) -> PerThread:
    try:
        return PerThread(lambda: load(str(path)))
    except cv2.error:
        raise HermlError(f"OpenCV cannot load {path}. Is the file whole?") from None


@dataclass(eq=False, kw_only=True)
class Detector:
    """As it stands, this serves clips that are cropped already."""

    fps: float
    max_frames: int
    max_crops: int
    thorough: bool = True
    judges_crops: bool = False
    """Whether pictures that look cropped are taken whole."""
    shortfall: str = ""
    """Why this detector stands in for a better one, if it does."""

    name = "none"
    fingerprint = ""

    @property
    def finds_faces(self) -> bool:
        return self.name != "none"

    def crops_kept(self, count: int) -> int:
        return min(count, self.max_crops or count)

    def suited_to(self, crop: str, weights: str = "") -> "Detector":
        """The detector for an encoder that takes this crop, and has its weights in that folder."""
        return self

    def find(self, image: Array) -> list[Face]:
        """The faces in an RGB image."""
        return [Face(0, 0, image.shape[1], image.shape[0])]

    def find_quickly(self, image: Array) -> list[Face]:
        """As `find`, but faces of unusual sizes may be missed."""
        return self.find(image)

    def find_near(self, image: Array, faces: Sequence[Face]) -> list[Face]:
        """As `find`, but it is enough to look around these faces of an earlier frame."""
        return self.find(image)
