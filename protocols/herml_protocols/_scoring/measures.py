"""The built-in measures, the ranks and open-set rates behind them, and their intervals.

Each of the bootstrap's draws gives every person an exponential weight. That has the variance of
drawing people with replacement, and never leaves a small fold without genuine pairs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..hookspecs import Array, Floats, HermlError, Indices, Mask, Measure
from .roc import Roc

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001, 0.0001, 1e-05, 1e-06)
FALSE_POSITIVE_RATES = (0.1, 0.01)
DRAWS = 200
_PROBES_AT_ONCE = 1024

Rates = dict[str, float]
Weighted = Mapping[str, Floats]
"""Each rate, under each weighting."""


@dataclass(frozen=True, eq=False)
class Searches:
    """A person's score is that of their best set. A tie counts by its chance under a random order.

    `weights` below have a value for each probe, and leading axes for several weightings.
    """

    enrolled: Mask
    """Whether the probe's person is in the gallery. The others are strangers."""
    best: Floats
    own: Floats
    """The score of the probe's person."""
    ahead: Indices
    """The number of people who score higher than that."""
    tied: Indices
    """The number who score the same, with that person."""

    @classmethod
    def of(cls, scores: Floats, probe_people: Array, gallery_people: Array) -> "Searches":
        order = np.argsort(gallery_people, kind="stable")
        people, starts = np.unique(gallery_people[order], return_index=True)
        places = np.searchsorted(people, probe_people).clip(max=len(people) - 1)

        def search(rows: slice) -> tuple[Array, ...]:
            found = scores[rows][:, order]
            if len(people) < len(order):
                found = np.maximum.reduceat(found, starts, axis=1)
            own = np.take_along_axis(found, places[rows, None], 1)
            return found.max(axis=1), own[:, 0], (found > own).sum(1), (found == own).sum(1)

        tops = range(0, len(scores), _PROBES_AT_ONCE)
        blocks = [search(slice(top, top + _PROBES_AT_ONCE)) for top in tops]
        return cls(people[places] == probe_people, *map(np.concatenate, zip(*blocks, strict=True)))

    def hits(self, ranks: Array) -> Floats:
        """(probes, ranks): whether the probe's person is among that many best people."""
        chances = np.clip((ranks - self.ahead[:, None]) / self.tied[:, None], 0, 1)
        hits: Floats = chances * (self.enrolled & np.isfinite(self.own))[:, None]
        return hits

    def rates_at(self, ranks: Array, weights: Floats) -> Floats:
        """Among the enrolled people's probes, for each rank."""
        counted = weights * self.enrolled
        rates: Floats = np.minimum(counted @ self.hits(ranks) / counted.sum(-1, keepdims=True), 1)
        return rates

    def open_set(self, weights: Floats) -> Roc:
        """Its TAR is the TPIR, and its FAR the FPIR."""
        order = np.argsort(self.best)[::-1]
        enrolled, weights = self.enrolled[order], weights[..., order]
        named_rightly = self.hits(np.array([1]))[order, 0]
        return Roc.of_sorted(
            self.best[order], weights * enrolled, weights * ~enrolled, named_rightly
        )


def supported(rates: Sequence[float], n_wrong: int) -> list[float]:
    """Those rates at which at least one of so many wrong matches may pass."""
    return [rate for rate in rates if n_wrong >= round(1 / rate)]


class WeightedMeasure(Measure):
    """Reads the curves that all built-in measures share, so that a bootstrap costs little."""

    def of_searches(self, searches: Searches, weights: Floats) -> Weighted:
        return {}

    def of_roc(self, roc: Roc, n_impostors: int, threshold: float | None) -> Weighted:
        return {}


@dataclass(frozen=True)
class RankRates(WeightedMeasure):
    ranks: str

    def __post_init__(self) -> None:
        if not all(k.isdecimal() and 0 < int(k[:10]) < 10**9 for k in self.ranks.split("+")):
            raise HermlError(f"Ranks are whole numbers from 1 up, not {self.ranks!r}.")

    def of_searches(self, searches: Searches, weights: Floats) -> Weighted:
        ranks = np.unique(list(map(int, self.ranks.split("+"))))
        rates = searches.rates_at(ranks, weights)
        return {f"rank{k}": rate for k, rate in zip(ranks, rates.T, strict=True)}


class OpenSetRates(WeightedMeasure):
    def of_searches(self, searches: Searches, weights: Floats) -> Weighted:
        rates = supported(FALSE_POSITIVE_RATES, int(np.count_nonzero(~searches.enrolled)))
        return _true_accepts("tpir@fpir", searches.open_set(weights), rates) if rates else {}


class Accuracy(WeightedMeasure):
    def of_roc(self, roc: Roc, n_impostors: int, threshold: float | None) -> Weighted:
        return {} if threshold is None else {"accuracy": roc.accuracy_at(threshold)}


class AreaUnderRoc(WeightedMeasure):
    def of_roc(self, roc: Roc, n_impostors: int, threshold: float | None) -> Weighted:
        return {"auc": roc.auc()}


class EqualErrorRate(WeightedMeasure):
    lower_is_better = True

    def of_roc(self, roc: Roc, n_impostors: int, threshold: float | None) -> Weighted:
        return {"eer": roc.eer()}


class TrueAcceptRates(WeightedMeasure):
    def of_roc(self, roc: Roc, n_impostors: int, threshold: float | None) -> Weighted:
        return _true_accepts("tar@far", roc, supported(FALSE_ACCEPT_RATES, n_impostors))


def _true_accepts(name: str, roc: Roc, rates: Sequence[float]) -> Weighted:
    return {f"{name}={rate}": found for rate, found in zip(rates, roc.tar_at(rates).T, strict=True)}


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
