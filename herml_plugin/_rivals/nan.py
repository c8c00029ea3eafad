"""The neural aggregation network (Yang, Ren, Zhang, Chen, Wen, Li and Hua, CVPR 2017).

A block pools unit frames f into r = sum_k softmax(q'f_k) f_k. The first block's q is learned, and
the second's is tanh(W r + b) of the first's r.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    Mask,
    Ragged,
    SetModels,
    Supervision,
)

from .._common.frames import stacked_starts
from .._common.learning import MetricBuilder, StoredMetric, TwoStepLearner
from .._common.pairwise import require_same_dimension
from .._common.solver import draw_constraints, laplacian
from .._common.vectors import CosineMatcher, through_unit_rows, unit_rows

_RATE = 0.1
_MEMORY = 0.9
_NOISE = 1e-12  # smaller gradients are rounding


class Parameters(NamedTuple):
    query: Floats
    matrix: Floats
    bias: Floats


class UnitFrames:
    """The frames of all sets, end to end."""

    def __init__(self, frames: Ragged) -> None:
        self.values = unit_rows(frames.stacked())
        self._starts = stacked_starts(frames)
        self._owners = np.repeat(np.arange(len(frames)), frames.lengths)

    def products(self, vectors: Floats) -> Floats:
        """Of each frame with its set's vector."""
        products: Floats = np.einsum("ij,ij->i", self.values, vectors[self._owners])
        return products

    def sums(self, weights: Floats) -> Floats:
        """Of each set's weighted frames."""
        count = len(weights)
        table = csr_array((weights, np.arange(count), np.append(self._starts, count)))
        sums: Floats = table @ self.values
        return sums

    def softmax(self, logits: Floats) -> Floats:
        """Within each set."""
        powers = np.exp(logits - np.maximum.reduceat(logits, self._starts)[self._owners])
        shares: Floats = powers / self._totals(powers)
        return shares

    def logit_gradient(self, shares: Floats, upstream: Floats) -> Floats:
        """Of a block that pooled by `shares`, from the gradient in its output."""
        pulls = self.products(upstream)
        gradient: Floats = shares * (pulls - self._totals(shares * pulls))
        return gradient

    def _totals(self, values: Floats) -> Floats:
        totals: Floats = np.add.reduceat(values, self._starts)[self._owners]
        return totals


class Aggregation:
    """One pass of the sets through both blocks."""

    def __init__(self, frames: UnitFrames, parameters: Parameters) -> None:
        self._frames, self._matrix = frames, parameters.matrix
        self._first_shares = frames.softmax(frames.values @ parameters.query)
        self._first = frames.sums(self._first_shares)
        self._queries = np.tanh(self._first @ parameters.matrix.T + parameters.bias)
        self._shares = frames.softmax(frames.products(self._queries))
        self.pooled = frames.sums(self._shares)

    def gradient(self, upstream: Floats) -> Parameters:
        """From the gradient in `pooled`."""
        frames = self._frames
        inner = frames.sums(frames.logit_gradient(self._shares, upstream)) * (1 - self._queries**2)
        query = frames.logit_gradient(self._first_shares, inner @ self._matrix) @ frames.values
        return Parameters(query, inner.T @ self._first, inner.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Attention(StoredMetric):
    query: Floats
    matrix: Floats
    bias: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        frames = UnitFrames(models.floats("frames"))
        require_same_dimension(frames.values.shape[1], len(self.query))
        parameters = Parameters(self.query, self.matrix, self.bias)
        return SetModels({"vector": Aggregation(frames, parameters).pooled})


class NanLearner(TwoStepLearner):
    takes_pairs = True
    metric_type = Attention

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        frames = UnitFrames(models.floats("frames"))
        pairs, same = draw_constraints(supervision, ctx.seed)
        stops = {setting["steps"] for setting in self._settings}

        @cache
        def path(margin: float) -> dict[int, Parameters]:
            found = islice(_train(frames, pairs, same, margin, ctx), max(stops) + 1)
            return {step: each for step, each in enumerate(found) if step in stops}

        return lambda margin, steps: Attention(*path(margin)[steps])


def _train(
    frames: UnitFrames, pairs: Indices, same: Mask, margin: float, ctx: Context
) -> Iterator[Parameters]:
    """All zeros, and then the parameters after each step of RMSProp on all the pairs.

    Each parameter has one scale for all its entries. So a step moves W r about as far as b.
    """
    size = frames.values.shape[1]
    parameters = Parameters(np.zeros(size), np.zeros((size, size)), np.zeros(size))
    margin *= _distances(Aggregation(frames, parameters).pooled, pairs[~same], ctx).mean()
    squares, seen = np.zeros(len(parameters)), 0.0
    while True:
        yield parameters
        aggregation = Aggregation(frames, parameters)
        gradient = aggregation.gradient(contrast(aggregation.pooled, pairs, same, margin, ctx)[1])
        squares = _MEMORY * squares + [np.vdot(each, each) / size for each in gradient]
        seen = _MEMORY * seen + 1
        rates = _RATE / np.maximum(np.sqrt(squares / seen), _NOISE)
        moves = zip(parameters, rates, gradient, strict=True)
        parameters = Parameters(*(values - rate * slope for values, rate, slope in moves))


def _distances(pooled: Floats, pairs: Indices, ctx: Context) -> Floats:
    """Squared, at unit length."""
    matcher, models = CosineMatcher(), SetModels({"vector": pooled})
    return 2 - 2 * matcher.score(models, matcher.enroll(models, ctx), ctx, pairs)


def contrast(
    pooled: Floats, pairs: Indices, same: Mask, margin: float, ctx: Context
) -> tuple[float, Floats]:
    """The contrastive loss of the vectors at unit length, and its gradient.

    It is the mean squared distance of same-person pairs, plus the mean by which the others' falls
    short of the margin.
    """
    distances = _distances(pooled, pairs, ctx)
    weights: Floats = np.where(same, 1 / same.sum(), (distances < margin) / -int(np.sum(~same)))
    pulls = 2 * (laplacian(pairs, weights, len(pooled)) @ unit_rows(pooled))
    return float(weights @ (distances - margin * ~same)), through_unit_rows(pooled, pulls)
