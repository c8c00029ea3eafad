"""YuNet, made to find faces of any size and at any angle, and to follow them cheaply."""

import cmath
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.extras import require_extra
from ..hookspecs import Array, Detector, Face
from .faces import (
    PROFILE,
    centre,
    frontality,
    overlap,
    placed,
    roll,
    search_in_tiles,
    sureness,
    without_repeats,
)
from .opencv import one_thread, opencv_network
from .weights import YUNET, fingerprint

# A frame is shrunk until a face of the smallest size takes this many pixels of its longer side.
_SMALLEST_PIXELS = 38.4
_LEAST_SIDE = 33  # in a thinner image, OpenCV reports faces that are not there, some at infinity
_NARROWEST = 10  # pixels; enlarged in a window, any smaller blob passes for a face
_WHOLE_WINDOW, _FACE_WINDOW = 160, 128  # pixels; smaller windows give unsteady boxes

_FAINT = 0.6  # enough to go on following a face, or to be worth a closer look
_TURNED = 0.88  # a face must reach this to count for being seen at another angle
_LEVEL = 0.92  # most level faces reach this, and hardly any that is upside down

# The landmarks show a third to a half of a head's tilt, and seldom more than 10 degrees of it.
_TILT_GAIN, _MOST_TURNS = 2.0, 4
_LEVEL_ENOUGH, _BLIND_STEP, _WIDE_STEP = map(math.radians, (4, 18, 35))
_NARROWEST_TURNED = 24  # pixels
_CONFIDENCE_NOISE = 0.005


class _View(NamedTuple):
    """A face, as found in a window that was turned clockwise by this angle."""

    face: Face
    angle: float


@dataclass(eq=False, kw_only=True)
class YuNetDetector(Detector):
    """Reliable on upright faces of about 20 to 200 pixels. A thorough search makes others so."""

    smallest: float
    thorough: bool
    confidence: float
    weights: str

    def __post_init__(self) -> None:
        self._cv2 = cv2 = require_extra("cv2", "video", "YuNet")
        path = YUNET.find(self.weights)
        self.fingerprint = fingerprint([path])
        least = min(self.confidence, _FAINT) if self.thorough else self.confidence

        settings = np.empty(0, np.uint8), (320, 320), least

        def load(model: Array) -> defaultdict[object, Any]:
            create = partial(cv2.FaceDetectorYN.create, "onnx", model, *settings)
            create()  # so that a damaged file is refused now
            return defaultdict(create)

        self._networks = opencv_network(cv2, path, load)

    def find(self, image: Array) -> list[Face]:
        with one_thread:
            return search_in_tiles(self._everywhere if self.thorough else self._plainly, image)

    def find_quickly(self, image: Array) -> list[Face]:
        with one_thread:
            return search_in_tiles(self._upright if self.thorough else self._plainly, image)

    def find_near(self, image: Array, faces: Sequence[Face]) -> list[Face]:
        if not self.thorough:
            return self.find_quickly(image)
        found = (self._closer_look(image, face, _angle_of(face)) for face in faces)
        with one_thread:
            level = [self._levelled(image, look, turns=1).face for look in found if look]
        return _surest([face for face in level if face.width >= _NARROWEST])

    def _plainly(self, image: Array) -> list[Face]:
        scale = self._scale(image)
        small = self._cv2.resize(image, _sized(image, scale), interpolation=self._cv2.INTER_AREA)
        return [placed(face, 1 / scale, 0, 0) for face in self._detect(small)]

    def _upright(self, image: Array) -> list[Face]:
        """With faint faces, which the host lets continue a track."""
        return _merged(self._shrunk(image, self._scale(image)) + self._close_ups(image))

    def _everywhere(self, image: Array) -> list[Face]:
        scale = self._scale(image)
        found = self._shrunk(image, scale) + self._close_ups(image)
        if scale < 1:
            found += self._shrunk(image, min(1.0, 2 * scale))
        faces = [self._best_view(image, face, 0.0) for face in _merged(found)]
        # Where some face is upright, so is the picture, and only a few people may be lying down.
        is_upright = any(sureness(face) >= _TURNED for face in faces)
        for face, angle in self._sideways(image, scale / 2 if is_upright else scale):
            rival = max((sureness(f) for f in faces if overlap(face, f) > 0.3), default=0.0)
            if rival < _LEVEL:
                level = self._best_view(image, face, angle)
                if sureness(level) >= max(_TURNED, rival + _CONFIDENCE_NOISE):
                    faces.append(level)
        return [face for face in _surest(faces) if sureness(face) >= self.confidence]

    def _best_view(self, image: Array, face: Face, angle: float) -> Face:
        """A face that was found at this angle; levelled, unless that makes it less sure."""
        own = sureness(face)
        is_doubtful = own < _LEVEL and face.width >= _NARROWEST_TURNED
        if not is_doubtful and abs(_tilt(face, angle)) < _LEVEL_ENOUGH:
            return face
        straight = self._closer_look(image, face, angle)
        best = straight or _View(face, angle)
        for turn in (-_WIDE_STEP, _WIDE_STEP) if is_doubtful else ():
            look = self._closer_look(image, face, angle + turn)
            if look and sureness(look.face) > sureness(best.face) + 3 * _CONFIDENCE_NOISE:
                best = look
        level = self._levelled(image, best)
        least = min(own, _LEVEL) - 2 * _CONFIDENCE_NOISE if own >= self.confidence else _TURNED
        return level.face if level.angle != angle and sureness(level.face) >= least else face

    def _scale(self, image: Array) -> float:
        longest = round(_SMALLEST_PIXELS / max(self.smallest, 0.01))
        return min(1.0, longest / int(max(image.shape[:2])))

    def _resized(self, image: Array, scale: float) -> Array:
        """OpenCV averages areas quickly only when it halves."""
        if scale < 0.5:
            image = self._cv2.resize(image, [2 * side for side in _sized(image, scale)])
            scale = 0.5
        small: Array = self._cv2.resize(image, _sized(image, scale))
        return small

    def _shrunk(self, image: Array, scale: float) -> list[Face]:
        return [placed(f, 1 / scale, 0, 0) for f in self._detect(self._resized(image, scale))]

    def _sideways(self, image: Array, scale: float) -> list[_View]:
        """The faces that lie on a side or upside down, each with its quarter turn."""
        small, found = self._resized(image, scale), []
        middle = complex(image.shape[1] - 1, image.shape[0] - 1) / 2
        for quarters in (1, 2, 3):
            turned, angle = np.ascontiguousarray(np.rot90(small, quarters)), quarters * math.pi / 2
            step = cmath.rect(1 / scale, angle)
            corner = middle - step * complex(turned.shape[1] - 1, turned.shape[0] - 1) / 2
            found += [_View(_mapped(face, step, corner), angle) for face in self._detect(turned)]
        return found

    def _close_ups(self, image: Array) -> list[Face]:
        middle = complex(*image.shape[1::-1]) / 2
        return self._within(image, middle, 1.25 * max(image.shape[:2]), 0.0, _WHOLE_WINDOW)

    def _closer_look(self, image: Array, face: Face, angle: float) -> _View | None:
        """For the face at that place."""
        middle, size = centre(face), max(face.width, face.height)
        found = self._within(image, middle, 2 * size, angle, _FACE_WINDOW)
        nearest = min(found, key=lambda each: abs(centre(each) - middle), default=None)
        return _View(nearest, angle) if nearest else None

    def _levelled(self, image: Array, look: _View, turns: int = _MOST_TURNS) -> _View:
        """Turn the window, for as long as that makes its face surer."""
        for _ in range(turns):
            tilt, lean = _tilt(*look), math.remainder(look.angle, math.pi / 2)
            if abs(tilt) >= _LEVEL_ENOUGH:
                step, gain = _TILT_GAIN * tilt, -_CONFIDENCE_NOISE
            elif abs(lean) >= _BLIND_STEP:  # some heads that lean show none of their last degrees
                step, gain = math.copysign(_BLIND_STEP, lean), _CONFIDENCE_NOISE
            else:
                break
            turned = self._closer_look(image, look.face, look.angle + step)
            if not turned or sureness(turned.face) < sureness(look.face) + gain:
                break
            look = turned
        return look

    def _within(
        self, image: Array, middle: complex, side: float, angle: float, pixels: int
    ) -> list[Face]:
        """The faces in a turned square of the image, which is black beyond the edge."""
        cv2, drawn = self._cv2, pixels * (2 if side > 2 * pixels else 1)  # against aliasing
        step = cmath.rect(side / drawn, angle)
        corner = middle - step * (drawn - 1) / 2 * (1 + 1j)
        matrix = [[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        window = cv2.warpAffine(image, np.array(matrix), (drawn, drawn), flags=flags)
        step *= drawn / pixels
        corner = middle - step * (pixels - 1) / 2 * (1 + 1j)
        faces = self._detect(cv2.resize(window, (pixels, pixels)))
        return [_mapped(face, step, corner) for face in faces]

    def _detect(self, image: Array) -> list[Face]:
        if min(image.shape[:2]) < _LEAST_SIDE:
            image = np.pad(
                image, [*((0, max(0, _LEAST_SIDE - n)) for n in image.shape[:2]), (0, 0)]
            )
        # A change of size costs half a search, so each rough size and shape has its own network.
        height, width = image.shape[:2]
        network = self._networks.loaded[(height * width).bit_length(), height > width]
        network.setInputSize((width, height))
        rows = network.detect(self._cv2.cvtColor(image, self._cv2.COLOR_RGB2BGR))[1]
        # A row is the box, five landmarks, and the confidence.
        return [
            Face(row[0], row[1], row[2], row[3], row[4:14].reshape(5, 2), row[14])
            for row in (() if rows is None else rows.astype(float))
        ]


def _sized(image: Array, scale: float) -> list[int]:
    return [max(1, round(side * scale)) for side in image.shape[1::-1]]


def _angle_of(face: Face) -> float:
    """A profile's landmarks say little about its tilt, so it is taken to have none."""
    quarter = math.pi / 2
    return roll(face) if frontality(face) >= PROFILE else quarter * round(roll(face) / quarter)


def _tilt(face: Face, angle: float) -> float:
    return math.remainder(_angle_of(face) - angle, math.tau)


def _mapped(face: Face, step: complex, corner: complex) -> Face:
    """A face of the picture whose point z shows the image's point `step` z + `corner`."""
    assert face.landmarks is not None
    middle, points = step * centre(face) + corner, step * (face.landmarks @ [1, 1j]) + corner
    width, height = abs(step) * face.width, abs(step) * face.height
    if abs(step.imag) > abs(step.real):
        width, height = height, width
    box = middle.real - width / 2, middle.imag - height / 2, width, height
    return Face(*box, np.column_stack([points.real, points.imag]), face.confidence)


def _surest(found: list[Face]) -> list[Face]:
    return without_repeats(sorted(found, key=sureness, reverse=True))


def _merged(found: list[Face]) -> list[Face]:
    """Each face once. The mean of its landmarks over the scales is steadier than any one."""
    merged = []
    for face in _surest(found):
        least = sureness(face) - 0.1
        if alike := [f.landmarks for f in found if overlap(f, face) > 0.7 and sureness(f) > least]:
            merged.append(replace(face, landmarks=np.mean(np.array(alike), axis=0)))
    return merged
