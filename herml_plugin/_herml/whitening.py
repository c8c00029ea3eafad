"""Two embeddings of the set mean that the paper does not use: whitened, and shrinkage LDA."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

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
from .._common.solver import kernel_basis
from .embedding import MEAN, Embedding

WHITENED, DISCRIMINANT = "whitened", "discriminant"
_ROWS_AT_ONCE = 4000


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
        if part == DISCRIMINANT and self._between.any() and len(self._span) < len(scales):
            matrix = matrix @ _orthonormal(self._span * scales).T
        return Embedding(None, self._centre, matrix)

    @cached_property
    def _span(self) -> Floats:
        """Orthonormal rows that span the people's means."""
        scatter = self._between.T @ self._between
        return _orthonormal(kernel_basis(scatter).T @ scatter)


def _orthonormal(rows: Floats) -> Floats:
    """A basis of the rows' span."""
    return kernel_basis(rows @ rows.T).T @ rows


class Whitenings:
    """The whitening of all the training sets, or of one of the `subsets`.

    The scatter within sets is the costly term. It is summed once, in groups of the sets that no
    subset parts.
    """

    def __init__(
        self, models: SetModels, supervision: Supervision, subsets: Sequence[Indices], ctx: Context
    ) -> None:
        self._means, self._supervision, self.subsets = models.floats(MEAN), supervision, subsets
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

    axes, variances = models.floats("axes"), models.floats("variances")
    shares = 1 - 1 / models.field("count")

    def scatter_of(sets: Sequence[int]) -> list[Floats]:
        roots = np.concatenate([axes[i] for i in sets])
        roots *= np.sqrt(np.concatenate([shares[i] * variances[i] for i in sets]))[:, None]
        return [roots.T @ roots]

    sets_at_once = max(1, int(_ROWS_AT_ONCE / variances.lengths.mean()))
    for part in in_waves(scatter_of, range(len(models)), sets_at_once):
        scatter += part
    return scatter
