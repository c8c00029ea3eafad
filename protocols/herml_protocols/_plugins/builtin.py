"""The host's own parts, offered through the hooks like any plugin's, without their code."""

from collections.abc import Sequence
from dataclasses import replace

from ..hookspecs import Detector, Encoder, EvaluationProtocol, Measure, Option, Part, hookimpl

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
_THOROUGH = Option(
    "thorough", True, "Also look for close-ups, tilted heads and faces half as small"
)
_CONFIDENCE = Option("confidence", 0.8, "The least confidence of a new face", above=0, at_most=1)
_SUBJECT = Option(
    "subject", "prominent", "Which of a photo's faces counts", choices=("prominent", "central")
)
SAMPLING = (_FPS, _MAX_FRAMES, _BEST_FRAMES, _MAX_CROPS, _SUBJECT)
_SEARCH = (_SMALLEST, _THOROUGH)

DETECTORS: Sequence[Part[Detector]] = (
    Part(
        "auto",
        "herml_protocols._media.detection:WholeFrames",
        "yunet for a face network, or else haar; pictures that look cropped are taken whole",
        [*_SEARCH, Option("finder", "auto", "Which one", choices=("auto", "haar", "yunet"))],
    ),
    Part(
        "haar",
        "herml_protocols._media.detection:HaarDetector",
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
        "herml_protocols._media.detection:WholeFrames",
        "Frames are cropped already",
        [replace(_FPS, default=0.0)],
    ),
)

_PARTIAL = Option("partial", False, "Run on an incomplete copy, and mark the results so")
_JOINED = Option("joined", False, "In 1:N, search the two galleries as one")
_FRAMES_OF_A_VIDEO = Option("max_frames", 0, "The most frames of a video (0: all)", at_least=0)

MATLAB_OPTIONS = (
    Option("variables", "", "MATLAB: the cell arrays to read, joined by + (default: all)"),
    Option("labels", "", "MATLAB: their label vectors, joined by +, or a text file of labels"),
    Option("per_person", 0, "MATLAB: sets lie in order of person, this many each", at_least=0),
    Option(
        "frames",
        "auto",
        "MATLAB: where a matrix has its frames (auto: rows, if only their number varies)",
        choices=("auto", "columns", "rows"),
    ),
)


def _crop(*choices: str) -> Option:
    return Option("crop", choices[0], "The crop that it takes", choices=choices)


ENCODERS: Sequence[Part[Encoder]] = (
    Part(
        "pixels",
        "herml_protocols._media.encoders:PixelEncoder",
        "Grey levels",
        [
            Option("size", "20x20", "Width x height"),
            Option("equalize", True, "Equalise each frame's histogram, after resizing"),
        ],
    ),
    Part(
        "sface",
        "herml_protocols._media.encoders:SFaceEncoder",
        "OpenCV's SFace network, aligned by YuNet",
        [
            _WEIGHTS,
            _crop("aligned", "any"),
            Option("unit_length", False, "Scale each vector to length 1, as older models did"),
        ],
    ),
    Part(
        "dlib",
        "herml_protocols._media.encoders:DlibEncoder",
        "dlib's ResNet, aligned by its five landmarks",
        [_WEIGHTS, _crop("loose", "any")],
    ),
    Part(
        "onnx",
        "herml_protocols._media.encoders:OnnxEncoder",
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


def _path(name: str, what: str) -> Option:
    return Option(name, "", f"{what} (default: found below DATA)", is_path=True)


BENCHMARKS: Sequence[Part[EvaluationProtocol]] = (
    Part(
        "ytc",
        "herml_protocols._protocols.ytc:YouTubeCelebrities",
        "YouTube Celebrities: 10 trials of 3 gallery and 6 probe clips a person",
        [
            Option("disjoint", False, "Take gallery and probes from different source videos"),
            _PARTIAL,
        ],
    ),
    Part(
        "cox",
        "herml_protocols._protocols.cox:Cox",
        "COX Face: ten 300/700 partitions, six camera pairs",
        [
            _PARTIAL,
            Option(
                "task",
                "v2v",
                "s2v enrols the stills and probes with videos; v2s is the reverse",
                choices=("v2v", "s2v", "v2s"),
            ),
        ],
    ),
    Part(
        "ytf",
        "herml_protocols._protocols.ytf:YouTubeFaces",
        "YouTube Faces: 10 folds of 500 pairs, restricted",
        [
            Option(
                "source",
                "auto",
                "Aligned images, whole frames with their boxes, or the supplied descriptors",
                choices=("auto", "aligned", "frames", "lbp", "fplbp", "cslbp"),
            ),
            Option("labels", "original", "The pairs' labels", choices=("original", "corrected")),
            Option("window", 1.0, "The crop's height, over the face box's", above=0, at_most=2.2),
            _FRAMES_OF_A_VIDEO,
            _PARTIAL,
        ],
    ),
    Part(
        "pasc",
        "herml_protocols._protocols.pasc:Pasc",
        "PaSC videos: control and handheld, all pairs",
        [
            _path("control", "The control sigset"),
            _path("handheld", "The handheld sigset"),
            _path("training", "The training sigset"),
            _path("videos", "The folder of videos"),
            _path("training_videos", "The folder of training videos"),
            _path("detections", "PittPatt's detections"),
            _path("training_detections", "Those of the training videos"),
            Option("control_mask", "", "A BEE mask (default: all but the diagonal)", is_path=True),
            Option("handheld_mask", "", "The same, for handheld", is_path=True),
            _FRAMES_OF_A_VIDEO,
            _PARTIAL,
        ],
    ),
    Part(
        "lfw",
        "herml_protocols._protocols.lfw:Lfw",
        "Labeled Faces in the Wild: 10 folds of 600 pairs, restricted",
        [_PARTIAL],
    ),
    Part("ijbb", "herml_protocols._protocols.ijb:IjbB", "IJB-B: 1:1, and 1:N", [_JOINED, _PARTIAL]),
    Part("ijbc", "herml_protocols._protocols.ijb:IjbC", "IJB-C: 1:1, and 1:N", [_JOINED, _PARTIAL]),
)


@hookimpl
def herml_protocols() -> Sequence[Part[EvaluationProtocol]]:
    return (
        Part(
            "identification",
            "herml_protocols._protocols.own:OwnIdentification",
            "Name each probe set from a gallery, on your own data",
            [
                Option(
                    "people",
                    "seen",
                    "Drawn splits: train on the gallery, or on other people",
                    choices=("seen", "unseen"),
                ),
                Option("gallery", 0, "Drawn splits: gallery sets a person (0: half)", at_least=0),
                Option(
                    "strangers",
                    0.0,
                    "Drawn splits: the share of the test people who are not enrolled",
                    at_least=0,
                    at_most=1,
                ),
                Option(
                    "task",
                    "any",
                    "Drawn splits: s2v enrols the stills and probes with the rest; v2s the reverse",
                    choices=("any", "s2v", "v2s"),
                ),
                *MATLAB_OPTIONS,
            ],
        ),
        Part(
            "verification",
            "herml_protocols._protocols.own:OwnVerification",
            "Tell same-person pairs of sets from others, on your own data",
            [
                Option(
                    "pairs", 300, "Drawn splits: pairs of each kind a fold, at most", at_least=1
                ),
                *MATLAB_OPTIONS,
            ],
        ),
        *BENCHMARKS,
    )


@hookimpl
def herml_encoders() -> Sequence[Part[Encoder]]:
    return ENCODERS


@hookimpl
def herml_detectors() -> Sequence[Part[Detector]]:
    return DETECTORS


@hookimpl
def herml_measures() -> Sequence[Part[Measure]]:
    home = "herml_protocols._scoring.measures"
    return (
        Part(
            "rank",
            f"{home}:RankRates",
            "Probes whose person is among the best few",
            [Option("ranks", "1+5", "How few; set them with --ranks")],
        ),
        Part("tpir", f"{home}:OpenSetRates", "Right names, when 10% and 1% of strangers get one"),
        Part("accuracy", f"{home}:Accuracy", "Pairs judged rightly, at a threshold from training"),
        Part("auc", f"{home}:AreaUnderRoc", "The area under the ROC curve"),
        Part("eer", f"{home}:EqualErrorRate", "The equal error rate"),
        Part("tar", f"{home}:TrueAcceptRates", "True accepts, at false-accept rates down to 1e-6"),
    )
