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

from .blas import as_matrix, gemm, mirror_upper, syrk
from .jit import compiled

_TILE_COLUMNS = 2**18  # rebuilt at once, over all sets; wide tiles multiply faster
_STRIPS_SHARE = 0.4  # of the memory limit
_STACK = 512  # axes multiplied at once on the pair route
_ON_LEFT, _ON_RIGHT = np.False_, np.True_  # Numba would compile anew for each of Python's own


class _Packed(NamedTuple):
    """One statistic of many sets, as compiled code takes it."""

    axes: Floats
    axis_starts: Indices
    ranks: Indices
    cores: Floats
    core_starts: Indices
    core_sizes: Indices


class _Scratch(NamedTuple):
    """Room to rebuild one tile of each set. Unlike Numba, NumPy asks for huge pages."""

    factors: Floats
    tiles: Floats
    height: int
    width: int

    @staticmethod
    def of(axes: Ragged, height: int, width: int) -> "_Scratch":
        factors = np.empty((axes.lengths.sum(), height), axes.values.dtype)
        return _Scratch(factors, np.empty(len(axes) * height * width, factors.dtype), height, width)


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


def _strip_height(dimension: int) -> int:
    """Tall strips read the axes less often, but leave fewer tasks to share out."""
    return min(dimension, 64 if dimension < 900 else 128)


def _strip_cost(rows: Factors, columns: Factors) -> float:
    dimension = rows.axes.values.shape[1]
    per_entry = float(rows.axes.lengths.sum() + columns.axes.lengths.sum())
    per_entry += len(rows) * len(columns)
    cost = len(rows.cores) * dimension * (dimension + _strip_height(dimension)) * per_entry
    return float(cost / 2 if rows is columns else cost)


def products_by_strips(rows: Factors, columns: Factors, ctx: Context) -> Floats:
    symmetric = rows is columns
    dimension = rows.axes.values.shape[1]
    products = np.zeros((len(rows.cores), len(rows), len(columns)))
    height = _strip_height(dimension)
    width = min(max(_TILE_COLUMNS // max(len(rows), len(columns)), height), dimension)
    strips = [(s, top) for top in range(0, dimension, height) for s in range(len(products))]
    # A strip has its scratch and a result as large as the kernel, so only a few may run at once.
    sides = [rows] if symmetric else [rows, columns]
    scratch_size = 8 * height * sum(len(s) * width + int(s.axes.lengths.sum()) for s in sides)
    fitting = int(_STRIPS_SHARE * ctx.memory_limit) // (scratch_size + 2 * products[0].nbytes)
    at_once = max(1, fitting - fitting % 2)  # an odd strip would leave a core idle
    spare: list[tuple[_Scratch, _Scratch]] = []  # touching fresh memory costs a tenth of a strip
    with ctx.progress("Kernels", sum(dimension - top for _, top in strips)) as advance:

        def compute(strip: tuple[int, int]) -> Floats:
            statistic, top = strip
            try:
                scratch = spare.pop()
            except IndexError:
                scratch = (
                    _Scratch.of(rows.axes, height, width),
                    _Scratch.of(columns.axes, height, width),
                )
            left, right = rows.packed(statistic), columns.packed(statistic)
            partial = _strip(left, right, symmetric, top, scratch)
            spare.append(scratch)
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


def _strip(
    rows: _Packed, columns: _Packed, symmetric: bool, top: int, scratch: tuple[_Scratch, _Scratch]
) -> Floats:
    """What one strip of the matrices, from the diagonal rightwards, adds to the kernel."""
    dimension, width = rows.axes.shape[1], scratch[0].width
    partial = np.zeros((len(rows.ranks), len(columns.ranks)), rows.axes.dtype)
    for left in range(top, dimension, width):
        right = min(left + width, dimension)
        row_tiles = _tiles(rows, top, left, right, scratch[0])
        if symmetric:
            syrk(2.0, row_tiles, False, 1.0, partial)
        else:
            column_tiles = _tiles(columns, top, left, right, scratch[1])
            gemm(2.0, row_tiles, False, column_tiles, True, 1.0, partial)
    return partial


def _tiles(sets: _Packed, top: int, left: int, right: int, scratch: _Scratch) -> Floats:
    """Columns left:right of the strip at `top`, one set a row."""
    count, dimension = len(sets.ranks), sets.axes.shape[1]
    height, width = min(scratch.height, dimension - top), right - left
    tiles = scratch.tiles[: count * height * width].reshape(count, height * width)
    square = height if left == top else 0  # the side of the block on the diagonal
    _rebuild_tiles(sets, top, left, right, height, scratch.factors, tiles)
    return tiles[:, square * (square - 1) // 2 :]


@compiled(allocates=False, inner=True)
def _apply_core(sets: _Packed, index: int, block: Floats, on_right: np.bool_, out: Floats) -> None:
    """out = S block, or block S, with the core of one set."""
    rank, start = sets.ranks[index], sets.core_starts[index]
    if sets.core_sizes[index] > rank:
        core = as_matrix(sets.cores[start:], rank, rank)
        first, second = (block, core) if on_right else (core, block)
        gemm(1.0, first, False, second, False, 0.0, out)
        return
    weights = sets.cores[start:]
    for row in range(block.shape[0]):
        for column in range(block.shape[1]):
            out[row, column] = weights[column if on_right else row] * block[row, column]


@compiled(allocates=False)
def _rebuild_tiles(
    sets: _Packed, top: int, left: int, right: int, height: int, factors: Floats, tiles: Floats
) -> None:
    """Fill `tiles`. A strip's first tile also keeps each factor S B[:, strip], for the later ones.

    Every product of two tiles counts twice, for its mirror image. So of the block on the diagonal
    only the upper triangle is kept, packed against the block's end, with its diagonal scaled.
    """
    used, square = 0, height if left == top else 0
    for index in range(len(sets.ranks)):
        rank, start, tile = sets.ranks[index], sets.axis_starts[index], tiles[index]
        axes, factor = sets.axes[start : start + rank], factors[used : used + rank, :height]
        if square:
            strip, position = axes[:, top : top + square], square * square
            _apply_core(sets, index, strip, _ON_LEFT, factor)
            gemm(1.0, factor, True, strip, False, 0.0, as_matrix(tile, square, square))
            for row in range(square - 1, -1, -1):
                tile[row * square + row] *= 0.5**0.5
                for column in range(square - 1, row - 1, -1):
                    position -= 1
                    tile[position] = tile[row * square + column]
        if right > left + square:
            rest = as_matrix(tile[square * square :], height, right - left - square)
            gemm(1.0, factor, True, axes[:, left + square : right], False, 0.0, rest)
        if right < axes.shape[1] or left > top:  # a strip of one tile reuses one cached factor
            used += rank


def _pair_traces(overlaps: Floats, rows: _Packed, columns: _Packed) -> Floats:
    """<S1 T, T S2> for every block T of the stacked `overlaps`."""
    by_rows, by_columns = np.empty((rows.ranks.max(), overlaps.shape[1])), np.empty_like(overlaps)
    sums = np.zeros((len(rows.ranks), overlaps.shape[1]))
    _sum_over_row_axes(overlaps, rows, columns, by_rows, by_columns, sums)
    return np.add.reduceat(sums, np.cumsum(columns.ranks) - columns.ranks, axis=1)


@compiled(allocates=False)
def _sum_over_row_axes(
    overlaps: Floats,
    rows: _Packed,
    columns: _Packed,
    by_rows: Floats,
    by_columns: Floats,
    sums: Floats,
) -> None:
    """Add (S1 T) * (T S2), summed over each row set's axes. `by_...` is room for the two."""
    left = top = 0
    for column in range(len(columns.ranks)):
        right = left + columns.ranks[column]
        _apply_core(columns, column, overlaps[:, left:right], _ON_RIGHT, by_columns[:, left:right])
        left = right
    for row in range(len(rows.ranks)):
        rank = rows.ranks[row]
        _apply_core(rows, row, overlaps[top : top + rank, :left], _ON_LEFT, by_rows[:rank, :left])
        for axis in range(rank):
            for position in range(sums.shape[1]):
                sums[row, position] += by_rows[axis, position] * by_columns[top + axis, position]
        top += rank
