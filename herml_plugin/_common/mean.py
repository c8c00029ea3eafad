"""A set as its mean frame."""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModeler, SetModels, Sets


class MeanModeler(SetModeler):
    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        return SetModels({"mean": np.array([frames.mean(axis=0) for frames in Sets(sets)])})
