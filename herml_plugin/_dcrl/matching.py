"""Log-covariances as vectors, and the two ways in which DCRL compares them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    HermlError,
    MetricLearner,
    SetModeler,
    SetModels,
    Sets,
    State,
    Supervision,
    require_memory,
)

from .._common.gaussian import ridge_for
from .._common.learning import StoredMetric
from .._common.moments import SMALLER_FRAMES, moments, tabulate
from .._common.pairwise import require_same_dimension
from .._common.vectors import unit_rows


@dataclass(frozen=True)
class LogCovarianceModeler(SetModeler):
    """`vector` is the diagonal of log C and then its upper triangle, times the root of 2."""

    ridge: float

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        size = 3 * 4.0 * len(frame_counts) * dimension**2  # with a probe's and a template's copy
        require_memory(ctx, size, "The log-covariances", SMALLER_FRAMES)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        self.require_room(sets.frame_counts, sets.dimension, ctx)
        return tabulate(self._describe, sets, ctx)

    def _describe(self, frames: Floats) -> dict[str, Any]:
        mean, axes, variances = map(moments(frames).__getitem__, ("mean", "axes", "variances"))
        ridge = ridge_for(self.ridge, variances.sum(), mean)
        excess = (axes.T * np.log1p(variances / ridge)) @ axes
        upper = np.sqrt(2) * excess[np.triu_indices(len(mean), 1)]
        return {"mean": mean, "vector": np.append(excess.diagonal() + np.log(ridge), upper)}


def _traceless(models: SetModels) -> Floats:
    vectors: Floats = models.floats("vector").copy()
    diagonals = vectors[:, : models.field("mean").shape[1]]
    diagonals -= diagonals.mean(axis=1, keepdims=True)
    return vectors


@dataclass(frozen=True, eq=False)
class LogCentring(StoredMetric):
    centre: Floats | None
    """None leaves the logarithms as they are."""

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        if self.centre is None:
            return SetModels({"vector": models.floats("vector")})
        require_same_dimension(models.floats("vector").shape[1], len(self.centre))
        return SetModels({"vector": unit_rows(_traceless(models) - self.centre)})


@dataclass(frozen=True)
class LogCentringLearner(MetricLearner):
    distance: str

    takes_pairs = True

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> LogCentring:
        if self.distance != "cosine":
            return LogCentring(None)
        if not len(models):
            raise HermlError("The centred cosine needs at least one training set.")
        return LogCentring(_traceless(models).mean(axis=0))

    def restore(self, state: State) -> LogCentring:
        return LogCentring.restore(state)
