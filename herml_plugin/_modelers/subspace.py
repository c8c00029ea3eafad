"""A set as the linear subspace that best fits its uncentred frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels, Sets

from .tabulate import tabulate

# Singular values below this share of the largest are rounding, as float32 features have it.
_NOISE = 1e-6


@dataclass(frozen=True)
class SubspaceModeler:
    dimensions: int

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        return tabulate(self._describe, Sets(sets), ctx)

    def _describe(self, frames: Floats) -> dict[str, Floats]:
        _, values, directions = np.linalg.svd(frames, full_matrices=False)
        rank = min(self.dimensions, np.count_nonzero(values > _NOISE * values[0]))
        subspace = np.zeros((min(self.dimensions, frames.shape[1]), frames.shape[1]))
        subspace[:rank] = directions[:rank]
        return {"subspace": subspace}
