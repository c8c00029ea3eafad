"""Where a method errs: the error rates of groups, and its worst mistakes with their faces."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from .._formats.tables import folded
from .._media.tracks import spread_evenly
from .._runtime.messages import some_of
from .._scoring.measures import Searches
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
)

_MOST_GROUPS = 50
_BLANK = "(none)"
_SHOWN, _FACES_A_STRIP = 6, 5

OperatingPoint = tuple[float, float]
"""A rate of wrong matches at which groups can be compared, and its threshold."""
_Tally = tuple[str, Indices, Array]
"""A measure, and for each of its trials the number of a pair of groups, and whether it erred."""
_Mistake = tuple[float, str, list[tuple[str, int, float | None]]]
"""How wrong it was, its kind, and each set in it with its role and score."""


class Groups:
    """`--by`: the sets, grouped by their value in a column."""

    def __init__(self, dataset: Dataset, column: str, tested: Indices) -> None:
        spellings = {name.casefold(): name for name in dataset.columns}
        name = column if column in dataset.columns else spellings.get(column.casefold())
        if name is None:
            hint = "Columns come from an .npz's other arrays, or from a CSV of ids."
            hint = f"It has {some_of(dataset.columns, 20)}." if dataset.columns else hint
            raise HermlError(f"--by {column}: the data has no such column. {hint}")
        texts = [str(value).strip() or _BLANK for value in dataset.columns[name]]
        spelt: dict[str, str] = {}
        values = np.array([spelt.setdefault(folded(text), text) for text in texts])
        self._column, self._names = name, np.unique(values[tested])
        if len(self._names) > _MOST_GROUPS:
            raise HermlError(
                f"--by {column} has {len(self._names):,} values, and the limit is {_MOST_GROUPS}."
            )
        self._numbers: Array = np.searchsorted(self._names, values).astype(np.int16)

    def rows(
        self,
        folds: Iterable[tuple[Identification | Verification, Floats, OperatingPoint | None]],
        people: Indices,
    ) -> list[dict[str, Any]]:
        """Errors are summed over the folds. Within a fold, all groups share one threshold."""
        count = len(self._names)
        sums: dict[str, Array] = {}
        for test, scores, point in folds:
            for measure, groups, erred in self._tallies(test, scores, point, people):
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
        self,
        test: Identification | Verification,
        scores: Floats,
        point: OperatingPoint | None,
        people: Indices,
    ) -> Iterator[_Tally]:
        count, (rate, threshold) = len(self._names), point or (0, np.inf)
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
        if point:
            yield f"fnir@fpir={rate:g}", groups[known], 1 - (hits * named)[known]
            yield f"fpir@fpir={rate:g}", groups[~known], named[~known]


def worst_mistakes(plan: Plan, scored: Sequence[State]) -> list[dict[str, Any]]:
    """The worst few over all folds, without repeats, and shared evenly among their kinds."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    found = [
        (*mistake, fold.name, name)
        for fold, result in zip(plan.folds, scored, strict=True)
        for name, test in fold.tests.items()
        for mistake in (
            _misnamed(test, result["scores"][name], people)
            if isinstance(test, Identification)
            else _misjudged(test, result["scores"][name])
        )
    ]
    by_kind: dict[str, dict[frozenset[int], dict[str, Any]]] = {}
    for _, kind, sets, fold_name, experiment in sorted(found, key=lambda each: -each[0]):
        described = [
            {
                "role": role,
                "key": plan.dataset.keys[i],
                "person": plan.dataset.people[i],
                "score": s,
            }
            for role, i, s in sets
        ]
        entry = {"kind": kind, "fold": fold_name, "experiment": experiment, "sets": described}
        by_kind.setdefault(kind, {}).setdefault(frozenset(i for _, i, _ in sets[:2]), entry)
    share = _SHOWN // max(1, len(by_kind))
    return [entry for kind in sorted(by_kind) for entry in list(by_kind[kind].values())[:share]]


def _misnamed(test: Identification, scores: Floats, people: Array) -> Iterator[_Mistake]:
    mates = people[test.probes, None] == people[test.gallery]
    own, best = np.where(mates, scores, -np.inf), scores.max(axis=1)
    wrong = np.flatnonzero(np.isfinite(own.max(axis=1)) & (best > own.max(axis=1)))
    gaps = best[wrong] - own[wrong].max(axis=1)
    for gap, row in sorted(zip(gaps, wrong, strict=True), reverse=True)[:_SHOWN]:
        named, true = scores[row].argmax(), own[row].argmax()
        yield (
            gap,
            "Wrong name",
            [
                ("probe", test.probes[row], None),
                ("nearest", test.gallery[named], float(best[row])),
                ("true person", test.gallery[true], float(own[row, true])),
            ],
        )


def _misjudged(test: Verification, scores: Floats) -> Iterator[_Mistake]:
    """The highest different-person scores and the lowest same-person ones, if the kinds overlap."""
    scored = np.isfinite(scores)
    kinds = (("Different people, high score", 1, False), ("Same person, low score", -1, True))
    for kind, sign, same in kinds:
        others = scores[scored & (test.same != same)]
        beyond = (
            scores < others.max(initial=-np.inf) if same else scores > others.min(initial=np.inf)
        )
        rows = np.flatnonzero(scored & (test.same == same) & beyond)
        if len(rows) > 2 * _SHOWN:  # a sort of millions would be slow
            wrongness = sign * scores[rows]
            rows = rows[wrongness >= np.partition(wrongness, -2 * _SHOWN)[-2 * _SHOWN]]
        for row in rows[np.argsort(-sign * scores[rows], kind="stable")[: 2 * _SHOWN]]:
            first, second = test.pairs[row]
            sets = [("first", first, None), ("second", second, float(scores[row]))]
            yield sign * scores[row], kind, sets


def face_strip(frames: Array) -> str:
    """A few of a set's frames side by side, as a PNG in base64."""
    file = io.BytesIO()
    shown = [frames[position] for position in spread_evenly(len(frames), _FACES_A_STRIP)]
    blanks = [np.full_like(frames[0], 255)] * (_FACES_A_STRIP - len(shown))
    Image.fromarray(np.hstack(shown + blanks)).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
