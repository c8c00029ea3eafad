"""Sets that are each one vector: the mean frame, and the matchers of vectors.

Where a metric gives a field `template` too, that is what an enrolled set is compared by.
"""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    Mask,
    Matcher,
    SetModeler,
    SetModels,
    Sets,
)

from .pairwise import require_same_dimension

# Products are cut into blocks of about this many rows, for the threads and the cache.
_BLOCK = 1024
# A listed pair costs about as much as this many entries of a matrix product.
_ENTRIES_A_PAIR = 50
_ROWS_OF_PAIRS = 256


class MeanModeler(SetModeler):
    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        return SetModels({"mean": np.array([frames.mean(axis=0) for frames in Sets(sets)])})


def unit_rows(vectors: Floats) -> Floats:
    """Each row at length 1. A zero row stays zero."""
    lengths = np.sqrt(squared_lengths(vectors))[:, None]
    units: Floats = vectors / np.where(lengths > 0, lengths, 1.0)
    return units


def through_unit_rows(vectors: Floats, upstream: Floats) -> Floats:
    """The gradient in `vectors`, from that in `unit_rows(vectors)`. A zero row gets none."""
    lengths, units = np.sqrt(squared_lengths(vectors))[:, None], unit_rows(vectors)
    across = upstream - units * np.sum(upstream * units, axis=1, keepdims=True)
    gradient: Floats = across / np.where(lengths > 0, lengths, np.inf)
    return gradient


class ProductMatcher(Matcher):
    """Fields `factor` and `cofactor`, which have meaning only as a product, come first.

    Where either set `is_still`, the product is that of the field `as_still`.
    """

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        if "cofactor" in models:
            return SetModels({"vector": models.floats("cofactor")})
        stills = {name: models.field(name) for name in ("is_still", "as_still") if name in models}
        return SetModels({"vector": self._prepare(_templates(models)), **stills})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        left = probes.floats("factor") if "factor" in probes else self._prepare(_vectors(probes))
        scores = _products(left, templates.floats("vector"), ctx, pairs)
        if (
            "is_still" in templates
            and (either := _either("is_still", probes, templates, pairs)).any()
        ):
            left, right = probes.floats("as_still"), templates.floats("as_still")
            np.copyto(scores, _products(left, right, ctx, pairs), where=either)
        return scores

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
        if "flat" in templates and (flat := _either("flat", probes, templates, pairs)).any():
            means = templates.floats("mean")
            scores[flat] = closeness(probes.floats("mean"), means, squared_lengths(means))[flat]
        return scores


def _either(flag: str, probes: SetModels, templates: SetModels, pairs: Indices | None) -> Mask:
    """For each score, whether its probe or its template has this flag."""
    rows, columns = (np.s_[:, None], np.s_[:]) if pairs is None else pairs.T
    either: Mask = probes.field(flag)[rows] | templates.field(flag)[columns]
    return either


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
    rows, columns = (np.bincount(side) > 0 for side in pairs.T)
    if len(pairs) > max(_BLOCK, rows.sum() * columns.sum() / _ENTRIES_A_PAIR):
        return _picked_from_blocks(left, right, pairs, rows, columns, ctx)

    def listed(block: Indices) -> Floats:
        products: Floats = np.einsum("ij,ij->i", left[block[:, 0]], right[block[:, 1]])
        return products

    return np.concatenate(ctx.map_here(listed, np.array_split(pairs, len(pairs) // _BLOCK + 1)))


def _picked_from_blocks(
    left: Floats, right: Floats, pairs: Indices, rows: Mask, columns: Mask, ctx: Context
) -> Floats:
    """The pairs' products, from those of all `rows` and `columns`, a few rows at a time."""
    used_rows, used_right = np.flatnonzero(rows), right[: len(columns)][columns]
    row_places, column_places = np.cumsum(rows) - 1, np.cumsum(columns) - 1
    n_blocks = row_places[-1] // _ROWS_OF_PAIRS + 1
    # In the smallest type, which NumPy sorts by radix.
    blocks = (row_places // _ROWS_OF_PAIRS).astype(np.min_scalar_type(-n_blocks))[pairs[:, 0]]
    by_block = np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])
    products = np.empty(len(pairs))

    def fill(block: int) -> None:
        top, (first, second) = block * _ROWS_OF_PAIRS, pairs[by_block[block]].T
        whole = left[used_rows[top : top + _ROWS_OF_PAIRS]] @ used_right.T
        products[by_block[block]] = whole[row_places[first] - top, column_places[second]]

    ctx.map_here(fill, range(n_blocks))
    return products
