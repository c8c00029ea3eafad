"""Linear maps of frames: the metric that applies one, and the global PCA."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Ragged, SetModels

from .learning import StoredMetric
from .pairwise import require_same_dimension

_NOISE = 1e-10


def mapped(frames: Ragged, matrix: Floats, ctx: Context) -> list[Floats]:
    require_same_dimension(frames.values.shape[1], len(matrix))
    return ctx.map_here(lambda each: each @ matrix, frames)


@dataclass(frozen=True, eq=False)
class FrameMap(StoredMetric):
    matrix: Floats
    averaged: bool = False
    """For `NearestFrameMatcher`."""

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        frames = mapped(models.floats("frames"), self.matrix, ctx)
        return SetModels({"frames": frames, "averaged": np.full(len(models), self.averaged)})


class GlobalPca:
    """The principal axes of all training frames, after each feature is standardised."""

    def __init__(self, frames: Ragged) -> None:
        count = frames.lengths.sum()
        self.centre: Floats = np.sum([each.sum(axis=0) for each in frames], axis=0) / count
        covariance = np.zeros((len(self.centre),) * 2)
        for start in range(0, len(frames), 64):
            centred = frames[start : start + 64].stacked() - self.centre
            covariance += centred.T @ centred / count
        spreads = covariance.diagonal()
        scales = 1 / np.sqrt(np.where(spreads > _NOISE * spreads.max(), spreads, np.inf))
        values, vectors = np.linalg.eigh(covariance * np.outer(scales, scales))
        self._totals = np.cumsum(values[::-1].clip(0))
        # A fixed sign, so that what is sorted or sampled along an axis is the same in every build.
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
        self._axes: Floats = (scales[:, None] * vectors * signs)[:, ::-1]

    def axes(self, energy: float) -> Floats:
        """The (d, k) map that keeps this share of the variance."""
        count = np.searchsorted(self._totals, min(energy, 1 - _NOISE) * self._totals[-1]) + 1
        return np.ascontiguousarray(self._axes[:, :count])
