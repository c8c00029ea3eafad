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

_TILE_COLUMNS = 2**18  # rebuilt at once, over all sets; wide tiles multiply faster
_STRIPS_SHARE = 0.4  # of the memory limit
_STACK = 512  # axes multiplied at once on the pair route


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
def _keep_triangle(block: Floats, size: int) -> None:
    """Pack the upper triangle of a flat, symmetric block against the block's end.

    Every product counts twice, for its mirror image. The diagonal has none, so it is scaled.
    """
    position = size * size
    for row in range(size - 1, -1, -1):
        block[row * size + row] *= np.sqrt(0.5)
        for column in range(size - 1, row - 1, -1):
            position -= 1
            block[position] = block[row * size + column]


@compiled()
def _rebuild_tiles(sets: _Packed, top: int, left: int, right: int, scratch: _Scratch) -> Floats:
    """Columns left:right of the strip at `top`, one set a row.

    The strip's first tile also keeps each set's factor S B[:, strip], for the later ones.
    """
    count, dimension = len(sets.ranks), sets.axes.shape[1]
    height, width = min(scratch.height, dimension - top), right - left
    tiles = scratch.tiles[: count * height * width].reshape(count, height * width)
    used, square = 0, height if left == top else 0  # the side of the block on the diagonal
    for index, rank in enumerate(sets.ranks):
        axes = sets.axes[sets.axis_starts[index] : sets.axis_starts[index] + rank]
        factor = scratch.factors[used : used + rank, :height]
        if square:
            strip, block = axes[:, top : top + square], tiles[index, : square * square]
            _apply_core(sets, index, strip, False, factor)
            gemm(1.0, factor, True, strip, False, 0.0, block.reshape(square, square))
            _keep_triangle(block, square)
        if width > square:
            rest = tiles[index, square * square :].reshape(height, width - square)
            gemm(1.0, factor, True, axes[:, left + square : right], False, 0.0, rest)
        if right < dimension or left > top:  # a strip of one tile reuses one cached factor
            used += rank
    return tiles[:, square * (square - 1) // 2 :]


@compiled()
def _strip(
    rows: _Packed, columns: _Packed, symmetric: bool, top: int, scratch: tuple[_Scratch, _Scratch]
) -> Floats:
    """What one strip of the matrices, from the diagonal rightwards, adds to the kernel."""
    dimension, width = rows.axes.shape[1], scratch[0].width
    partial = np.zeros((len(rows.ranks), len(columns.ranks)), rows.axes.dtype)
    for left in range(top, dimension, width):
        right = min(left + width, dimension)
        row_tiles = _rebuild_tiles(rows, top, left, right, scratch[0])
        if symmetric:
            syrk(2.0, row_tiles, False, 1.0, partial)
        else:
            column_tiles = _rebuild_tiles(columns, top, left, right, scratch[1])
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
