"""The options and parts that methods share, declared without importing their code."""

from herml_protocols.hookspecs import Matcher, Option, Part, SetModeler

RIDGE = Option("ridge", 1e-3, "Added to a covariance's diagonal, times its trace", at_least=0)
GAMMA = Option("gamma", 1.0, "How firmly the bounds hold", above=0)
MAX_SWEEPS = Option("max_sweeps", 30, "The most passes over the constraints", at_least=1)
TOL = Option("tol", 1e-3, "Stop when a pass changes the duals by less", at_least=0)
PRECISION = Option(
    "precision",
    "float64",
    "Of kernel assembly; float32 is faster, and inexact",
    choices=("float64", "float32"),
)
WEIGHTING = Option.among(
    "weighting", ("equal",), "equal, media, or a power of length or quality, as in length4"
)
STATISTICS = Option(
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


def count_of(statistics: str) -> int:
    return sum(includes(statistics, name) for name in ("mean", "covariance", "gaussian"))


MEAN: Part[SetModeler] = Part("mean", "herml_plugin._common.vectors:MeanModeler", "The mean frame")
MOMENTS: Part[SetModeler] = Part(
    "moments", "herml_plugin._common.moments:MomentsModeler", "The mean and covariance"
)
GAUSSIAN: Part[SetModeler] = Part(
    "gaussian",
    "herml_plugin._common.gaussian:GaussianModeler",
    "Mean, covariance and one Gaussian, with their kernels",
    [RIDGE, STATISTICS, PRECISION, WEIGHTING],
)
MIXTURE: Part[SetModeler] = Part(
    "mixture",
    "herml_plugin._common.gaussian:GaussianModeler",
    "Mean, covariance and a Gaussian mixture, with their kernels",
    [
        RIDGE,
        Option("max_components", 4, "The most components that MDL may choose", at_least=1),
        STATISTICS,
        PRECISION,
        WEIGHTING,
    ],
)
SUBSPACE: Part[SetModeler] = Part(
    "subspace",
    "herml_plugin._common.subspaces:SubspaceModeler",
    "The best-fitting linear subspace",
    [Option("dimensions", 10, "The subspace's dimension", at_least=1)],
)

COSINE: Part[Matcher] = Part(
    "cosine", "herml_plugin._common.vectors:CosineMatcher", "The cosine of two vectors"
)
PRODUCT: Part[Matcher] = Part(
    "product", "herml_plugin._common.vectors:ProductMatcher", "The inner product of two vectors"
)
EUCLIDEAN: Part[Matcher] = Part(
    "euclidean", "herml_plugin._common.vectors:EuclideanMatcher", "Minus the squared distance"
)
CORRELATION: Part[Matcher] = Part(
    "correlation",
    "herml_plugin._common.subspaces:SubspaceMatcher",
    "The mean squared canonical correlation of two subspaces",
)

MODELERS = (GAUSSIAN, MIXTURE, MEAN, MOMENTS, SUBSPACE)
MATCHERS = (COSINE, PRODUCT, EUCLIDEAN, CORRELATION)
