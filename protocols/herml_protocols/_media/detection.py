"""Finding faces: Haar's cascade, and the settings that the host applies around any detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._plugins.builtin import SAMPLING
from .._plugins.recipes import Choice
from .._plugins.registry import Registry
from .._runtime.extras import require_extra
from ..hookspecs import Array, Detector, Face, HermlError
from .faces import overlap, placed, search_in_tiles, without_repeats
from .opencv import PerThread, opencv_network
from .weights import YUNET
from .yunet import YuNetDetector

# The windows that must agree on a face. The extra searches ask more, to add no false alarms.
_VOTES, _VOTES_FOR_EXTRAS = 3, 6
_CLOSE_UP_SIDE, _CLOSE_UP_BORDER = 96, 24

# YuNet gives crops of 14 pixels 0.7 or more, and blanks, noise and objects less than this.
_FAINT = 0.3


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


class WholeFrames(Detector):
    """For clips that are cropped already. It also stands for `auto`, which is never run itself."""

    def __init__(self, **options: object) -> None:
        pass

    def find(self, image: Array) -> list[Face]:
        return [Face(0, 0, image.shape[1], image.shape[0])]


class _Unavailable(Detector):
    """Puts off the refusal, since vectors and faces that a dataset lists need no detector."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def refuse(self) -> NoReturn:
        raise HermlError(self._reason)

    def find(self, image: Array) -> list[Face]:
        self.refuse()


@dataclass(frozen=True, kw_only=True)
class FaceSearch:
    name: str
    detector: Detector
    fps: float
    max_frames: int
    best_frames: int
    max_crops: int
    subject: str
    thorough: bool
    confidence: float
    judges_crops: bool
    """Whether pictures that look cropped are taken whole."""

    @classmethod
    def of(
        cls, choice: Choice[Detector], registry: Registry, crop: str, weights: str
    ) -> "FaceSearch":
        """For an encoder that takes this `crop`, and has its weights in that folder."""
        options: Any = choice.options
        is_auto = choice.part.name == "auto"
        if is_auto:
            choice = _finder(options, registry, crop, weights)
        try:
            detector = choice.built
        except HermlError as error:
            if not is_auto:
                raise
            detector = _Unavailable(f"Faces are found and aligned by YuNet. {error}")
        return cls(
            name=choice.part.name,
            detector=detector,
            **{name: options[name] for name in (option.name for option in SAMPLING)},
            thorough=options.get("thorough", True),
            confidence=float(choice.options.get("confidence", 0.0)),
            judges_crops=is_auto,
        )

    @property
    def finds_faces(self) -> bool:
        """Asked of pictures before any is searched, which is the time to refuse."""
        if isinstance(self.detector, _Unavailable):
            self.detector.refuse()
        return not isinstance(self.detector, WholeFrames)

    def is_sure(self, face: Face) -> bool:
        """A face that is not can continue a track, but starts none."""
        return face.confidence is None or face.confidence >= self.confidence

    def faint_faces(self, image: Array) -> Sequence[Face] | None:
        """The likeliest face of a small picture, however poor. Only YuNet can tell."""
        return self._credulous.find(image)[:1] if self._credulous else None

    @cached_property
    def _credulous(self) -> Detector | None:
        if isinstance(self.detector, YuNetDetector):
            return replace(self.detector, confidence=_FAINT)
        return None

    @property
    def kept_a_track(self) -> int:
        return min(self.max_frames, self.best_frames or self.max_frames)

    def crops_kept(self, count: int) -> int:
        return min(count, self.max_crops or count)


def _finder(options: Any, registry: Registry, crop: str, weights: str) -> Choice[Detector]:
    """What `auto` stands for: YuNet for a face network, and otherwise Haar's cascade."""
    if options["finder"] == "haar" or (options["finder"] == "auto" and crop == "any"):
        return registry.settle("detector", "haar", {}, options)
    beside_encoder = weights if weights and Path(weights, YUNET.name).is_file() else ""
    return registry.settle("detector", "yunet", {"weights": beside_encoder}, options)
