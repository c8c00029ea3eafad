"""Encoders that run a pretrained face network."""

import threading

import numpy as np

from .._contracts.extras import require_extra
from ..hookspecs import Array, Context, HermlError
from .detectors import YuNetDetector, opencv_network
from .weights import SFACE, YUNET, find_weights, fingerprint


class SFaceEncoder:
    """OpenCV's SFace. It finds the landmarks in each crop with YuNet, and aligns by them."""

    size = (112, 112)
    colour = True
    _BORDER = 40  # YuNet misses a face that fills the image

    def __init__(self, weights: str) -> None:
        cv2 = require_extra("cv2", "video", "SFace")
        path = find_weights(weights, *SFACE)
        self._network = opencv_network(cv2, path, lambda p: cv2.FaceRecognizerSF.create(p, ""))
        self._landmarks = YuNetDetector(fps=0, max_frames=1, confidence=0.5, weights=weights)
        self.fingerprint = fingerprint([path, find_weights(weights, *YUNET)])

    def encode(self, frames: Array, ctx: Context) -> Array:
        vectors = np.array([self._encode_one(frame) for frame in frames])
        units: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return units

    def _encode_one(self, frame: Array) -> Array:
        padded = np.pad(frame, ((self._BORDER,) * 2, (self._BORDER,) * 2, (0, 0)))
        face = max(self._landmarks.find(padded), key=lambda face: face.area, default=None)
        network, aligned = self._network.loaded, np.ascontiguousarray(frame[..., ::-1])
        if face and face.landmarks is not None:
            row = np.append([face.left, face.top, face.width, face.height], face.landmarks)
            aligned = network.alignCrop(padded[..., ::-1].copy(), row[None].astype(np.float32))
        return np.ravel(network.feature(aligned))


class DlibEncoder:
    """Davis King's ResNet, on crops aligned by dlib's five landmarks."""

    size = (150, 150)
    colour = True
    _FILES = ("shape_predictor_5_face_landmarks.dat", "dlib_face_recognition_resnet_model_v1.dat")

    def __init__(self, weights: str) -> None:
        self._dlib = require_extra("dlib", "dlib", "The dlib encoder")
        paths = [find_weights(weights, name) for name in self._FILES]
        try:
            self._landmarks = self._dlib.shape_predictor(str(paths[0]))
            self._network = self._dlib.face_recognition_model_v1(str(paths[1]))
        except RuntimeError:
            raise HermlError(f"dlib cannot load the weights in {paths[0].parent}.") from None
        self._lock = threading.Lock()  # the network keeps its activations in itself
        self.fingerprint = fingerprint(paths)

    def encode(self, frames: Array, ctx: Context) -> Array:
        box = self._dlib.rectangle(0, 0, self.size[0] - 1, self.size[1] - 1)
        with self._lock:
            return np.array(
                [self._network.compute_face_descriptor(f, self._landmarks(f, box)) for f in frames]
            )
