"""The threshold that lets a chosen share of wrong matches pass."""

import math

import numpy as np

from ..hookspecs import Floats, HermlError


def threshold_at(far: float, wrong: Floats, what: str, remedy: str) -> float:
    """The least score to accept, given `wrong`: the scores of a sample of `what`.

    A new score exceeds the k-th largest of n with probability k / (n + 1), whatever their law.
    """
    if not 0 < far < 1:
        raise HermlError(f"--far is a share between 0 and 1, such as 0.01; not {far}.")
    count = len(wrong)
    if count < 2:
        raise HermlError(f"No false-accept rate can be measured on {count} {what}. {remedy}")
    if far * count < 1 - 1e-9:
        step = 10.0 ** (math.floor(-math.log10(count)) - 1)
        lowest = math.ceil(1 / count / step - 1e-9) * step  # rounded up, so that it can be retyped
        raise HermlError(
            f"--far {far:g} cannot be measured on {count:,} {what}: the lowest rate that they "
            f"support is {lowest:.2g}. {remedy}"
        )
    rank = min(count, math.floor(far * (count + 1)))
    return float(np.nextafter(np.partition(wrong, -rank)[-rank], np.inf))
