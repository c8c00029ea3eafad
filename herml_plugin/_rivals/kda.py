"""Kernel discriminant analysis, from labels or from pairs: the learner of GDA and CDL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import orth

from herml_protocols.hookspecs import Context, Floats, Indices, Mask, SetModels, Supervision

from .._common.learning import (
    KernelLearner,
    MetricBuilder,
    StoredMetric,
    anchors_of,
    centred,
    kernel_of,
    warn_if_flat,
)
from .._common.solver import laplacian
from .._common.vectors import unit_rows

_RANK_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class KernelMap(StoredMetric):
    anchors: SetModels
    centre: Floats
    matrix: Floats
    cosine: bool

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        vectors = (kernel_of(models, self.anchors, ctx) - self.centre) @ self.matrix
        return SetModels({"vector": unit_rows(vectors) if self.cosine else vectors})


class KdaLearner(KernelLearner):
    takes_pairs = True
    metric_type = KernelMap

    def _idle_options(self, supervision: Supervision) -> list[str]:
        return ["pair_penalty", "pair_dimensions"] if supervision.pairs is None else ["penalty"]

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        warn_if_flat(models)
        kernel, anchors = kernel_of(models, models, ctx), anchors_of(models)
        if supervision.pairs is None:
            directions = from_labels(kernel, supervision.people)
        else:
            directions = from_pairs(kernel, *supervision.as_pairs())
        return lambda distance, **setting: KernelMap(
            anchors, kernel.mean(axis=0), directions(**setting), cosine=distance == "cosine"
        )


def from_labels(kernel: Floats, people: Indices) -> Callable[..., Floats]:
    """The solutions A of Kc Z Kc a = l (Kc Kc + eps I) a, with A'KA = I.

    Their eigenvalues are often all equal, so only their span has meaning. It is that of the ridge
    regression of the class indicators, and an orthonormal basis gives the same distances in any
    LAPACK build.
    """
    values, vectors = np.linalg.eigh(centred(kernel))
    kept = values > _RANK_TOLERANCE * max(values[-1], _RANK_TOLERANCE * kernel.diagonal().max())
    values, vectors = values[kept], vectors[:, kept]
    indicators = vectors.T @ np.eye(people.max() + 1)[people]

    def directions(penalty: float) -> Floats:
        if not kept.any():
            return np.zeros((len(kernel), 1))
        eps = penalty * np.median(values) ** 2
        span = orth((values**1.5 / (values**2 + eps))[:, None] * indicators, rcond=_RANK_TOLERANCE)
        matrix: Floats = (vectors / np.sqrt(values)) @ span
        return matrix

    return directions


def from_pairs(kernel: Floats, pairs: Indices, same: Mask) -> Callable[..., Floats]:
    """The leading solutions of Sb a = l (Sw + eps tr(Sw)/N I) a, on kernel columns."""

    def scatter(kind: Mask, columns: Floats) -> Floats:
        graph = laplacian(pairs[kind], np.full(kind.sum(), 1 / kind.sum()), len(kernel))
        matrix: Floats = columns.T @ (graph @ columns)
        return matrix

    columns = kernel - kernel.mean(axis=0)
    values, vectors = np.linalg.eigh(scatter(same, columns))
    between = scatter(~same, columns @ vectors)

    @cache
    def solutions(penalty: float) -> Floats:
        scales = 1 / np.sqrt(values.clip(0) + penalty * (abs(values.mean()) or 1.0))
        ratios, rotation = np.linalg.eigh(between * np.outer(scales, scales))
        count = max(1, np.count_nonzero(ratios > 1e-12 * ratios[-1]))
        matrix: Floats = (vectors * scales) @ rotation[:, ::-1][:, :count]
        return matrix

    return lambda pair_penalty, pair_dimensions: solutions(pair_penalty)[:, :pair_dimensions].copy()
