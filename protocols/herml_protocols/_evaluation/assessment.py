"""A method's scores as rates and curves, by every measure offered, with their intervals."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._plugins import builtin
from .._plugins.registry import Registry
from .._runtime.messages import inform, some_of
from .._scoring.measures import (
    DRAWS,
    FALSE_ACCEPT_RATES,
    FALSE_POSITIVE_RATES,
    Rates,
    Searches,
    Weighted,
    WeightedMeasure,
    draw_weights,
    interval,
    supported,
)
from .._scoring.roc import Roc
from ..hookspecs import (
    Floats,
    HermlError,
    Identification,
    Indices,
    Mask,
    Measure,
    Plan,
    State,
    Verification,
    warn,
)
from .errors import Groups, OperatingPoint
from .folds import sets_of

_GRIDS = {"cmc": np.arange(1, 51), "roc": np.logspace(-6, 0, 121), "tpir": np.logspace(-4, 0, 81)}
_ROUNDING = 1e-9
_KEPT_AN_OCTAVE = 10_000
_WEIGHTS_AT_ONCE = 2**20
_ENOUGH_ERRORS = 100
_JACKKNIFE_GROUPS = 10
_UNBALANCED = 0.8  # the share of pairs of one kind from which accuracy misleads
_DRAWN_DIGITS = 7

Rows = list[dict[str, Any]]


class OfferedMeasures:
    """A plugin's measure joins every run unasked, so one that fails is named and left out."""

    def __init__(self, registry: Registry, ranks: str | Iterable[int] | None = None) -> None:
        listed = re.findall(r"[^\s,+]+", ranks) if isinstance(ranks, str) else ranks
        options = {} if listed is None else {"rank": {"ranks": "+".join(map(str, listed))}}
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
class FoldMeasures:
    """One test of one fold, by every measure."""

    rates: Rates
    curves: dict[str, Floats]
    """By kind, on its grid. NaN is where the test has too few cases."""
    reweighted: Callable[[Floats], Weighted]
    """The built-in rates, for (weightings, people)."""
    of_plugins: Callable[[Mask], Rates]
    """The other rates, among the people whom the mask keeps."""
    operating_point: OperatingPoint | None


def assess(
    plan: Plan, scored: Sequence[State], measures: OfferedMeasures, groups: Groups | None
) -> tuple[Rows, Rows, Rows]:
    """For each experiment, over the folds that have it: rates, curves, and the groups' errors."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    rows, curves, by_group = [], [], []
    for (name, kind), positions in _experiments(plan).items():
        tests = [plan.folds[position].tests[name] for position in positions]
        scores = [scored[position]["scores"][name] for position in positions]
        measured = [
            _measure_searches(test, each, people, measures)
            if isinstance(test, Identification)
            else _measure_pairs(test, each, scored[position]["threshold"], people, measures)
            for test, each, position in zip(tests, scores, positions, strict=True)
        ]
        by_fold = [each.rates for each in measured]
        shared = [measure for measure in by_fold[0] if all(measure in fold for fold in by_fold)]
        found = {
            measure: _summary([fold[measure] for fold in by_fold])
            | {"lower_is_better": measures.lower_is_better[measure]}
            for measure in shared
        }
        _add_bootstrap(found, measured, _tested_people(tests, people), people.max() + 1)
        if len(measured) == 1:
            _add_jackknife(found, measured[0], people)
        if groups:
            folds = zip(tests, scores, (each.operating_point for each in measured), strict=True)
            by_group += [{"experiment": name, **row} for row in groups.rows(folds, people)]
        if plan.pooled and len(measured) > 1:
            measured = [
                _measure_pairs(_pooled(tests), np.concatenate(scores), None, people, measures)
            ]
            for measure in found.keys() & measured[0].rates.keys():
                found[measure]["pooled"] = measured[0].rates[measure]
        rows += [{"experiment": name, "measure": measure, **row} for measure, row in found.items()]
        curves += [{"experiment": name, **curve} for curve in _mean_curves(measured)]
        if kind == "roc":
            _warn_of_unsupported_rates(by_fold)
            _warn_if_accuracy_misleads(name, tests, by_fold)
    if not rows:
        raise HermlError("No fold has a test that can be measured.")
    return rows, curves, by_group


def _experiments(plan: Plan) -> dict[tuple[str, str], list[int]]:
    """The folds that can measure each experiment, by its name and its kind of curve."""
    found: dict[tuple[str, str], list[int]] = {}
    for position, fold in enumerate(plan.folds):
        for name, test in fold.tests.items():
            if isinstance(test, Identification):
                found.setdefault((name, "cmc"), []).append(position)
            elif test.same.any() and not test.same.all():
                found.setdefault((name, "roc"), []).append(position)
            else:
                warn(f"{name} is not measured in fold {fold.name}, whose pairs are of one kind.")
    for (name, _), positions in found.items():
        if len(positions) < len(plan.folds):
            inform(
                f"{name} is measured on {len(positions)} of the {len(plan.folds)} folds: "
                f"{some_of(plan.folds[position].name for position in positions)}."
            )
    return found


def _measure_searches(
    test: Identification, scores: Floats, people: Indices, measures: OfferedMeasures
) -> FoldMeasures:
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

    is_rank = len(np.unique(gallery)) >= _GRIDS["cmc"]
    curves = {"cmc": np.where(is_rank, searches.rates_at(_GRIDS["cmc"], alike), np.nan)}
    point, strangers = None, int(np.count_nonzero(~searches.enrolled))
    if usable := supported(FALSE_POSITIVE_RATES, strangers):
        roc = searches.open_set(alike)
        curves["tpir"], point = (
            _curve(roc, "tpir", strangers),
            _operating_point(roc, usable, strangers),
        )
    whole = _floats(rates(alike)) | of_plugins(np.ones(people.max() + 1, dtype=bool))
    return FoldMeasures(whole, curves, lambda weights: rates(weights[:, probes]), of_plugins, point)


def _measure_pairs(
    test: Verification,
    scores: Floats,
    threshold: float | None,
    people: Indices,
    measures: OfferedMeasures,
) -> FoldMeasures:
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
    point = _operating_point(roc, FALSE_ACCEPT_RATES, impostors)
    return FoldMeasures(
        whole, {"roc": _curve(roc, "roc", impostors)}, reweighted, of_plugins, point
    )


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
    return np.where(_GRIDS[kind] >= (1 - 1e-9) / n_wrong, roc.tar_at(_GRIDS[kind]), np.nan)


def _operating_point(roc: Roc, rates: Sequence[float], n_wrong: int) -> OperatingPoint:
    """The strictest rate that leaves enough errors to share among groups, or else the loosest."""
    rate = (supported(rates, n_wrong // _ENOUGH_ERRORS) or rates[:1])[-1]
    return rate, roc.threshold_at(rate)


def _summary(folds: list[float]) -> dict[str, Any]:
    std = statistics.stdev(folds) if len(folds) > 1 else None
    sem = None if std is None else std / len(folds) ** 0.5
    return {"mean": statistics.fmean(folds), "std": std, "sem": sem, "folds": folds}


def _mean_curves(measured: Sequence[FoldMeasures]) -> Rows:
    """The folds' mean, where all of them support it."""
    kinds = [kind for kind in _GRIDS if all(kind in each.curves for each in measured)]
    means = {kind: np.mean([each.curves[kind] for each in measured], axis=0) for kind in kinds}
    return [
        {"kind": kind, "x": _GRIDS[kind][np.isfinite(y)].tolist(), "y": y[np.isfinite(y)].tolist()}
        for kind, y in means.items()
    ]


def _tested_people(tests: Sequence[Identification | Verification], people: Indices) -> Indices:
    """In the order of their sets, so that runs on the same splits agree whatever the names."""
    sets = [test.probes if isinstance(test, Identification) else sets_of(test) for test in tests]
    return np.array(list(dict.fromkeys(people[np.unique(np.concatenate(sets))])))


def _add_bootstrap(
    rows: dict[str, dict[str, Any]],
    measured: Sequence[FoldMeasures],
    tested: Indices,
    n_people: int,
) -> None:
    """A person has the same weight in every fold, since folds may share them."""
    if len(tested) < 2:
        return
    weights, sums = np.zeros((DRAWS, n_people)), dict[str, Floats]()
    weights[:, tested] = draw_weights(len(tested))
    for each in measured:
        sums |= {name: sums.get(name, 0) + r for name, r in each.reweighted(weights).items()}
    for name in rows.keys() & sums.keys():
        draws = sums[name] / len(measured)
        rows[name]["interval"] = interval(rows[name]["mean"], draws, len(tested))
        rows[name]["bootstrap"] = {
            "people": len(tested),
            "draws": draws.round(_DRAWN_DIGITS).tolist(),
        }


def _add_jackknife(
    rows: dict[str, dict[str, Any]], measured: FoldMeasures, people: Indices
) -> None:
    """Each measure with a tenth of the people left out in turn. It serves plugins' measures too."""
    groups = np.arange(people.max() + 1) % _JACKKNIFE_GROUPS
    masks = np.unique(groups)[:, None] != groups
    with np.errstate(invalid="ignore"):  # the rest may lack a kind of pair
        samples = {name: r.tolist() for name, r in measured.reweighted(masks * 1.0).items()}
    others = list(map(measured.of_plugins, masks))
    samples |= {name: [each.get(name, np.nan) for each in others] for name in others[0]}
    for name in rows.keys() & samples.keys():
        if np.isfinite(samples[name]).all():
            rows[name]["jackknife"] = samples[name]


def _pooled(tests: Sequence[Any]) -> Verification:
    pairs, same = (np.concatenate([getattr(t, part) for t in tests]) for part in ("pairs", "same"))
    return Verification(pairs=pairs, same=same)


def _warn_if_accuracy_misleads(name: str, tests: Sequence[Any], by_fold: list[Rates]) -> None:
    has_accuracy = ["accuracy" in fold for fold in by_fold]
    same = statistics.fmean(test.same.mean() for test in tests)
    share, kind = max((same, "one person"), (1 - same, "different people"))
    if all(has_accuracy) and share >= _UNBALANCED:
        warn(
            f"In {name}, {share:.1%} of the pairs show {kind}, so always saying so has that "
            "accuracy. Judge by eer or auc, or balance the pairs."
        )
    if any(has_accuracy) and not all(has_accuracy):
        warn(f"The accuracy of {name} is left out, as only {sum(has_accuracy)} fold(s) measure it.")


def _warn_of_unsupported_rates(by_fold: list[Rates]) -> None:
    for far in FALSE_ACCEPT_RATES[:2]:  # nobody expects the lower ones of small data
        if not all(f"tar@far={far}" in fold for fold in by_fold):
            warn(
                f"tar@far={far} cannot be measured: it takes {round(1 / far)} different-person "
                "pairs in every fold."
            )


def unenrolled_probes(plan: Plan) -> list[str]:
    """Name the probes whose person is in no gallery set. Ranks leave them out."""
    people = np.array(plan.dataset.people)
    strangers, is_measured = set[int](), True
    for fold in plan.folds:
        for test in fold.tests.values():
            if isinstance(test, Identification):
                enrolled = np.isin(people[test.probes], people[test.gallery])
                if not enrolled.any():
                    raise HermlError(f"In fold {fold.name}, no probe's person is in the gallery.")
                strangers.update(test.probes[~enrolled])
                count = int(np.count_nonzero(~enrolled))
                is_measured &= not count or bool(supported(FALSE_POSITIVE_RATES, count))
    keys = [plan.dataset.keys[position] for position in sorted(strangers)]
    if keys and is_measured:
        inform(f"{len(keys):,} probes are strangers. They count in TPIR, and not in the ranks.")
    elif keys:
        warn(
            f"{len(keys)} probe(s) show a person who is not in the gallery, and are left out of "
            f"the rank measures: {some_of(keys)}. TPIR takes 10 such probes in every fold."
        )
    return keys
