"""95% intervals from Rubin's Bayesian bootstrap over people.

Each draw gives every person an exponential weight. That has the variance of drawing people with
replacement, and never leaves a small fold without genuine pairs.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..hookspecs import Floats

DRAWS = 200


def draw_weights(n_people: int) -> Floats:
    """(draws, people). They are the same in every run, so that stored runs can be paired."""
    return np.random.Generator(np.random.PCG64(0)).exponential(size=(n_people, DRAWS)).T


def quantile(n_groups: int, comparisons: int = 1) -> float:
    """Student's t, with Bonferroni's correction for so many intervals to hold together."""
    return float(stdtrit(n_groups - 1, 1 - 0.025 / comparisons))


def standard_error(draws: ArrayLike, n_people: int) -> float:
    """The draws' variance falls short by (n - 1) / (n + 1)."""
    return float(np.std(np.asarray(draws), ddof=1) * np.sqrt((n_people + 1) / (n_people - 1)))


def interval(rate: float, draws: Floats, n_people: int) -> list[float]:
    """Wilson's, for as many independent trials as would give the draws' spread.

    It leans away from 0 and 1, as a rate's uncertainty does. With no spread, a person is a trial.
    """
    variance, spread = standard_error(draws, n_people) ** 2, rate * (1 - rate)
    trials = spread / variance if min(variance, spread) > 1e-14 else n_people
    pull = quantile(n_people) ** 2 / trials
    centre, half = rate + pull / 2, np.sqrt(pull * max(spread, 0) + pull**2 / 4)
    return [float(np.clip(end / (1 + pull), 0, 1)) for end in (centre - half, centre + half)]
