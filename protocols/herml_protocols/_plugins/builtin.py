"""The host's own parts, offered through the hooks like any plugin's."""

from collections.abc import Sequence

from ..hookspecs import Detector, Encoder, EvaluationProtocol, Measure, Option, Part, hookimpl
from .benchmark_parts import BENCHMARKS
from .media_parts import DETECTORS, ENCODERS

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


@hookimpl
def herml_protocols() -> Sequence[Part[EvaluationProtocol]]:
    return (
        Part(
            "identification",
            "herml_protocols._protocols.identification:OwnIdentification",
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
            "herml_protocols._protocols.verification:OwnVerification",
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
