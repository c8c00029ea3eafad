"""One test of one fold: its rates and curves by every measure that the plugins offer."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._plugins import builtin
from .._plugins.registry import Registry
from .._scoring.measures import (
    FALSE_ACCEPT_RATES,
    FALSE_POSITIVE_RATES,
    Rates,
    Searches,
    Weighted,
    WeightedMeasure,
    supported,
)
from .._scoring.roc import Roc
from ..hookspecs import Floats, Identification, Indices, Mask, Measure, Verification, warn

_ROUNDING = 1e-9

GRIDS = {"cmc": np.arange(1, 51), "roc": np.logspace(-6, 0, 121), "tpir": np.logspace(-4, 0, 81)}
_KEPT_AN_OCTAVE = 10_000
_WEIGHTS_AT_ONCE = 2**20
_ENOUGH_ERRORS = 100


class OfferedMeasures:
    """A plugin's measure joins every run unasked, so one that fails is named and left out."""

    def __init__(self, registry: Registry, ranks: str | Iterable[int] | None = None) -> None:
        listed = re.findall(r"[^\s,+]+", ranks) if isinstance(ranks, str) else ranks
        self.ranks = "+".join(map(str, () if listed is None else listed))
        options = {} if listed is None else {"rank": {"ranks": self.ranks}}
        self._of_plugins = {
            name: registry.settle("measure", name, options.get(name, {}))
            for name in registry.offers["measure"]
        }
        self._built_in: dict[str, WeightedMeasure] = {
            part.name: self._of_plugins.pop(part.name).built for part in builtin.herml_measures()
        }
        self._owners: dict[str, str] = {}
        self.lower_is_better: dict[str, bool] = {}
        """For each rate that has been given."""

    def weighted(self, ask: Callable[[WeightedMeasure], Weighted]) -> Weighted:
        """What the built-in measures answer."""
        rates: dict[str, Floats] = {}
        for owner, measure in self._built_in.items():
            rates |= (found := ask(measure))
            self._owners |= dict.fromkeys(found, owner)
            self.lower_is_better |= dict.fromkeys(found, measure.lower_is_better)
        return rates

    def of_plugins(self, ask: Callable[[Measure], Mapping[str, float]]) -> Rates:
        """What the others answer."""
        rates: Rates = {}
        for owner, choice in list(self._of_plugins.items()):
            try:
                measure = choice.built
                if not isinstance(answer := ask(measure), Mapping):
                    raise TypeError(f"it must give a dict of rates by name, not {answer!r:.40}")
                found = {str(name): float(rate) for name, rate in answer.items()}
                for name, rate in found.items():
                    if self._owners.setdefault(name, owner) != owner:
                        raise ValueError(f"{name} belongs to the measure {self._owners[name]}")
                    if not -_ROUNDING <= rate <= 1 + _ROUNDING:
                        raise ValueError(f"{name} is {rate}, and rates run from 0 to 1")
                self.lower_is_better |= dict.fromkeys(found, bool(measure.lower_is_better))
                rates |= found
            except Exception as error:
                warn(f"The measure {owner} failed, and is left out from here on: {error!r}")
                del self._of_plugins[owner]
        return rates

    @property
    def has_plugins(self) -> bool:
        return bool(self._of_plugins)


@dataclass(frozen=True, eq=False)
class Judged:
    rates: Rates
    curves: dict[str, Floats]
    """By kind, on its grid. NaN is where the test has too few cases."""
    reweighted: Callable[[Floats], Weighted]
    """The built-in rates, for (weightings, people)."""
    of_plugins: Callable[[Mask], Rates]
    """The other rates, among the people whom the mask keeps."""
    common_threshold: tuple[float, float] | None
    """A rate of wrong matches at which groups can be compared, and its threshold."""


def judge_searches(
    test: Identification, scores: Floats, people: Indices, measures: OfferedMeasures
) -> Judged:
    probes, gallery = people[test.probes], people[test.gallery]
    searches, alike = Searches.of(scores, probes, gallery), np.ones(len(probes))

    def of_plugins(counted: Mask) -> Rates:
        if not (kept := searches.enrolled & counted[probes]).any():
            return {}
        # Each measure gets copies, which it may change.
        return measures.of_plugins(
            lambda each: each.of_identification(scores[kept], probes[kept], gallery.copy())
        )

    def rates(weights: Floats) -> Weighted:
        return measures.weighted(lambda each: each.of_searches(searches, weights))

    is_rank = len(np.unique(gallery)) >= GRIDS["cmc"]
    curves = {"cmc": np.where(is_rank, searches.rates_at(GRIDS["cmc"], alike), np.nan)}
    common, strangers = None, int(np.count_nonzero(~searches.enrolled))
    if usable := supported(FALSE_POSITIVE_RATES, strangers):
        roc = searches.open_set(alike)
        curves["tpir"], common = _curve(roc, "tpir", strangers), _common(roc, usable, strangers)
    whole = _floats(rates(alike)) | of_plugins(np.ones(people.max() + 1, dtype=bool))
    return Judged(whole, curves, lambda weights: rates(weights[:, probes]), of_plugins, common)


def judge_pairs(
    test: Verification,
    scores: Floats,
    threshold: float | None,
    people: Indices,
    measures: OfferedMeasures,
) -> Judged:
    threshold = threshold if test.with_accuracy else None
    impostors = int(np.count_nonzero(~test.same))

    def of_plugins(counted: Mask) -> Rates:
        if not measures.has_plugins:
            return {}
        kept = counted[people][test.pairs].all(axis=1)
        if test.same[kept].all() or not test.same[kept].any():
            return {}
        return measures.of_plugins(
            lambda each: each.of_verification(scores[kept], test.same[kept], threshold)
        )

    def rates(roc: Roc) -> Weighted:
        return measures.weighted(lambda each: each.of_roc(roc, impostors, threshold))

    drawn, counts = _hardest_and_a_sample(scores, test.same)
    first, second = people[test.pairs[drawn]].T
    sampled, is_same = scores[drawn], test.same[drawn]

    def reweighted(weights: Floats) -> Weighted:
        def of_some(some: Floats) -> Weighted:
            each = counts * some[:, first] * np.where(first == second, 1, some[:, second])
            return rates(Roc.of_sorted(sampled, each * is_same, each * ~is_same))

        step = max(1, _WEIGHTS_AT_ONCE // len(sampled))
        found = [of_some(weights[top : top + step]) for top in range(0, len(weights), step)]
        return {name: np.concatenate([each[name] for each in found]) for name in found[0]}

    roc = Roc.of(scores, test.same)
    whole = _floats(rates(roc)) | of_plugins(np.ones(people.max() + 1, dtype=bool))
    common = _common(roc, FALSE_ACCEPT_RATES, impostors)
    return Judged(whole, {"roc": _curve(roc, "roc", impostors)}, reweighted, of_plugins, common)


def _hardest_and_a_sample(scores: Floats, same: Mask) -> tuple[Indices, Floats]:
    """The pairs that get weights, by descending score, and how many pairs each stands for.

    They are the hardest 20,000 of each kind. From there on, the chance halves as the rank doubles.
    """
    counts, random = np.zeros(len(scores), np.float32), np.random.default_rng(0)
    for kind, ease in (same, scores[same]), (~same, -scores[~same]):
        ranks = _KEPT_AN_OCTAVE << np.arange(1, (len(ease) // _KEPT_AN_OCTAVE).bit_length())
        edges = np.sort(ease)[ranks - 1]
        steps = np.exp2(np.searchsorted(edges, ease, "right"), dtype=np.float32)
        counts[kind] = steps * (steps * random.random(len(ease), np.float32) < 1)
    drawn = np.flatnonzero(counts)
    drawn = drawn[np.argsort(scores[drawn])[::-1]]
    return drawn, counts[drawn].astype(float)


def _floats(rates: Weighted) -> Rates:
    return {name: float(rate) for name, rate in rates.items()}


def _curve(roc: Roc, kind: str, n_wrong: int) -> Floats:
    return np.where(GRIDS[kind] >= (1 - 1e-9) / n_wrong, roc.tar_at(GRIDS[kind]), np.nan)


def _common(roc: Roc, rates: Sequence[float], n_wrong: int) -> tuple[float, float]:
    """The strictest rate that leaves enough errors to share among groups, or else the loosest."""
    rate = (supported(rates, n_wrong // _ENOUGH_ERRORS) or rates[:1])[-1]
    return rate, roc.threshold_at(rate)
