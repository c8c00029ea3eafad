"""The host's own protocols and encoders, offered through the hooks like any plugin's."""

from collections.abc import Sequence

from ..hookspecs import Detector, Encoder, EvaluationProtocol, Option, Part, hookimpl
from .benchmark_parts import BENCHMARKS
from .media_parts import DETECTORS, ENCODERS

DRAWN_PAIRS = 300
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
                *MATLAB_OPTIONS,
            ],
        ),
        Part(
            "verification",
            "herml_protocols._protocols.verification:OwnVerification",
            "Tell same-person pairs of sets from others, on your own data",
            [
                Option(
                    "pairs",
                    DRAWN_PAIRS,
                    "Drawn splits: pairs of each kind a fold, at most",
                    at_least=1,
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
