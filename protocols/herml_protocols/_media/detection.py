"""Finding faces: Haar's cascade, YuNet, and the settings that the host applies around them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from .._plugins.builtin import SAMPLING
from .._plugins.recipes import Choice
from .._plugins.registry import Registry
from .._runtime.extras import require_extra
from ..hookspecs import Array, Detector, Face, HermlError
from .faces import centre, overlap, placed, resized_crop, search_in_tiles, without_repeats
from .weights import YUNET, fingerprint

# The windows that must agree on a face. The extra searches ask more, to add no false alarms.
_VOTES, _VOTES_FOR_EXTRAS = 3, 6
_CLOSE_UP_SIDE, _CLOSE_UP_BORDER = 96, 24

# A frame is shrunk until a face of the smallest size takes this many pixels of its longer side.
_SMALLEST_PIXELS = 38.4
_WINDOW = 160  # pixels
_LEAST_SIDE = 33  # in a thinner image, OpenCV reports faces that are not there, some at infinity

# YuNet gives crops of 14 pixels 0.7 or more, and blanks, noise and objects less than this.
_FAINT = 0.3


class PerThread(threading.local):
    """OpenCV's objects are not thread-safe, so each thread loads its own."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.loaded = load()


def opencv_network(cv2: Any, path: Path, load: Callable[[Array], Any]) -> PerThread:
    """`load` gets the file's bytes, since on Windows OpenCV opens only ASCII paths."""
    try:
        content = np.frombuffer(path.read_bytes(), np.uint8)
        return PerThread(lambda: load(content))
    except OSError as error:
        raise HermlError(f"Cannot read {path}: {error.strerror}.") from None
    except cv2.error:
        raise HermlError(f"OpenCV cannot load {path}. Is the file whole?") from None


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


@dataclass(eq=False, kw_only=True)
class YuNetDetector(Detector):
    """Reliable on faces of about 20 to 200 pixels, so a thorough search takes several scales."""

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
            judges_crops=is_auto,
        )

    @property
    def finds_faces(self) -> bool:
        """Asked of pictures before any is searched, which is the time to refuse."""
        if isinstance(self.detector, _Unavailable):
            self.detector.refuse()
        return not isinstance(self.detector, WholeFrames)

    def glimpses_a_face(self, image: Array) -> bool:
        """Whether a small picture may be the crop of a face, however poor. Only YuNet can tell."""
        return self._credulous is None or bool(self._credulous.find(image))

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
