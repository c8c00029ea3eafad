"""The built-in detectors and encoders, declared without importing their code."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..hookspecs import Encoder, Option, Part

_WEIGHTS = Option("weights", "", "The folder that holds the weights", is_path=True)
_MAX_FRAMES = Option("max_frames", 100, "The most frames that a track keeps", at_least=1)
_FPS = Option("fps", 10.0, "Video frames sampled each second (0: all)", at_least=0)
_SMALLEST = Option(
    "smallest", 0.06, "The smallest face, over the frame's shorter side", at_least=0, at_most=1
)

# Detectors are not a hook: they are the host's own.
DETECTORS: Sequence[Part[Any]] = (
    Part(
        "auto",
        "herml_protocols._frames.detectors:AutoDetector",
        "haar, but images of up to 256x256 are taken as cropped",
        [_FPS, _MAX_FRAMES, _SMALLEST],
    ),
    Part(
        "haar",
        "herml_protocols._frames.detectors:HaarDetector",
        "OpenCV's frontal cascade; needs no download",
        [_FPS, _MAX_FRAMES, _SMALLEST],
    ),
    Part(
        "yunet",
        "herml_protocols._frames.detectors:YuNetDetector",
        "OpenCV's YuNet, with faces aligned by its landmarks",
        [
            _FPS,
            _MAX_FRAMES,
            Option("confidence", 0.8, "The least confidence of a face", above=0, at_most=1),
            _WEIGHTS,
        ],
    ),
    Part(
        "none",
        "herml_protocols._frames.detectors:NoDetector",
        "Frames are cropped already",
        [replace(_FPS, default=0.0), _MAX_FRAMES],
    ),
)


ENCODERS: Sequence[Part[Encoder]] = (
    Part(
        "pixels",
        "herml_protocols._frames.pixels:PixelEncoder",
        "Grey levels",
        [
            Option("size", "20x20", "Width x height"),
            Option("equalize", True, "Equalise each frame's histogram, after resizing"),
        ],
    ),
    Part(
        "sface",
        "herml_protocols._frames.networks:SFaceEncoder",
        "OpenCV's SFace network, aligned by YuNet",
        [_WEIGHTS],
    ),
    Part(
        "dlib",
        "herml_protocols._frames.networks:DlibEncoder",
        "dlib's ResNet, aligned by its five landmarks",
        [_WEIGHTS],
    ),
    Part(
        "onnx",
        "herml_protocols._frames.onnx_encoder:OnnxEncoder",
        "Any ONNX network; also written FILE.onnx[:key=value,...]",
        [
            Option("model", "", "The ONNX file", is_path=True),
            Option("size", "", "Width x height, where the network does not fix it"),
            Option("order", "rgb", "The order of the colours", choices=("rgb", "bgr")),
            Option("mean", "127.5", "Subtracted from levels 0..255; or three, joined by +"),
            Option("std", "127.5", "Then divides them; or three, joined by +"),
        ],
    ),
)
