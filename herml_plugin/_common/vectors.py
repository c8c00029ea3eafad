"""Matchers for sets that are each one vector.

Where a metric gives a field `template` too, that is what an enrolled set is compared by.
"""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, Matcher, SetModels

from .pairwise import require_same_dimension

# Products are cut into blocks of about this many rows, for the threads and the cache.
_BLOCK = 1024


def unit_rows(vectors: Floats) -> Floats:
    """Each row at length 1. A zero row stays zero."""
    lengths = np.sqrt(squared_lengths(vectors))[:, None]
    units: Floats = vectors / np.where(lengths > 0, lengths, 1.0)
    return units


class ProductMatcher(Matcher):
    """Fields `factor` and `cofactor`, which have meaning only as a product, come first."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        if "cofactor" in models:
            return SetModels({"vector": models.floats("cofactor")})
        return SetModels({"vector": self._prepare(_templates(models))})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        left = probes.floats("factor") if "factor" in probes else self._prepare(_vectors(probes))
        return _products(left, templates.floats("vector"), ctx, pairs)

    def _prepare(self, vectors: Floats) -> Floats:
        return vectors


class CosineMatcher(ProductMatcher):
    def _prepare(self, vectors: Floats) -> Floats:
        return unit_rows(vectors)


class EuclideanMatcher(Matcher):
    """Minus the squared distance. Where either set is flat, that of the means alone."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        fields = {"vector": _templates(models)}
        if "vector" in models and "flat" in models:
            fields |= {"flat": models.field("flat"), "mean": models.floats("mean")}
        return SetModels({**fields, "squared_length": squared_lengths(fields["vector"])})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        rows, columns = (np.s_[:, None], np.s_[:]) if pairs is None else pairs.T

        def closeness(left: Floats, right: Floats, right_squares: Floats) -> Floats:
            squares = squared_lengths(left)[rows] + right_squares[columns]
            return np.minimum(2 * _products(left, right, ctx, pairs) - squares, 0.0)

        scores = closeness(
            _vectors(probes), templates.floats("vector"), templates.field("squared_length")
        )
        if "flat" in templates:
            flat = probes.field("flat")[rows] | templates.field("flat")[columns]
            if flat.any():
                means = templates.floats("mean")
                scores[flat] = closeness(probes.floats("mean"), means, squared_lengths(means))[flat]
        return scores


def _vectors(models: SetModels) -> Floats:
    vectors: Floats = models.floats(
        "mean" if "mean" in models and "vector" not in models else "vector"
    )
    return vectors


def _templates(models: SetModels) -> Floats:
    vectors: Floats = models.floats("template") if "template" in models else _vectors(models)
    return vectors


def squared_lengths(vectors: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", vectors, vectors)
    return squares


def _products(left: Floats, right: Floats, ctx: Context, pairs: Indices | None) -> Floats:
    require_same_dimension(left.shape[1], right.shape[1])
    if pairs is None:
        blocks = np.array_split(right, len(right) // _BLOCK + 1)
        return np.hstack(ctx.map_here(lambda block: left @ block.T, blocks))

    def listed(block: Indices) -> Floats:
        products: Floats = np.einsum("ij,ij->i", left[block[:, 0]], right[block[:, 1]])
        return products

    return np.concatenate(ctx.map_here(listed, np.array_split(pairs, len(pairs) // _BLOCK + 1)))
