"""The descriptors that come with YouTube Faces."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..hookspecs import Array
from ..toolkit import Loader, thinned


@dataclass(frozen=True)
class Descriptors(Loader):
    """A MATLAB variable with one column a frame."""

    files: Sequence[Path]
    variable: str
    most: int

    @property
    def settings(self) -> str:
        return f"{self.variable} {self.most}"

    def outline(self) -> tuple[int, int]:
        from scipy.io import whosmat

        with suppress(Exception):  # a fault is named when the set is read
            dimension, count = {name: shape for name, shape, _ in whosmat(self.files[0])}[
                self.variable
            ]
            return min(count, self.most or count), dimension
        return 0, 0

    def load(self, aspect: float, unreadable: list[Path], notes: list[str]) -> list[Array]:
        from scipy.io import loadmat

        try:
            columns = loadmat(self.files[0], variable_names=[self.variable])[self.variable]
            frames = columns.T.astype(np.float64)
        except Exception as error:  # a damaged file raises errors of many kinds
            unreadable.append(self.files[0])
            notes.append(f"{self.variable} cannot be read from it: {error!r}")
            return []
        single = frames.astype(np.float32)  # histogram counts lose nothing by it
        return thinned(single if np.array_equal(single, frames) else frames, self.most)
