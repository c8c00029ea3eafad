"""Kernel partial least squares on class indicators: CDL's other classifier."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    SetModels,
    Supervision,
    UnsuitedError,
)

from .._common.learning import (
    KernelLearner,
    MetricBuilder,
    StoredMetric,
    anchors_of,
    centred,
    kernel_of,
    warn_if_flat,
)


@dataclass(frozen=True, eq=False)
class ClassScores(StoredMetric):
    """A probe is its predicted indicators, and a template the indicator of its class."""

    anchors: SetModels
    people: Indices
    squared_lengths: Floats
    coefficients: Floats
    intercept: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        kernel = kernel_of(models, self.anchors, ctx)
        nearest = np.argmax(2 * kernel - self.squared_lengths, axis=1)  # a training set is its own
        return SetModels(
            {
                "vector": kernel @ self.coefficients + self.intercept,
                "template": np.eye(len(self.intercept))[self.people[nearest]],
            }
        )


class PlsLearner(KernelLearner):
    metric_type = ClassScores

    def check(self, supervision: Supervision) -> None:
        if not supervision.same_people:
            raise UnsuitedError(
                "PLS scores only the people that it trained on, so the gallery's sets must be "
                "training sets."
            )
        super().check(supervision)

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        warn_if_flat(models)
        kernel, people = kernel_of(models, models, ctx), supervision.people
        indicators = np.eye(people.max() + 1)[people]

        def build(factors: float) -> ClassScores:
            count = max(1, round(factors * (indicators.shape[1] - 1)))
            coefficients = kernel_pls(centred(kernel), indicators - indicators.mean(axis=0), count)
            intercept = indicators.mean(axis=0) - kernel.mean(axis=0) @ coefficients
            lengths = kernel.diagonal().copy()
            return ClassScores(anchors_of(models), people, lengths, coefficients, intercept)

        return build


def kernel_pls(kernel: Floats, targets: Floats, count: int) -> Floats:
    """B = U (T'KU)^-1 T'Y from at most `count` components, for centred K and Y."""
    scores, loadings, left = np.empty((len(kernel), 0)), np.empty((len(kernel), 0)), targets
    smallest = 1e-12 * np.trace(targets.T @ kernel @ targets)
    for _ in range(count):
        # The deflated K is P K P with P = I - TT', and what is left of Y lies in P's range.
        products = kernel @ left
        values, vectors = np.linalg.eigh(left.T @ products)
        if values[-1] <= smallest:
            break
        score = products @ vectors[:, -1]
        score -= scores @ (scores.T @ score)
        score /= np.linalg.norm(score)
        loading = left @ (left.T @ score)
        scores = np.column_stack([scores, score])
        loadings = np.column_stack([loadings, loading / np.linalg.norm(loading)])
        left = left - np.outer(score, score @ left)
    return loadings @ np.linalg.solve(scores.T @ kernel @ loadings, scores.T @ targets)
