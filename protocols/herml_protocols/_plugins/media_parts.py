"""The built-in detectors and encoders, declared without importing their code."""

from collections.abc import Sequence
from dataclasses import replace

from ..hookspecs import Detector, Encoder, Option, Part

_WEIGHTS = Option("weights", "", "The folder that holds the weights", is_path=True)
_MAX_FRAMES = Option("max_frames", 100, "The most frames that a track keeps", at_least=1)
_BEST_FRAMES = Option(
    "best_frames", 0, "A video's track keeps only so many good frames (0: no choice)", at_least=0
)
_FPS = Option("fps", 10.0, "Video frames sampled each second (0: all)", at_least=0)
_SMALLEST = Option(
    "smallest", 0.06, "The smallest face, over the frame's shorter side", at_least=0, at_most=1
)

_MAX_CROPS = Option(
    "max_crops", 0, "The same, for crops and vectors (0: all, or max_frames if given)", at_least=0
)
_THOROUGH = Option("thorough", True, "Also look for close-ups, and for faces half as small")
_CONFIDENCE = Option("confidence", 0.8, "The least confidence of a face", above=0, at_most=1)
_SUBJECT = Option(
    "subject", "prominent", "Which of a photo's faces counts", choices=("prominent", "central")
)
SAMPLING = (_FPS, _MAX_FRAMES, _BEST_FRAMES, _MAX_CROPS, _SUBJECT)
_SEARCH = (_SMALLEST, _THOROUGH)

DETECTORS: Sequence[Part[Detector]] = (
    Part(
        "auto",
        "herml_protocols._media.search:WholeFrames",
        "yunet for a face network, or else haar; pictures that look cropped are taken whole",
        [*_SEARCH, Option("finder", "auto", "Which one", choices=("auto", "haar", "yunet"))],
    ),
    Part(
        "haar",
        "herml_protocols._media.haar:HaarDetector",
        "OpenCV's frontal cascade; needs no download",
        _SEARCH,
    ),
    Part(
        "yunet",
        "herml_protocols._media.yunet:YuNetDetector",
        "OpenCV's YuNet, with faces aligned by its landmarks",
        [*_SEARCH, _CONFIDENCE, _WEIGHTS],
    ),
    Part(
        "none",
        "herml_protocols._media.search:WholeFrames",
        "Frames are cropped already",
        [replace(_FPS, default=0.0)],
    ),
)


def _crop(*choices: str) -> Option:
    return Option("crop", choices[0], "The crop that it takes", choices=choices)


ENCODERS: Sequence[Part[Encoder]] = (
    Part(
        "pixels",
        "herml_protocols._media.pixels:PixelEncoder",
        "Grey levels",
        [
            Option("size", "20x20", "Width x height"),
            Option("equalize", True, "Equalise each frame's histogram, after resizing"),
        ],
    ),
    Part(
        "sface",
        "herml_protocols._media.networks:SFaceEncoder",
        "OpenCV's SFace network, aligned by YuNet",
        [
            _WEIGHTS,
            _crop("aligned", "any"),
            Option("unit_length", False, "Scale each vector to length 1, as older models did"),
        ],
    ),
    Part(
        "dlib",
        "herml_protocols._media.networks:DlibEncoder",
        "dlib's ResNet, aligned by its five landmarks",
        [_WEIGHTS, _crop("loose", "any")],
    ),
    Part(
        "onnx",
        "herml_protocols._media.onnx_encoder:OnnxEncoder",
        "Any ONNX network; also written FILE.onnx[:key=value,...]",
        [
            Option("model", "", "The ONNX file", is_path=True),
            Option("size", "", "Width x height, where the network does not fix it"),
            Option("order", "rgb", "The order of the colours", choices=("rgb", "bgr")),
            Option("mean", "", "Subtracted from levels 0..255; or three, joined by +"),
            Option("std", "", "Then divides them; or three, joined by +"),
            _crop("auto", "aligned", "any"),
            Option("output", "", "The name or number of the output that is the embedding"),
            Option("mirror", False, "Add the vector of each frame's mirror image"),
        ],
    ),
)
