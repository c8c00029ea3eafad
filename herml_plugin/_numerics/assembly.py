"""Kernel assembly: inner products between matrices that are held as B' S B.

Two routes, chosen by their count of operations:

- strips: rebuild a tile of every set's matrix, add the tile's products to the kernel, drop it;
- pairs: with T = B1 B2', tr(B1' S1 B1 B2' S2 B2) is the inner product of S1 T and T S2.

The work is cut by the shapes alone, so results do not depend on the number of threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, Ragged, Spool

from .blas import gemm, mirror_upper, syrk
from .jit import compiled

_STRIP = 64  # rows of each matrix rebuilt at once
_TILE_VALUES = 2**24  # values rebuilt at once, over all sets; wide tiles multiply faster
_STACK = 512  # axes multiplied at once on the pair route


class _Packed(NamedTuple):
    """One statistic of many sets, as compiled code takes it."""

    axes: Floats
    axis_starts: Indices
    ranks: Indices
    cores: Floats
    core_starts: Indices
    core_sizes: Indices


@dataclass(frozen=True)
class Factors:
    """Each set's axes B, (r, d), and for each statistic its core S: r diagonal entries or r * r."""

    axes: Ragged
    cores: Sequence[Ragged]

    def __len__(self) -> int:
        return len(self.axes)

    def __getitem__(self, sets: slice) -> "Factors":
        return Factors(self.axes[sets], [core[sets] for core in self.cores])

    def in_float32(self, ctx: Context) -> "Factors":
        def rounded(items: Ragged) -> Ragged:
            spool = Spool(ctx)
            for item in items:
                spool.append(item.astype(np.float32))
            return spool.ragged()

        return Factors(rounded(self.axes), list(map(rounded, self.cores)))

    def packed(self, statistic: int) -> _Packed:
        axes, core = self.axes, self.cores[statistic]
        return _Packed(
            axes.values, axes.starts, axes.lengths, core.values, core.starts, core.lengths
        )


def inner_products(rows: Factors, columns: Factors, ctx: Context, single: bool = False) -> Floats:
    """(statistics, rows, columns). Pass the same object twice for a symmetric kernel.

    With `single`, each strip is computed in float32, and the strips are summed in float64.
    """
    if _pair_cost(rows, columns) < _strip_cost(rows, columns):
        return products_by_pairs(rows, columns, ctx)
    if single:
        rounded = rows.in_float32(ctx)
        return products_by_strips(
            rounded, rounded if rows is columns else columns.in_float32(ctx), ctx
        )
    return products_by_strips(rows, columns, ctx)


def _pair_cost(rows: Factors, columns: Factors) -> float:
    row_axes, column_axes = float(rows.axes.lengths.sum()), float(columns.axes.lengths.sum())
    cost = row_axes * column_axes * rows.axes.values.shape[1]
    cost += sum(core.lengths.sum() for core in rows.cores) * column_axes
    cost += sum(core.lengths.sum() for core in columns.cores) * row_axes
    return float(cost if rows is columns else 2 * cost)


def _strip_cost(rows: Factors, columns: Factors) -> float:
    dimension = rows.axes.values.shape[1]
    per_entry = float(rows.axes.lengths.sum() + columns.axes.lengths.sum())
    per_entry += len(rows) * len(columns)
    cost = len(rows.cores) * dimension * (dimension + min(_STRIP, dimension)) * per_entry
    return float(cost / 2 if rows is columns else cost)


def products_by_strips(rows: Factors, columns: Factors, ctx: Context) -> Floats:
    symmetric = rows is columns
    dimension = rows.axes.values.shape[1]
    products = np.zeros((len(rows.cores), len(rows), len(columns)))
    strips = [(s, top) for top in range(0, dimension, _STRIP) for s in range(len(products))]
    # A strip's result is as large as the kernel, so only a few may wait to be added.
    at_once = max(2, ctx.memory_limit // (16 * products[0].nbytes))
    with ctx.progress("Kernels", sum(dimension - top for _, top in strips)) as advance:

        def compute(strip: tuple[int, int]) -> Floats:
            statistic, top = strip
            partial = _strip(rows.packed(statistic), columns.packed(statistic), symmetric, top)
            advance(dimension - top)
            return partial

        for start in range(0, len(strips), at_once):
            wave = strips[start : start + at_once]
            for (statistic, _), partial in zip(wave, ctx.map(compute, wave), strict=True):
                products[statistic] += partial
    return _mirrored(products) if symmetric else products


def products_by_pairs(rows: Factors, columns: Factors, ctx: Context) -> Floats:
    symmetric = rows is columns
    products = np.empty((len(rows.cores), len(rows), len(columns)))
    column_stacks = _stacks(columns)
    blocks = [
        (left, right)
        for left in _stacks(rows)
        for right in column_stacks
        if not symmetric or right.start >= left.start
    ]
    with ctx.progress("Kernels", len(blocks)) as advance:

        def compute(block: tuple[slice, slice]) -> list[Floats]:
            left, right = rows[block[0]], columns[block[1]]
            overlaps = left.axes.stacked() @ right.axes.stacked().T
            traces = [
                _pair_traces(overlaps, left.packed(statistic), right.packed(statistic))
                for statistic in range(len(products))
            ]
            advance(1)
            return traces

        for (left, right), traces in zip(blocks, ctx.map(compute, blocks), strict=True):
            products[:, left, right] = traces
    return _mirrored(products) if symmetric else products


def _stacks(factors: Factors) -> list[slice]:
    """Runs of sets with about `_STACK` axes in all."""
    stack_of_set = np.cumsum(factors.axes.lengths) // _STACK
    edges = [0, *(np.flatnonzero(np.diff(stack_of_set)) + 1), len(factors)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _mirrored(products: Floats) -> Floats:
    for matrix in products:
        mirror_upper(matrix)
    return products


@compiled()
def _apply_core(sets: _Packed, index: int, block: Floats, on_right: bool, out: Floats) -> None:
    """out = S block, or block S, with the core of one set."""
    rank, start, size = sets.ranks[index], sets.core_starts[index], sets.core_sizes[index]
    core = sets.cores[start : start + size]
    if size == rank:
        for row in range(block.shape[0]):
            for column in range(block.shape[1]):
                out[row, column] = core[column if on_right else row] * block[row, column]
    elif on_right:
        gemm(1.0, block, False, core.reshape(rank, rank), False, 0.0, out)
    else:
        gemm(1.0, core.reshape(rank, rank), False, block, False, 0.0, out)


@compiled()
def _rebuild_tiles(
    sets: _Packed, top: int, left: int, right: int, factors: Floats, buffer: Floats
) -> Floats:
    """Columns left:right of the strip at `top`, one set a row.

    The strip's first tile also fills `factors` with each set's S B[:, strip], for the later ones.
    """
    height, width = factors.shape[1], right - left
    tiles = buffer[: len(sets.ranks) * height * width].reshape(len(sets.ranks), height * width)
    used = 0
    for index, rank in enumerate(sets.ranks):
        axes = sets.axes[sets.axis_starts[index] : sets.axis_starts[index] + rank]
        factor = factors[used : used + rank, :]
        tile = tiles[index].reshape(height, width)
        if left == top:
            _apply_core(sets, index, axes[:, top : top + height], False, factor)
        gemm(1.0, factor, True, axes[:, left:right], False, 0.0, tile)
        if left == top:
            # Products count twice, for the mirror image; the block on the diagonal has none.
            for row in range(height):
                for column in range(height):
                    tile[row, column] *= np.sqrt(0.5)
        if right < axes.shape[1] or left > top:  # a strip of one tile reuses one cached factor
            used += rank
    return tiles


@compiled()
def _strip(rows: _Packed, columns: _Packed, symmetric: bool, top: int) -> Floats:
    """What one strip of the matrices, from the diagonal rightwards, adds to the kernel."""
    dimension, n_rows, n_columns = rows.axes.shape[1], len(rows.ranks), len(columns.ranks)
    height = min(_STRIP, dimension - top)
    width = min(max(_TILE_VALUES // (max(n_rows, n_columns) * height), height), dimension - top)
    kind = rows.axes.dtype
    row_factors = np.empty((rows.ranks.sum(), height), kind)
    row_buffer = np.empty(n_rows * height * width, kind)
    column_factors = row_factors if symmetric else np.empty((columns.ranks.sum(), height), kind)
    column_buffer = row_buffer if symmetric else np.empty(n_columns * height * width, kind)
    partial = np.zeros((n_rows, n_columns), kind)
    for left in range(top, dimension, width):
        right = min(left + width, dimension)
        row_tiles = _rebuild_tiles(rows, top, left, right, row_factors, row_buffer)
        if symmetric:
            syrk(2.0, row_tiles, False, 1.0, partial)
        else:
            column_tiles = _rebuild_tiles(columns, top, left, right, column_factors, column_buffer)
            gemm(2.0, row_tiles, False, column_tiles, True, 1.0, partial)
    return partial


@compiled()
def _pair_traces(overlaps: Floats, rows: _Packed, columns: _Packed) -> Floats:
    """<S1 T, T S2> for every block T of the stacked `overlaps`."""
    weighted_right = np.empty_like(overlaps)
    left = 0
    for column, rank in enumerate(columns.ranks):
        right = left + rank
        _apply_core(columns, column, overlaps[:, left:right], True, weighted_right[:, left:right])
        left = right

    traces = np.zeros((len(rows.ranks), len(columns.ranks)))
    weighted_left = np.empty((rows.ranks.max(), overlaps.shape[1]))
    top = 0
    for row, rank in enumerate(rows.ranks):
        _apply_core(rows, row, overlaps[top : top + rank, :], False, weighted_left[:rank, :])
        sums = np.zeros(overlaps.shape[1])
        for axis in range(rank):
            for position in range(len(sums)):
                sums[position] += (
                    weighted_left[axis, position] * weighted_right[top + axis, position]
                )
        left = 0
        for column, width in enumerate(columns.ranks):
            for position in range(left, left + width):
                traces[row, column] += sums[position]
            left += width
        top += rank
    return traces
