"""SPDNet, a Riemannian network on covariances (Huang and Van Gool, AAAI 2017).

Every matrix is held as a factor R with few rows, in units of the eigenvalue floor:

    the input             R'R
    BiMap                 R becomes R W, for W with orthonormal columns
    after ReEig           I + R'R
    after LogEig          R'R

Both eigenvalue layers only rescale the singular values of R, so no eigenproblem is larger than a
set. BiMap cannot lower the least eigenvalue, so a second ReEig would change nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels, Supervision

from .._common.frames import GlobalPca, reduced
from .._common.learning import (
    MetricBuilder,
    StoredMetric,
    TwoStepLearner,
    require_room_to_learn,
)
from .._common.vectors import through_unit_rows, unit_rows

_LAYERS = 3
_BATCH = 30
_MOMENTUM = 0.5
_SHARPNESS = 10.0  # the factor on the softmax's logits
_RIDGE = 0.01  # of the final classifier, over the logarithms' mean squared length
_NOISE = 1e-6
_TIE = 1e-6  # eigenvalues this close, relatively, count as equal

Scales: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
"""From the squared singular values s, the factor h(s) on each singular value, and h'(s)."""


def rectified(squares: Floats) -> tuple[Floats, Floats]:
    """ReEig: 1 + s h^2 = max(s, 1)."""
    above = squares.clip(1)
    scales = np.sqrt(1 - 1 / above)
    return scales, 0.5 / above**2 / np.where(scales > 0, scales, np.inf)


def logarithmic(squares: Floats) -> tuple[Floats, Floats]:
    """LogEig: s h^2 = log(1 + s)."""
    squares = squares.clip(1e-8)
    ratios = np.log1p(squares) / squares
    return np.sqrt(ratios), (1 / (1 + squares) - ratios) / (2 * squares * np.sqrt(ratios))


class Rescaling:
    """The layer R -> h(RR') R, on a batch of factors."""

    def __init__(self, factors: Floats, scales: Scales) -> None:
        self._factors = factors
        self._squares, self._vectors = np.linalg.eigh(factors @ factors.swapaxes(1, 2))
        self._scales, self._slopes = scales(self._squares)
        self._matrices = (self._vectors * self._scales[:, None]) @ self._vectors.swapaxes(1, 2)
        self.output: Floats = self._matrices @ factors

    def backward(self, upstream: Floats) -> Floats:
        """By Daleckii and Krein's divided differences, which are slopes where eigenvalues tie."""
        squares, vectors = self._squares[:, None], self._vectors
        gaps = self._squares[..., None] - squares
        tied = np.abs(gaps) <= _TIE * (1 + squares)
        rises = self._scales[..., None] - self._scales[:, None]
        slopes = np.where(tied, self._slopes[:, None], rises / np.where(tied, 1.0, gaps))
        turned = vectors.swapaxes(1, 2) @ (upstream @ self._factors.swapaxes(1, 2)) @ vectors
        in_gram = vectors @ (slopes * turned) @ vectors.swapaxes(1, 2)
        gradient: Floats = (
            self._matrices @ upstream + (in_gram + in_gram.swapaxes(1, 2)) @ self._factors
        )
        return gradient


class Pass:
    """A batch of sets on its way through the three layers."""

    def __init__(self, factors: Floats, layers: Sequence[Floats]) -> None:
        self._factors, self._layers = factors, layers
        self._floor = Rescaling(factors @ layers[0], rectified)
        self._middle = self._floor.output @ layers[1]
        self._log = Rescaling(self._middle @ layers[2], logarithmic)
        roots = self._log.output
        self.logarithms: Floats = (roots.swapaxes(1, 2) @ roots).reshape(len(roots), -1)

    def gradients(self, upstream: Floats) -> list[Floats]:
        """In each layer, from the gradient in `logarithms`."""
        roots = self._log.output
        square = upstream.reshape(len(roots), roots.shape[2], -1)
        third = self._log.backward(roots @ (square + square.swapaxes(1, 2)))
        second = third @ self._layers[2].T
        first = self._floor.backward(second @ self._layers[1].T)
        inputs = self._factors, self._floor.output, self._middle
        return [
            np.tensordot(given, pull, ((0, 1), (0, 1)))
            for given, pull in zip(inputs, (first, second, third), strict=True)
        ]


def factors_of(sets: Sequence[Floats], central: bool, rank: int) -> Floats:
    """(sets, rows, d): R with R'R each set's covariance or raw moment, padded with zero rows."""
    rank = min(rank, sets[0].shape[1], max(map(len, sets)))
    factors = np.zeros((len(sets), rank, sets[0].shape[1]))
    for factor, frames in zip(factors, sets, strict=True):
        rows = frames - frames.mean(axis=0) if central else frames
        if len(rows) > rank:
            rows = _leading(rows, rank)
        factor[: len(rows)] = rows / np.sqrt(max(len(frames) - central, 1))
    return factors


def _leading(rows: Floats, count: int) -> Floats:
    """The `count` rows whose R'R is nearest to that of `rows`."""
    if len(rows) > rows.shape[1]:
        rows = np.linalg.qr(rows).R
    leading: Floats = np.linalg.eigh(rows @ rows.T)[1][:, -count:].T @ rows
    return leading


def _logarithms(factors: Floats, layers: Sequence[Floats]) -> Floats:
    batches = np.array_split(factors, len(factors) // _BATCH + 1)
    return np.concatenate([Pass(batch, layers).logarithms for batch in batches])


@dataclass(frozen=True, eq=False)
class SpdMap(StoredMetric):
    """A set becomes its logarithm about the training mean, or the softmax of a `classifier`."""

    centre: Floats
    axes: Floats
    central: bool
    rank: int
    layers: Sequence[Floats]
    mean_log: Floats
    classifier: Floats | None

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        sets = reduced(models.floats("frames"), self.centre, self.axes)
        vectors = _logarithms(factors_of(sets, self.central, self.rank), self.layers)
        vectors -= self.mean_log
        if self.classifier is not None:
            vectors = softmax(_SHARPNESS * vectors @ self.classifier, axis=1)
        return SetModels({"vector": vectors})


class SpdNetLearner(TwoStepLearner):
    metric_type = SpdMap

    def __init__(self, components: int, outputs: int, rank: int, **setting: Any) -> None:
        super().__init__(**setting)
        self._components, self._outputs, self._rank = components, outputs, rank

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        frames, people = models.floats("frames"), supervision.people
        if supervision.same_people:
            require_room_to_learn(len(models), 1, ctx)
        pca = GlobalPca(frames)

        def build(whitening: float, moment: str, floor: float, rate: float, steps: int) -> SpdMap:
            # On these axes the floor is 1.
            axes = pca.leading(self._components, whitening) / np.sqrt(floor)
            central = moment == "central"
            factors = factors_of(reduced(frames, pca.centre, axes), central, self._rank)
            layers = train(factors, people, self._outputs, rate, steps, ctx.seed)
            logs = _logarithms(factors, layers)
            mean_log = logs.mean(axis=0)
            classifier = _classifier(logs - mean_log, people) if supervision.same_people else None
            return SpdMap(pca.centre, axes, central, self._rank, layers, mean_log, classifier)

        return build


def _classifier(logs: Floats, people: Indices) -> Floats:
    """The ridge regression of the people's indicators on the centred logarithms."""
    gram = logs @ logs.T
    gram += _RIDGE * (gram.diagonal().mean() or 1.0) * np.eye(len(gram))
    matrix: Floats = logs.T @ np.linalg.solve(gram, np.eye(people.max() + 1)[people])
    return matrix


def train(
    factors: Floats, people: Indices, outputs: int, rate: float, steps: int, seed: int
) -> list[Floats]:
    """The layers after SGD on the Stiefel manifold. At first they keep the leading axes.

    Free softmax weights would fit a few sets a person before the layers had learned anything. So
    a person's weights are the sum of their sets' latest logarithms.
    """
    random, size = np.random.default_rng(seed), factors.shape[2]
    sizes = np.geomspace(size, min(outputs, size), _LAYERS + 1).round().astype(int)
    layers = [np.eye(*shape) for shape in pairwise(sizes)]
    velocities = [np.zeros_like(layer) for layer in layers]
    latest, counts = _logarithms(factors, layers), np.bincount(people)
    members = csr_array((np.ones(len(people)), (people, np.arange(len(people)))))
    for _ in range(steps):
        batch = random.permutation(len(people))[:_BATCH]
        passed = Pass(factors[batch], layers)
        latest[batch] = passed.logarithms
        sums = members @ latest
        mean = sums.sum(axis=0) / len(people)
        sums -= np.outer(counts, mean)
        logs = passed.logarithms - mean
        mates = (sums[people[batch]] - logs) * (counts[people[batch], None] > 1)
        upstream = cross_entropy(logs, people[batch], unit_rows(sums), unit_rows(mates))[1]
        for index, gradient in enumerate(passed.gradients(upstream)):
            direction = tangent(layers[index], gradient)
            # Steps of one length suit any scale of data, but must not magnify rounding.
            direction /= max(float(np.linalg.norm(direction)), _NOISE)
            velocities[index] = _MOMENTUM * velocities[index] + direction
            layers[index] = retracted(layers[index] - rate * velocities[index])
    return layers


def cross_entropy(
    logs: Floats, people: Indices, weights: Floats, own_weights: Floats
) -> tuple[float, Floats]:
    """The loss of a softmax over cosines with each person's unit `weights`, and its gradient.

    For a set's own person it takes `own_weights`, which leave that set out.
    """
    units, own = unit_rows(logs), (np.arange(len(logs)), people)
    cosines = units @ weights.T
    cosines[own] = np.sum(units * own_weights, axis=1)
    shares = softmax(_SHARPNESS * cosines, axis=1)
    hits, shares[own] = shares[own], 0
    pulls = _SHARPNESS * (shares @ weights + (hits - 1)[:, None] * own_weights)
    return -float(np.log(hits).sum()), through_unit_rows(logs, pulls)


def tangent(layer: Floats, direction: Floats) -> Floats:
    """The part of a direction that keeps the layer's columns orthonormal, to first order."""
    overlap = layer.T @ direction
    return direction - layer @ (overlap + overlap.T) / 2


def retracted(matrix: Floats) -> Floats:
    """Back onto the Stiefel manifold: the Q of a QR whose R has a positive diagonal."""
    basis, triangle = np.linalg.qr(matrix)
    layer: Floats = basis * np.sign(triangle.diagonal())
    return layer
