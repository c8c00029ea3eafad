"""HERML's methods and their parts, declared without importing its code."""

from herml_protocols.hookspecs import Matcher, Method, MetricLearner, Option, Part, SetModeler

RIDGE = Option("ridge", 1e-3, "Added to a covariance's diagonal, times its trace", at_least=0)
GAMMA = Option("gamma", 1.0, "How firmly the bounds hold", above=0)
MAX_SWEEPS = Option("max_sweeps", 30, "The most passes over the constraints", at_least=1)
TOL = Option("tol", 1e-3, "Stop when a pass changes the duals by less", at_least=0)
_SPLIT = Option("split", "auto", "What the inner folds hold out", choices=("auto", "person", "set"))
_PRECISION = Option(
    "precision",
    "float64",
    "Of kernel assembly; float32 is faster, and inexact",
    choices=("float64", "float32"),
)
_STATISTICS = Option(
    "statistics",
    "all",
    "The statistics used",
    choices=(
        "all",
        *("mean", "covariance", "gaussian"),
        *("mean+covariance", "mean+gaussian", "covariance+gaussian"),
    ),
)


def includes(statistics: str, name: str) -> bool:
    """Whether a value of the option `statistics` has this one."""
    return statistics == "all" or name in statistics.split("+")


MEAN: Part[SetModeler] = Part("mean", "herml_plugin._modelers.mean:MeanModeler", "The mean frame")
MOMENTS: Part[SetModeler] = Part(
    "moments", "herml_plugin._modelers.moments:MomentsModeler", "The mean and covariance"
)
GAUSSIAN: Part[SetModeler] = Part(
    "gaussian",
    "herml_plugin._modelers.gaussian:GaussianModeler",
    "Mean, covariance and one Gaussian, with their kernels",
    [RIDGE, _STATISTICS, _PRECISION],
)
MIXTURE: Part[SetModeler] = Part(
    "mixture",
    "herml_plugin._modelers.gaussian:GaussianModeler",
    "Mean, covariance and a Gaussian mixture, with their kernels",
    [
        RIDGE,
        Option("max_components", 4, "The most components that MDL may choose", at_least=1),
        _STATISTICS,
        _PRECISION,
    ],
)
SUBSPACE: Part[SetModeler] = Part(
    "subspace",
    "herml_plugin._modelers.subspace:SubspaceModeler",
    "The best-fitting linear subspace",
    [Option("dimensions", 10, "The subspace's dimension", at_least=1)],
)

FUSION: Part[MetricLearner] = Part(
    "fusion",
    "herml_plugin._learners.fusion:FusionLearner",
    "LogDet learning and two whitened means, tuned and weighted on inner folds",
    [_STATISTICS, _SPLIT, GAMMA, MAX_SWEEPS, TOL],
)
LOGDET: Part[MetricLearner] = Part(
    "logdet",
    "herml_plugin._learners.logdet:LogDetLearner",
    "The paper's Algorithm 1",
    [
        _STATISTICS,
        Option("zeta", 1.0, "The margin, in deviations of the starting distances", at_least=0),
        Option("prior", "inverse", "B0: K^-1 or I", choices=("inverse", "identity")),
        GAMMA,
        MAX_SWEEPS,
        TOL,
    ],
)
LDA: Part[MetricLearner] = Part(
    "lda", "herml_plugin._learners.fusion:DiscriminantLearner", "Shrinkage LDA on frames", [_SPLIT]
)

COSINE: Part[Matcher] = Part(
    "cosine", "herml_plugin._matchers.vectors:CosineMatcher", "The cosine of two vectors"
)
PRODUCT: Part[Matcher] = Part(
    "product", "herml_plugin._matchers.vectors:ProductMatcher", "The inner product of two vectors"
)
EUCLIDEAN: Part[Matcher] = Part(
    "euclidean", "herml_plugin._matchers.vectors:EuclideanMatcher", "Minus the squared distance"
)
CORRELATION: Part[Matcher] = Part(
    "correlation",
    "herml_plugin._matchers.subspaces:SubspaceMatcher",
    "The mean squared canonical correlation of two subspaces",
)

MODELERS = (GAUSSIAN, MIXTURE, MEAN, MOMENTS, SUBSPACE)
LEARNERS = (FUSION, LOGDET, LDA)
MATCHERS = (COSINE, PRODUCT, EUCLIDEAN, CORRELATION)
METHODS = (
    Method(
        "herml",
        "HERML, tuned on the training sets",
        modeler="gaussian",
        learner="fusion",
        matcher="product",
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
