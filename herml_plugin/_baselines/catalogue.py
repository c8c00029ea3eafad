"""The rivals and their parts, declared without importing their code."""

import re
from dataclasses import dataclass, replace
from typing import Any

from herml_protocols.hookspecs import Matcher, Method, MetricLearner, Option, Part, SetModeler

from .._catalogue import GAMMA, MAX_SWEEPS, TOL

_MODELERS, _MATCHERS, _HERE = (f"herml_plugin._{p}." for p in ("modelers", "matchers", "baselines"))


@dataclass(frozen=True, kw_only=True)
class _Candidates(Option):
    """Values joined by +, each checked as the option `single` would be."""

    single: Option

    def parse(self, value: object) -> str:
        texts = re.split(r"(?<![\d.][eE])\+", str(value))
        return "+".join(str(self.single.parse(text)).replace("e+", "e") for text in texts)


def _tried(name: str, values: tuple[Any, ...], meaning: str, **limits: Any) -> Option:
    single = Option(name, values[0], meaning, **limits)
    return _Candidates(name, "+".join(map(str, values)), f"Best of: {meaning}", single=single)


_HULLS = (
    Option("l1", 0.001, "The penalty on the probe's weights", at_least=1e-9),
    Option("l2", 0.5, "The penalty on the template's weights", at_least=1e-9),
)
_SAMPLES = Option("samples", 1000, "Points drawn from the probe's mixture", at_least=1)
_ENERGY = "the share of variance that the global PCA keeps"
_KEPT = _tried("kept", (1.0, 0.75, 0.5, 0.3, 0.15), "the share of directions", above=0, at_most=1)

MODELERS: tuple[Part[SetModeler], ...] = (
    Part("frames", _MODELERS + "frames:FramesModeler", "All the frames"),
    Part("orders", _MODELERS + "orders:OrdersModeler", "Statistics of orders 1 to 3, with kernels"),
    Part(
        "patches",
        _MODELERS + "patches:PatchModeler",
        "Nearly linear patches of frames",
        [
            Option("neighbours", 8, "Of each frame, in the set's graph", at_least=1),
            Option("nonlinearity", 1.1, "Stop splitting once all patches are below it", at_least=1),
            Option("patch_size", 20, "Smaller patches are not split", at_least=4),
        ],
    ),
)

LEARNERS: tuple[Part[MetricLearner], ...] = (
    Part(
        "bandwidth",
        _HERE + "matcher_settings:BandwidthLearner",
        "Chooses the kernel width for the matcher discrepancy",
        [
            _tried(
                "bandwidth",
                (0.0, 0.25, 1.0, 4.0),
                "2 sigma^2 over the median squared distance (0: each pair's own median)",
                at_least=0,
            )
        ],
    ),
    Part(
        "ridge",
        _HERE + "matcher_settings:RidgeLearner",
        "Chooses the ridge for the matcher gaussian-kl",
        [_tried("ridge", (1e-3, 1e-4, 0.01, 0.1), "the ridge over the trace", at_least=0)],
    ),
    Part(
        "ssdml",
        _HERE + "ssdml:SsdmlLearner",
        "A metric on frames, from an SVM on the gaps between hulls",
        [
            *_HULLS,
            Option("positives", 10, "The nearest mates that each set is paired with", at_least=1),
            Option("negatives", 20, "And the nearest sets of other people", at_least=1),
            _tried("cost", (1.0, 0.1, 10.0), "the SVM's C", above=0),
        ],
    ),
    Part(
        "itml",
        _HERE + "itml:ItmlLearner",
        "LogDet metric learning on frames",
        [
            GAMMA,
            Option("max_constraints", 20_000, "Caps the 40 c (c - 1) pairs of frames", at_least=1),
            _tried(
                "sampling",
                ("uniform", "balanced"),
                "pairs drawn uniformly, or half of them from one person",
                choices=("uniform", "balanced"),
            ),
            _tried(
                "rule",
                ("least", "mean"),
                "the least distance of two frames, or the mean of each probe frame's least",
                choices=("least", "mean"),
            ),
        ],
    ),
    Part(
        "dcc",
        _HERE + "dcc:DccLearner",
        "A map that raises the canonical correlations within people",
        [
            Option("rank", 150, "The leading axes of all subspaces that are kept", at_least=1),
            Option("max_pairs", 10_000, "Of each kind; more are sampled", at_least=1),
            _KEPT,
        ],
    ),
    Part(
        "mda",
        _HERE + "mda:MdaLearner",
        "Discriminant analysis of patches",
        [
            Option("rivals", 5, "The nearest patches of other people to part from", at_least=1),
            _tried("energy", (0.95, 0.8, 0.99, 0.999), _ENERGY, above=0, at_most=1),
            _KEPT,
        ],
    ),
    Part(
        "kda",
        _HERE + "kda:KdaLearner",
        "Kernel discriminant analysis",
        [
            _tried("penalty", (0.0, 0.1, 1.0, 10.0), "the ridge, with labels", at_least=0),
            _tried("pair_penalty", (1e-3, 1e-5, 0.1), "the ridge, with pairs", at_least=1e-9),
            _tried("pair_dimensions", (100, 30, 300), "the directions, with pairs", at_least=1),
            _tried(
                "distance",
                ("euclidean", "cosine"),
                "how the vectors are compared",
                choices=("euclidean", "cosine"),
            ),
        ],
    ),
    Part(
        "pls",
        _HERE + "pls:PlsLearner",
        "Kernel partial least squares; only for the training people",
        [_tried("factors", (1.0, 2.0, 4.0), "the components, over c - 1", above=0)],
    ),
    Part(
        "lmkml",
        _HERE + "lmkml:LmkmlLearner",
        "One projection for three gated kernels",
        [
            _tried("balance", (1.0, 10.0, 100.0, 1e3), "the weight of same-person pairs", above=0),
            _tried("outputs", (1.0, 2.0), "the directions, over c - 1", above=0),
            _tried("rounds", (20, 1), "the alternations (1: uniform gates)", at_least=1),
        ],
    ),
    Part(
        "pca-mixture",
        _HERE + "gmm:MixtureLearner",
        "Global PCA, and then a diagonal mixture for each set",
        [
            Option("components", 5, "The most that MDL may choose", at_least=1),
            _SAMPLES,
            _tried("energy", (0.95, 0.99, 0.999), _ENERGY, above=0, at_most=1),
            _tried("floor", (1e-5, 0.1, 1.0), "added to variances, over the set's", at_least=0),
        ],
    ),
    Part(
        "kernel-itml",
        _HERE + "kernel_itml:KernelItmlLearner",
        "LogDet metric learning in one kernel's feature space",
        [
            MAX_SWEEPS,
            TOL,
            _tried("gamma", (1.0, 0.1, 10.0, 100.0), "how firmly bounds hold", above=0),
        ],
    ),
)

MATCHERS: tuple[Part[Matcher], ...] = (
    Part("discrepancy", _MATCHERS + "frames:DiscrepancyMatcher", "Maximum mean discrepancy"),
    Part(
        "affine-hull",
        _MATCHERS + "affine:AffineHullMatcher",
        "The distance of affine hulls",
        [Option("energy", 0.95, "The share of variance that a hull keeps", above=0, at_most=1)],
    ),
    Part(
        "convex-hull",
        _MATCHERS + "frames:ConvexHullMatcher",
        "The distance of convex hulls",
        [Option("cap", 1.0, "The most weight on one frame", above=0, at_most=1)],
    ),
    Part(
        "regularised-hull",
        _MATCHERS + "frames:RegularisedHullMatcher",
        "The distance of regularised affine hulls",
        _HULLS,
    ),
    Part("nearest-frame", _MATCHERS + "frames:NearestFrameMatcher", "The nearest two frames"),
    Part("canonical", _MATCHERS + "subspaces:CanonicalMatcher", "The mean canonical correlation"),
    Part(
        "gaussian-kl",
        _MATCHERS + "divergences:GaussianDivergenceMatcher",
        "The KL divergence of Gaussians",
    ),
    Part(
        "mixture-kl",
        _MATCHERS + "divergences:MixtureDivergenceMatcher",
        "The KL divergence of mixtures, by sampling",
        [_SAMPLES],
    ),
    Part(
        "corrected-kernel",
        _HERE + "kernel_itml:CorrectedKernelMatcher",
        "A kernel's distance, as kernel-itml changed it",
    ),
)


def _method(name: str, summary: str, modeler: str, learner: str | None, matcher: str) -> Method:
    return Method(name, summary, modeler=modeler, learner=learner, matcher=matcher)


METHODS = (
    _method("maxmd", "Maximum mean discrepancy", "frames", "bandwidth", "discrepancy"),
    _method("ahisd", "Affine hull distance; no training", "moments", None, "affine-hull"),
    _method("chisd", "Convex hull distance; no training", "frames", None, "convex-hull"),
    _method("ssdml", "Set-to-set distance metric learning", "frames", "ssdml", "regularised-hull"),
    _method("itml", "ITML on frames", "frames", "itml", "nearest-frame"),
    Method(
        "msm",
        "The mutual subspace method; no training",
        modeler="subspace",
        matcher="correlation",
        in_demo=True,
    ),
    _method("dcc", "Discriminant canonical correlations", "subspace", "dcc", "canonical"),
    _method("mda", "Manifold discriminant analysis", "patches", "mda", "nearest-frame"),
    _method("gda", "Grassmann discriminant analysis", "subspace", "kda", "euclidean"),
    replace(
        _method(
            "cdl",
            "Covariance discriminative learning; learner=pls for PLS",
            "gaussian",
            "kda",
            "euclidean",
        ),
        defaults={"statistics": "covariance"},
    ),
    _method("lmkml", "Localised multi-kernel metric learning", "orders", "lmkml", "product"),
    _method("sgm", "KL divergence of single Gaussians", "moments", "ridge", "gaussian-kl"),
    _method("gmm", "KL divergence of Gaussian mixtures", "frames", "pca-mixture", "mixture-kl"),
    replace(
        _method(
            "dis-itml", "ITML on the Gaussian kernel", "gaussian", "kernel-itml", "corrected-kernel"
        ),
        defaults={"statistics": "gaussian"},
    ),
)
