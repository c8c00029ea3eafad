"""The built-in measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..hookspecs import Floats, HermlError, Measure
from .roc import Roc
from .searches import Searches

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001, 0.0001, 1e-05, 1e-06)
FALSE_POSITIVE_RATES = (0.1, 0.01)

Rates = dict[str, float]
Weighted = Mapping[str, Floats]
"""Each rate, under each weighting."""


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
