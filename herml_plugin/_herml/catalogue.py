"""HERML's methods and the baselines on set means, declared without importing their code."""

from dataclasses import replace

from herml_protocols.hookspecs import Method, MetricLearner, Option, Part

from .._common.catalogue import GAMMA, MAX_SWEEPS, STATISTICS, TOL

_SPLIT = Option("split", "auto", "What the inner folds hold out", choices=("auto", "person", "set"))
_LANDMARKS = Option(
    "landmarks", "auto", "Sets that kernels are taken against; auto is all up to 4,000, then 1,000"
)
_EARLY_STOP = Option("early_stop", True, "Stop after 3 sweeps, and search briefly over 600 sets")
WEIGHTINGS = "media+length3+length6+quality1+quality3+quality9"

FUSION: Part[MetricLearner] = Part(
    "fusion",
    "herml_plugin._herml.fusion:FusionLearner",
    "LogDet learning and two whitened means, tuned and weighted on inner folds",
    [STATISTICS, _SPLIT, GAMMA, MAX_SWEEPS, TOL, _LANDMARKS, _EARLY_STOP],
)
LOGDET: Part[MetricLearner] = Part(
    "logdet",
    "herml_plugin._herml.logdet:LogDetLearner",
    "The paper's Algorithm 1",
    [
        STATISTICS,
        Option("zeta", 1.0, "The margin, in deviations of the starting distances", at_least=0),
        Option("prior", "inverse", "B0: K^-1 or I", choices=("inverse", "identity")),
        GAMMA,
        MAX_SWEEPS,
        TOL,
        replace(_LANDMARKS, default="all"),
    ],
)
LDA: Part[MetricLearner] = Part(
    "lda",
    "herml_plugin._herml.cosine_learner:DiscriminantLearner",
    "Shrinkage LDA on frames",
    [_SPLIT],
)
LEARNERS = (FUSION, LOGDET, LDA)
METHODS = (
    Method(
        "herml",
        "HERML, tuned on the training sets",
        modeler="gaussian",
        learner="fusion",
        matcher="product",
        defaults={"weighting": WEIGHTINGS},
        in_demo=True,
    ),
    Method(
        "herml-sgm",
        "The paper's HERML with one Gaussian",
        modeler="gaussian",
        learner="logdet",
        matcher="euclidean",
        in_demo=True,
    ),
    Method(
        "herml-gmm",
        "The paper's HERML with a Gaussian mixture",
        modeler="mixture",
        learner="logdet",
        matcher="euclidean",
    ),
    Method(
        "mean-cosine",
        "The cosine of set means; no training",
        modeler="mean",
        matcher="cosine",
        in_demo=True,
        is_fallback=True,
    ),
    Method(
        "mean-lda",
        "Shrinkage LDA on frames, then the cosine of set means",
        modeler="moments",
        learner="lda",
        matcher="cosine",
        in_demo=True,
    ),
)
