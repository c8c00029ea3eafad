"""Weighted means of frames: by medium, as is usual on IJB, and by quality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Array, Context, Floats, SetModeler, SetModels, Sets

from .._common.vectors import unit_rows
from .._common.weighting import media_sizes, powers


class MediaPoolModeler(SetModeler):
    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        return SetModels(
            {"mean": np.array([_pooled(sets[i], sets.columns(i)) for i in range(len(sets))])}
        )


def _pooled(frames: Floats, columns: Mapping[str, Array]) -> Floats:
    """The mean over media of the mean of quality x frame. Without `media`, each frame is one."""
    # The shares add up to the number of media.
    shares = 1 / media_sizes(columns.get("media", np.arange(len(frames))))
    return np.asarray(shares * columns.get("quality", 1.0) / shares.sum() @ frames)


@dataclass(frozen=True)
class QualityPoolModeler(SetModeler):
    power: float

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        means = np.empty((len(sets), sets.dimension))
        for position, frames in enumerate(sets):
            quality = sets.columns(position).get("quality", np.linalg.norm(frames, axis=1))
            means[position] = np.average(unit_rows(frames), 0, powers(quality, self.power))
        return SetModels({"mean": means})
