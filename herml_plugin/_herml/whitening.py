"""Two embeddings of the set mean that the paper does not use: whitened, and shrinkage LDA."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    SetModels,
    Supervision,
    in_waves,
    require_memory,
)

from .._common.moments import SMALLER_FRAMES
from .embedding import MEAN, Embedding

WHITENED, DISCRIMINANT = "whitened", "discriminant"
_SETS_AT_ONCE = 32


def require_room_for_whitening(dimension: int, ctx: Context) -> None:
    # About five d x d matrices for each of the three inner folds.
    size = 15 * 8.0 * dimension**2
    require_memory(ctx, size, f"Whitening {dimension:,} values a frame", SMALLER_FRAMES)


class Whitening:
    """W, the scatter of frames about their person's mean, with each set weighing the same."""

    def __init__(self, means: Floats, people: Indices, within_sets: Floats) -> None:
        sizes = np.bincount(people)
        sums = np.add.reduceat(means[np.argsort(people, kind="stable")], np.cumsum(sizes) - sizes)
        person_means = sums / sizes[:, None]
        offsets = means - person_means[people]
        scatter = (offsets.T @ offsets + within_sets) / len(means)
        values, self._vectors = np.linalg.eigh(scatter)
        # Cosines ignore scale, so work in units of tr(W)/d. With no scatter at all, S is then a I.
        self._values = np.maximum(values, 0) / (values.mean() or 1.0)
        self._centre = means.mean(axis=0)
        self._between = (person_means - person_means.mean(axis=0)) @ self._vectors

    def embedding(self, part: str, shrinkage: float) -> Embedding:
        """The whitened or the discriminant mean, under S = (1 - a) W + a tr(W)/d I."""
        scales = 1 / np.sqrt((1 - shrinkage) * self._values + shrinkage)
        matrix = self._vectors * scales
        if part == DISCRIMINANT:
            matrix = matrix @ orth((self._between * scales).T, rcond=1e-9)
        return Embedding(None, self._centre, matrix)


class Whitenings:
    """The whitening of all the training sets, or of one of the `subsets`.

    The scatter within sets is the costly term. It is summed once, in groups of the sets that no
    subset parts.
    """

    def __init__(
        self, models: SetModels, supervision: Supervision, subsets: Sequence[Indices], ctx: Context
    ) -> None:
        self._means, self._supervision = models.floats(MEAN), supervision
        self._everyone = np.arange(len(models))
        memberships = [np.isin(self._everyone, each) for each in (self._everyone, *subsets)]
        self._groups = np.unique(memberships, axis=1, return_inverse=True)[1].ravel()
        self._scatters = ctx.map_here(
            lambda group: _scatter_within_sets(models[self._groups == group]),
            range(self._groups.max() + 1),
        )

    def of(self, subset: Indices | None = None) -> Whitening:
        sets = self._everyone if subset is None else subset
        within = np.sum([self._scatters[group] for group in np.unique(self._groups[sets])], axis=0)
        return Whitening(self._means[sets], self._supervision.take(sets).people, within)


def _scatter_within_sets(models: SetModels) -> Floats:
    """The sum over sets of the mean of (x - m)(x - m)', where the models hold covariances."""
    dimension = models.floats(MEAN).shape[1]
    scatter = np.zeros((dimension, dimension))
    if "variances" not in models:
        return scatter

    def scatter_of(sets: Sequence[int]) -> list[Floats]:
        some = models[sets]
        variances = some.floats("variances")
        shares = np.repeat(1 - 1 / some.field("count"), variances.lengths)
        roots = some.floats("axes").stacked() * np.sqrt(shares * variances.stacked())[:, None]
        return [roots.T @ roots]

    for part in in_waves(scatter_of, range(len(models)), _SETS_AT_ONCE):
        scatter += part
    return scatter
