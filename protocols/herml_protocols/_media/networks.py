"""Encoders that run a well-known pretrained face network."""

import threading

import numpy as np

from .._runtime.extras import require_extra
from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Context, Encoder, HermlError
from .crops import LOOSE_MARGIN
from .faces import similarity_to_template
from .opencv import opencv_network
from .weights import DLIB, SFACE, YUNET, fingerprint
from .yunet import YuNetDetector


class SFaceEncoder(Encoder):
    """OpenCV's SFace. With `crop=any`, it aligns each crop itself, and so sees black margins."""

    size = (112, 112)
    colour = True
    cosine_threshold = 0.363  # as OpenCV publishes it, for LFW
    _BORDER = 40  # YuNet misses a face that fills the image

    def __init__(self, weights: str, crop: str, unit_length: bool = False) -> None:
        self._cv2 = cv2 = require_extra("cv2", "video", "SFace")
        paths = [SFACE.find(weights)]
        # Not by `FaceRecognizerSF`, which takes only a path in OpenCV 4.9.
        self._network = opencv_network(cv2, paths[0], cv2.dnn.readNetFromONNX)
        self._unit_length = unit_length
        self.face_crop, self._landmarks = crop, None
        if crop == "any":
            paths.append(YUNET.find(weights))
            self._landmarks = YuNetDetector(
                smallest=0, thorough=False, confidence=0.5, weights=weights
            )
        self.fingerprint = fingerprint(paths)

    def encode(self, frames: Array, ctx: Context) -> Array:
        vectors = np.array([self._encode_one(frame) for frame in frames])
        if not self._unit_length:
            return vectors
        units: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return units

    def _encode_one(self, frame: Array) -> Array:
        raise_if_cancelled()
        if self._landmarks:
            padded = np.pad(frame, ((self._BORDER,) * 2, (self._BORDER,) * 2, (0, 0)))
            faces = self._landmarks.find_quickly(padded)
            face = max(faces, key=lambda face: face.area, default=None)
            if face and face.landmarks is not None:
                frame = self._cv2.warpAffine(
                    padded, similarity_to_template(face.landmarks), self.size
                )
        network = self._network.loaded
        network.setInput(self._cv2.dnn.blobFromImage(np.ascontiguousarray(frame), 1, self.size))
        return np.array(network.forward()).ravel()


class DlibEncoder(Encoder):
    """Davis King's ResNet. It cuts its own crop, wider than the face, by its own five landmarks."""

    colour = True
    cosine_threshold = 0.925  # by benchmarks/lfw_threshold.py
    _FACE_SIDE = 150

    def __init__(self, weights: str, crop: str) -> None:
        dlib = require_extra("dlib", "dlib", "The dlib encoder")
        paths = [each.find(weights) for each in DLIB]
        try:
            self._landmarks = dlib.shape_predictor(str(paths[0]))
            self._network = dlib.face_recognition_model_v1(str(paths[1]))
        except RuntimeError:
            raise HermlError(f"dlib cannot load the weights in {paths[0].parent}.") from None
        self._lock = threading.Lock()  # the network keeps its activations in itself
        self.face_crop, self.fingerprint = crop, fingerprint(paths)
        border = round(LOOSE_MARGIN * self._FACE_SIDE) if crop == "loose" else 0
        self.size = (self._FACE_SIDE + 2 * border,) * 2
        self._box = dlib.rectangle(border, border, *(border + self._FACE_SIDE - 1,) * 2)

    def encode(self, frames: Array, ctx: Context) -> Array:
        return np.array([self._encode_one(frame) for frame in frames])

    def _encode_one(self, frame: Array) -> Array:
        raise_if_cancelled()
        with self._lock:
            landmarks = self._landmarks(frame, self._box)
            return np.array(self._network.compute_face_descriptor(frame, landmarks))
