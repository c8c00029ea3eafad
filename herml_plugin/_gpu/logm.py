"""The quantities of `_numerics.logm`, for many sets at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from herml_protocols.hookspecs import Floats

from . import device

_NOISE = 1e-13  # variances below this share of the trace are rounding noise
_NOTHING = 1e-200  # and so are these, which would underflow
_SHARE_A_TASK = 1 / 32  # of the room, since several threads work on the device
# CUDA's batched Jacobi solver ends at size 32. Above that PyTorch may solve one matrix at a time,
# which the host's threads do side by side. One large matrix is faster on the device again.
_SOLVED_ON_HOST = range(33, 513)
# The nodes of `_coupling`, in log t. They pass every eigenvalue that a checked set can give by 30.
_LOWEST, _HIGHEST, _STEP = -60.0, 190.0, 0.5


@device.explaining_shortage()
def principal_axes(sets: Sequence[Floats]) -> list[tuple[Floats, Floats, Floats]]:
    """Each set's mean, axes and variances."""
    counts, found = np.array([len(frames) for frames in sets]), {}
    sizes = 8 * 8 * (counts + 1) * sets[0].shape[1]  # about eight arrays as large as the frames
    for batch in device.batches(counts, sizes, _SHARE_A_TASK * device.room(), 0.75):
        frames = device.padded([sets[i] for i in batch])
        results = map(device.download, _principal_axes(frames, device.upload(counts[batch])))
        for i, mean, axes, variances, rank in zip(batch, *results, strict=True):
            found[i] = mean.copy(), axes[:rank], variances[:rank]
    return [found[i] for i in range(len(sets))]


def _principal_axes(frames: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For frames that are padded with zeros. Of a set's axes, the first `rank` count."""
    _, longest, dimension = frames.shape
    places = torch.arange(max(longest, dimension), device=frames.device)
    means = frames.sum(dim=1) / counts[:, None]
    centred = (frames - means[:, None]) * (places[:longest] < counts[:, None])[..., None]
    centred /= (counts - 1).clamp(min=1).double().sqrt()[:, None, None]

    by_gram = longest < dimension
    values, vectors = _eigh(centred @ centred.mT if by_gram else centred.mT @ centred)
    values, axes, slots = values.flip(1), vectors.flip(2).mT, places[: values.shape[1]]
    noise = (_NOISE * values.sum(dim=1, keepdim=True)).clamp(min=_NOTHING)
    kept = (values > noise) & (slots < counts[:, None] - 1)
    axes = axes * kept[..., None]
    if by_gram:
        axes = (axes * values.clamp(min=_NOTHING).rsqrt()[..., None]) @ centred
        # Weak axes are not quite orthogonal. A Cholesky factor mends that as Gram-Schmidt would.
        overlaps = axes @ axes.mT + torch.diag_embed((~kept).double())
        axes = torch.linalg.solve_triangular(torch.linalg.cholesky(overlaps), axes, upper=False)

    # The rest of the mean takes the first free slot.
    rest, ranks = means[:, None], kept.sum(dim=1)
    for _ in range(2):  # the second pass removes the rounding of the first
        rest = rest - (rest @ axes.mT) @ axes
    length = rest.square().sum(dim=2, keepdim=True).sqrt()
    has_rest = (length[:, 0, 0] > _NOISE * means.abs().amax(dim=1)) & (ranks < dimension)
    any_axis = (places[:dimension] == 0).double()  # for frames that are all zero
    last = torch.where(has_rest[:, None, None], rest / length, any_axis)
    axes = torch.where((slots == ranks[:, None])[..., None], last, axes)
    return means, axes.contiguous(), values * kept, (ranks + has_rest).clamp(min=1)


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    if matrices.shape[1] in _SOLVED_ON_HOST:
        values, vectors = np.linalg.eigh(device.download(matrices))
        return device.upload(values), device.upload(vectors)
    return tuple(torch.linalg.eigh(matrices))


@device.explaining_shortage()
def gaussian_logs(
    means: Sequence[Floats], variances: Sequence[Floats], ridges: Floats, dimension: int
) -> list[tuple[float, Floats]]:
    """The shift and core of each log P, from the mean and the variances along the set's axes."""
    ranks, found = np.array([len(mean) for mean in means]), {}
    sizes = 8 * ranks * (4 * (_HIGHEST - _LOWEST) / _STEP + 2 * ranks)
    for batch in device.batches(ranks, sizes, _SHARE_A_TASK * device.room(), 0.5):
        ridged = device.padded([variances[i] for i in batch])
        ridged += device.upload(ridges[batch])[:, None]
        results = _coupling(device.padded([means[i] for i in batch]), ridged)
        for i, block, edge in zip(batch, *map(device.download, results), strict=True):
            rank, log_ridge, weights = (
                ranks[i],
                np.log(ridges[i]),
                np.log1p(variances[i] / ridges[i]),
            )
            core = np.empty((rank + 1, rank + 1))
            core[:-1, :-1] = block[:rank, :rank] + np.diag(weights)
            core[-1, :-1] = core[:-1, -1] = edge[:rank]
            core[-1, -1] = -block.trace() - log_ridge  # as det G = det D
            found[i] = (log_ridge - weights.sum()) / (dimension + 1), core
    return [found[i] for i in range(len(means))]


def _coupling(means: Tensor, diagonals: Tensor) -> tuple[Tensor, Tensor]:
    """For G = [[D + m m', m], [m', 1]]: the upper block of log G less log D, and the last column.

    This takes one product in place of an eigenproblem. log G is the integral over t > 0 of
    I / (1 + t) - (G + t I)^-1. With u = (D + t I)^-1 m and s = 1 + t (1 + m'u), Sherman-Morrison
    makes the two the integrals of t u u' / s and of u / s. In log t the poles lie pi from the real
    axis, so the trapezoidal rule errs by about exp(-2 pi^2 / step), which is below rounding.
    """
    t = torch.arange(_LOWEST, _HIGHEST, _STEP, dtype=means.dtype, device=means.device).exp()
    u = means[..., None] / (diagonals[..., None] + t)
    weighted = u * (_STEP * t / (1 + t * (1 + means[:, None] @ u)))
    return (weighted * t) @ u.mT, weighted.sum(dim=2)
