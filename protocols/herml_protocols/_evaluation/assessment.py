"""A method's scores as rows of measures, and as curves."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.messages import inform, some_of
from .._scoring.measures import Roc, rank_hits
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

_RANKS, _LAST_RANK = (1, 5), 50
_FALSE_ACCEPT_RATES = (0.1, 0.01)
_ROC_GRID = np.logspace(-6, 0, 121)
_JACKKNIFE_GROUPS = 10
_LOPSIDED = 0.8  # of the pairs being of one kind

Measures = dict[str, float]


@dataclass(frozen=True)
class _Judged:
    """One test of one fold."""

    measures: Callable[[Flags], Measures]
    """The measures, among those of the dataset's sets that are flagged."""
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
    plan: Plan, scored: Sequence[State]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Rows of measures and a curve for each experiment, over the folds that have it."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    rows, curves = [], []
    for (name, kind), positions in _experiments(plan).items():
        tests = [plan.folds[position].tests[name] for position in positions]
        results = [scored[position] for position in positions]
        judged = [
            _judge_ranks(test, fold["scores"][name], people)
            if isinstance(test, Identification)
            else _judge_pairs(test, fold["scores"][name], fold["threshold"])
            for test, fold in zip(tests, results, strict=True)
        ]
        everyone = np.ones(len(people), dtype=bool)
        by_fold = [each.measures(everyone) for each in judged]
        extras: dict[str, Any] = {}
        if plan.pooled and len(judged) > 1:
            judged = [_pooled(tests, [fold["scores"][name] for fold in results])]
            extras["pooled"] = judged[0].measures(everyone)
        if len(by_fold) == 1:
            extras["jackknife"] = _jackknife(judged[0], people)
        for measure in by_fold[0]:
            if all(measure in fold for fold in by_fold):
                more = {key: found[measure] for key, found in extras.items() if measure in found}
                summary = _summary([fold[measure] for fold in by_fold])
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
    x = np.arange(1, _LAST_RANK + 1) if kind == "cmc" else _ROC_GRID
    known = np.isfinite(mean)
    return {"kind": kind, "x": x[known].tolist(), "y": mean[known].tolist()}


def _jackknife(judged: _Judged, people: Array) -> dict[str, list[float]]:
    """Each measure with a tenth of the people left out in turn: one fold's evidence of spread."""
    groups = people % _JACKKNIFE_GROUPS
    samples = [judged.measures(groups != group) for group in np.unique(groups)]
    shared = [name for name in samples[0] if all(name in sample for sample in samples)]
    return {name: [sample[name] for sample in samples] for name in shared}


def _judge_ranks(test: Identification, scores: Floats, people: Array) -> _Judged:
    probes, gallery = people[test.probes], people[test.gallery]
    enrolled, ranks = np.isin(probes, gallery), np.arange(1, _LAST_RANK + 1)
    hits = rank_hits(scores[enrolled], probes[enrolled], gallery, ranks)

    def measures(counted: Flags) -> Measures:
        rows = hits[counted[test.probes[enrolled]]]
        return {f"rank{k}": float(rows[:, k - 1].mean()) for k in _RANKS if len(rows)}

    return _Judged(measures, np.where(ranks <= len(np.unique(gallery)), hits.mean(axis=0), np.nan))


def _judge_pairs(test: Verification, scores: Floats, threshold: float | None) -> _Judged:
    def measures(counted: Flags) -> Measures:
        kept = counted[test.pairs].all(axis=1)
        same, found = test.same[kept], {}
        if same.all() or not same.any():
            return {}
        if threshold is not None and test.with_accuracy:
            found["accuracy"] = float(np.mean((scores[kept] >= threshold) == same))
        roc = Roc.of(scores[kept], same)
        found |= {"auc": roc.auc(), "eer": roc.eer()}
        supported = [far for far in _FALSE_ACCEPT_RATES if np.sum(~same) >= round(1 / far)]
        return found | {f"tar@far={far}": roc.tar_at(far) for far in supported}

    whole, least = Roc.of(scores, test.same), (1 - 1e-9) / np.sum(~test.same)
    curve = [whole.tar_at(far) if far >= least else np.nan for far in _ROC_GRID]
    return _Judged(measures, np.array(curve))


def _pooled(tests: Sequence[Any], scores: Sequence[Floats]) -> _Judged:
    pairs, same = (np.concatenate([getattr(t, part) for t in tests]) for part in ("pairs", "same"))
    return _judge_pairs(Verification(pairs=pairs, same=same), np.concatenate(scores), None)


def _warn_if_accuracy_misleads(name: str, tests: Sequence[Any], by_fold: list[Measures]) -> None:
    measured = ["accuracy" in fold for fold in by_fold]
    same = statistics.fmean(test.same.mean() for test in tests)
    share, kind = max((same, "one person"), (1 - same, "different people"))
    if all(measured) and share >= _LOPSIDED:
        warn(
            f"In {name}, {share:.1%} of the pairs show {kind}, so always saying so has that "
            "accuracy. Judge by eer or auc, or balance the pairs."
        )
    if any(measured) and not all(measured):
        warn(f"The accuracy of {name} is left out, as only {sum(measured)} fold(s) measure it.")


def _warn_of_unsupported_rates(by_fold: list[Measures]) -> None:
    for far in _FALSE_ACCEPT_RATES:
        if not all(f"tar@far={far}" in fold for fold in by_fold):
            warn(
                f"tar@far={far} cannot be measured: it takes {round(1 / far)} different-person "
                "pairs in every fold."
            )
