"""A method's scores as rows of measures, and as curves."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.messages import inform, some_of
from .._scoring.measures import FALSE_ACCEPT_RATES, Rates, Roc, rank_hits
from ..hookspecs import (
    Array,
    Flags,
    Floats,
    HermlError,
    Identification,
    Plan,
    State,
    Verification,
    warn,
)
from .offered_measures import OfferedMeasures

_CMC_GRID = np.arange(1, 51)
_ROC_GRID = np.logspace(-6, 0, 121)
_JACKKNIFE_GROUPS = 10
_UNBALANCED = 0.8  # the share of pairs of one kind from which accuracy misleads


@dataclass(frozen=True)
class _Judged:
    """One test of one fold."""

    rates: Callable[[Flags], Rates]
    """The rates among those of the dataset's sets that the mask keeps."""
    curve: Floats


def unenrolled_probes(plan: Plan) -> list[str]:
    """Name the probes whose person is in no gallery set. Closed-set ranks leave them out."""
    people = np.array(plan.dataset.people)
    strangers: set[int] = set()
    for fold in plan.folds:
        for test in fold.tests.values():
            if isinstance(test, Identification):
                enrolled = np.isin(people[test.probes], people[test.gallery])
                if not enrolled.any():
                    raise HermlError(f"In fold {fold.name}, no probe's person is in the gallery.")
                strangers.update(test.probes[~enrolled])
    keys = [plan.dataset.keys[position] for position in sorted(strangers)]
    if keys:
        warn(
            f"{len(keys)} probe(s) show a person who is not in the gallery, and are left out of "
            f"the rank measures: {some_of(keys)}."
        )
    return keys


def assess(
    plan: Plan, scored: Sequence[State], measures: OfferedMeasures
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Rows of measures and a curve for each experiment, over the folds that have it."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    rows, curves = [], []
    for (name, kind), positions in _experiments(plan).items():
        tests = [plan.folds[position].tests[name] for position in positions]
        results = [scored[position] for position in positions]
        judged = [
            _judge_ranks(test, fold["scores"][name], people, measures)
            if isinstance(test, Identification)
            else _judge_pairs(test, fold["scores"][name], fold["threshold"], measures)
            for test, fold in zip(tests, results, strict=True)
        ]
        everyone = np.ones(len(people), dtype=bool)
        by_fold = [each.rates(everyone) for each in judged]
        extras: dict[str, Any] = {}
        if plan.pooled and len(judged) > 1:
            judged = [_pooled(tests, [fold["scores"][name] for fold in results], measures)]
            extras["pooled"] = judged[0].rates(everyone)
        if len(by_fold) == 1:
            extras["jackknife"] = _jackknife(judged[0], people)
        for measure in by_fold[0]:
            if all(measure in fold for fold in by_fold):
                more = {key: found[measure] for key, found in extras.items() if measure in found}
                summary = _summary([fold[measure] for fold in by_fold])
                more["lower_is_better"] = measures.lower_is_better[measure]
                rows.append({"experiment": name, "measure": measure, **summary, **more})
        curves.append({"experiment": name, **_mean_curve(kind, [each.curve for each in judged])})
        if kind == "roc":
            _warn_of_unsupported_rates(by_fold)
            _warn_if_accuracy_misleads(name, tests, by_fold)
    if not rows:
        raise HermlError("No fold has a test that can be measured.")
    return rows, curves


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


def _summary(folds: list[float]) -> dict[str, Any]:
    std = statistics.stdev(folds) if len(folds) > 1 else None
    sem = None if std is None else std / len(folds) ** 0.5
    return {"mean": statistics.fmean(folds), "std": std, "sem": sem, "folds": folds}


def _mean_curve(kind: str, curves: list[Floats]) -> dict[str, Any]:
    """The folds' mean, where all of them support it."""
    mean = np.mean(curves, axis=0)
    x = _CMC_GRID if kind == "cmc" else _ROC_GRID
    known = np.isfinite(mean)
    return {"kind": kind, "x": x[known].tolist(), "y": mean[known].tolist()}


def _jackknife(judged: _Judged, people: Array) -> dict[str, list[float]]:
    """Each measure with a tenth of the people left out in turn: one fold's evidence of spread."""
    groups = people % _JACKKNIFE_GROUPS
    samples = [judged.rates(groups != group) for group in np.unique(groups)]
    shared = [name for name in samples[0] if all(name in sample for sample in samples)]
    return {name: [sample[name] for sample in samples] for name in shared}


def _judge_ranks(
    test: Identification, scores: Floats, people: Array, measures: OfferedMeasures
) -> _Judged:
    probes, gallery = people[test.probes], people[test.gallery]
    enrolled = np.isin(probes, gallery)

    def rates(counted: Flags) -> Rates:
        if not (kept := enrolled & counted[test.probes]).any():
            return {}
        # Each measure gets copies, which it may change.
        return measures.rates(
            lambda each: each.of_identification(scores[kept], probes[kept], gallery.copy())
        )

    curve = rank_hits(scores[enrolled], probes[enrolled], gallery, _CMC_GRID).mean(axis=0)
    return _Judged(rates, np.where(len(np.unique(gallery)) >= _CMC_GRID, curve, np.nan))


def _judge_pairs(
    test: Verification, scores: Floats, threshold: float | None, measures: OfferedMeasures
) -> _Judged:
    order = np.argsort(scores)  # every ROC sorts the scores, which is quick once they are in order
    pairs, same, scores = test.pairs[order], test.same[order], scores[order]
    threshold = threshold if test.with_accuracy else None

    def rates(counted: Flags) -> Rates:
        kept = counted[pairs].all(axis=1)
        if same[kept].all() or not same[kept].any():
            return {}
        return measures.rates(lambda m: m.of_verification(scores[kept], same[kept], threshold))

    whole, least = Roc.of(scores, same), (1 - 1e-9) / np.sum(~same)
    curve = [whole.tar_at(far) if far >= least else np.nan for far in _ROC_GRID]
    return _Judged(rates, np.array(curve))


def _pooled(tests: Sequence[Any], scores: Sequence[Floats], measures: OfferedMeasures) -> _Judged:
    pairs, same = (np.concatenate([getattr(t, part) for t in tests]) for part in ("pairs", "same"))
    whole = Verification(pairs=pairs, same=same)
    return _judge_pairs(whole, np.concatenate(scores), None, measures)


def _warn_if_accuracy_misleads(name: str, tests: Sequence[Any], by_fold: list[Rates]) -> None:
    measured = ["accuracy" in fold for fold in by_fold]
    same = statistics.fmean(test.same.mean() for test in tests)
    share, kind = max((same, "one person"), (1 - same, "different people"))
    if all(measured) and share >= _UNBALANCED:
        warn(
            f"In {name}, {share:.1%} of the pairs show {kind}, so always saying so has that "
            "accuracy. Judge by eer or auc, or balance the pairs."
        )
    if any(measured) and not all(measured):
        warn(f"The accuracy of {name} is left out, as only {sum(measured)} fold(s) measure it.")


def _warn_of_unsupported_rates(by_fold: list[Rates]) -> None:
    for far in FALSE_ACCEPT_RATES:
        if not all(f"tar@far={far}" in fold for fold in by_fold):
            warn(
                f"tar@far={far} cannot be measured: it takes {round(1 / far)} different-person "
                "pairs in every fold."
            )
