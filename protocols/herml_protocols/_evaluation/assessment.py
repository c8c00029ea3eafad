"""A method's scores as rows of measures, as curves, and as the error rates of groups."""

import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._runtime.messages import inform, some_of
from .._scoring import measures as bootstrap
from .._scoring.measures import FALSE_ACCEPT_RATES, FALSE_POSITIVE_RATES, Rates, Searches, supported
from ..hookspecs import (
    Array,
    Dataset,
    Floats,
    HermlError,
    Identification,
    Indices,
    Plan,
    State,
    Verification,
    warn,
)
from .folds import sets_of
from .judging import GRIDS, Judged, OfferedMeasures, judge_pairs, judge_searches

_MOST_GROUPS = 50
_BLANK = "(none)"

_Tally = tuple[str, Indices, Array]
"""A measure, and for each of its trials the number of a pair of groups, and whether it erred."""

_JACKKNIFE_GROUPS = 10
_UNBALANCED = 0.8  # the share of pairs of one kind from which accuracy misleads
_DRAWN_DIGITS = 7

Rows = list[dict[str, Any]]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Groups:
    def __init__(self, dataset: Dataset, column: str, tested: Indices) -> None:
        spellings = {name.casefold(): name for name in dataset.columns}
        name = column if column in dataset.columns else spellings.get(column.casefold())
        if name is None:
            hint = "Columns come from an .npz's other arrays, or from a CSV of ids."
            hint = f"It has {some_of(dataset.columns, 20)}." if dataset.columns else hint
            raise HermlError(f"--by {column}: the data has no such column. {hint}")
        texts = [str(value).strip() or _BLANK for value in dataset.columns[name]]
        spelt: dict[str, str] = {}
        values = np.array([spelt.setdefault(_folded(text), text) for text in texts])
        self._column, self._names = name, np.unique(values[tested])
        if len(self._names) > _MOST_GROUPS:
            raise HermlError(
                f"--by {column} has {len(self._names):,} values, and the limit is {_MOST_GROUPS}."
            )
        self._numbers: Array = np.searchsorted(self._names, values).astype(np.int16)

    def rows(
        self,
        folds: Sequence[tuple[Identification | Verification, Floats, Judged]],
        people: Indices,
    ) -> list[dict[str, Any]]:
        """Errors are summed over the folds. Within a fold, all groups share one threshold."""
        count = len(self._names)
        sums: dict[str, Array] = {}
        for test, scores, judged in folds:
            for measure, groups, erred in self._tallies(test, scores, judged, people):
                tally = [np.bincount(groups, each, count**2) for each in (erred, None)]
                sums[measure] = sums.get(measure, 0) + np.array(tally)
        return [
            {
                "column": self._column,
                "group": " / ".join(dict.fromkeys(self._names[list(divmod(pair, count))].tolist())),
                "measure": measure,
                "rate": errors[pair] / trials[pair],
                "errors": errors[pair],
                "trials": int(trials[pair]),
            }
            for pair in range(count**2)
            for measure, (errors, trials) in sums.items()
            if trials[pair]
        ]

    def _tallies(
        self, test: Identification | Verification, scores: Floats, judged: Judged, people: Indices
    ) -> Iterator[_Tally]:
        count, (rate, threshold) = len(self._names), judged.common_threshold or (0, np.inf)
        if isinstance(test, Verification):
            first, second = self._numbers[test.pairs].T
            groups = np.minimum(first, second) * count + np.maximum(first, second)
            yield f"fnmr@far={rate:g}", groups[test.same], scores[test.same] < threshold
            yield f"fmr@far={rate:g}", groups[~test.same], scores[~test.same] >= threshold
            return
        searches = Searches.of(scores, people[test.probes], people[test.gallery])
        groups, known = self._numbers[test.probes] * (count + 1), searches.enrolled
        hits, named = searches.hits(np.array([1]))[:, 0], searches.best >= threshold
        yield "rank1_error", groups[known], 1 - hits[known]
        if judged.common_threshold:
            yield f"fnir@fpir={rate:g}", groups[known], 1 - (hits * named)[known]
            yield f"fpir@fpir={rate:g}", groups[~known], named[~known]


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


def assess(
    plan: Plan, scored: Sequence[State], measures: OfferedMeasures, groups: Groups | None
) -> tuple[Rows, Rows, Rows]:
    """For each experiment, over the folds that have it: rates, curves, and the groups' errors."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    rows, curves, by_group = [], [], []
    for (name, kind), positions in _experiments(plan).items():
        tests = [plan.folds[position].tests[name] for position in positions]
        scores = [scored[position]["scores"][name] for position in positions]
        judged = [
            judge_searches(test, each, people, measures)
            if isinstance(test, Identification)
            else judge_pairs(test, each, scored[position]["threshold"], people, measures)
            for test, each, position in zip(tests, scores, positions, strict=True)
        ]
        by_fold = [each.rates for each in judged]
        shared = [measure for measure in by_fold[0] if all(measure in fold for fold in by_fold)]
        found = {
            measure: _summary([fold[measure] for fold in by_fold])
            | {"lower_is_better": measures.lower_is_better[measure]}
            for measure in shared
        }
        _add_bootstrap(found, judged, _tested_people(tests, people), people.max() + 1)
        if len(judged) == 1:
            _add_jackknife(found, judged[0], people)
        if groups:
            folds = list(zip(tests, scores, judged, strict=True))
            by_group += [{"experiment": name, **row} for row in groups.rows(folds, people)]
        if plan.pooled and len(judged) > 1:
            judged = [judge_pairs(_pooled(tests), np.concatenate(scores), None, people, measures)]
            for measure in found.keys() & judged[0].rates.keys():
                found[measure]["pooled"] = judged[0].rates[measure]
        rows += [{"experiment": name, "measure": measure, **row} for measure, row in found.items()]
        curves += [{"experiment": name, **curve} for curve in _mean_curves(judged)]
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


def _summary(folds: list[float]) -> dict[str, Any]:
    std = statistics.stdev(folds) if len(folds) > 1 else None
    sem = None if std is None else std / len(folds) ** 0.5
    return {"mean": statistics.fmean(folds), "std": std, "sem": sem, "folds": folds}


def _mean_curves(judged: Sequence[Judged]) -> Rows:
    """The folds' mean, where all of them support it."""
    kinds = [kind for kind in GRIDS if all(kind in each.curves for each in judged)]
    means = {kind: np.mean([each.curves[kind] for each in judged], axis=0) for kind in kinds}
    return [
        {"kind": kind, "x": GRIDS[kind][np.isfinite(y)].tolist(), "y": y[np.isfinite(y)].tolist()}
        for kind, y in means.items()
    ]


def _tested_people(tests: Sequence[Identification | Verification], people: Indices) -> Indices:
    """In the order of their sets, so that runs on the same splits agree whatever the names."""
    sets = [test.probes if isinstance(test, Identification) else sets_of(test) for test in tests]
    return np.array(list(dict.fromkeys(people[np.unique(np.concatenate(sets))])))


def _add_bootstrap(
    rows: dict[str, dict[str, Any]], judged: Sequence[Judged], tested: Indices, n_people: int
) -> None:
    """A person has the same weight in every fold, since folds may share them."""
    if len(tested) < 2:
        return
    weights, sums = np.zeros((bootstrap.DRAWS, n_people)), dict[str, Floats]()
    weights[:, tested] = bootstrap.draw_weights(len(tested))
    for each in judged:
        sums |= {name: sums.get(name, 0) + r for name, r in each.reweighted(weights).items()}
    for name in rows.keys() & sums.keys():
        draws = sums[name] / len(judged)
        rows[name]["interval"] = bootstrap.interval(rows[name]["mean"], draws, len(tested))
        rows[name]["bootstrap"] = {
            "people": len(tested),
            "draws": draws.round(_DRAWN_DIGITS).tolist(),
        }


def _add_jackknife(rows: dict[str, dict[str, Any]], judged: Judged, people: Indices) -> None:
    """Each measure with a tenth of the people left out in turn. It serves plugins' measures too."""
    groups = np.arange(people.max() + 1) % _JACKKNIFE_GROUPS
    masks = np.unique(groups)[:, None] != groups
    with np.errstate(invalid="ignore"):  # the rest may lack a kind of pair
        samples = {name: r.tolist() for name, r in judged.reweighted(masks * 1.0).items()}
    others = list(map(judged.of_plugins, masks))
    samples |= {name: [each.get(name, np.nan) for each in others] for name in others[0]}
    for name in rows.keys() & samples.keys():
        if np.isfinite(samples[name]).all():
            rows[name]["jackknife"] = samples[name]


def _pooled(tests: Sequence[Any]) -> Verification:
    pairs, same = (np.concatenate([getattr(t, part) for t in tests]) for part in ("pairs", "same"))
    return Verification(pairs=pairs, same=same)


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
    for far in FALSE_ACCEPT_RATES[:2]:  # nobody expects the lower ones of small data
        if not all(f"tar@far={far}" in fold for fold in by_fold):
            warn(
                f"tar@far={far} cannot be measured: it takes {round(1 / far)} different-person "
                "pairs in every fold."
            )
