"""The public datasets' protocols, declared without importing their code."""

from collections.abc import Sequence

from ..hookspecs import EvaluationProtocol, Option, Part

_PARTIAL = Option("partial", False, "Run on an incomplete copy, and mark the results so")
_JOINED = Option("joined", False, "In 1:N, search the two galleries as one")
_MAX_FRAMES = Option("max_frames", 0, "The most frames of a video (0: all)", at_least=0)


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
            _MAX_FRAMES,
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
            _MAX_FRAMES,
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
