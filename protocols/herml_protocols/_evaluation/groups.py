"""`--by`: the error rates of each group of sets, at one threshold for all."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._runtime.messages import some_of
from .._scoring.searches import Searches
from ..hookspecs import Array, Dataset, Floats, HermlError, Identification, Indices, Verification
from .judging import Judged

_MOST_GROUPS = 50
_BLANK = "(none)"

_Tally = tuple[str, Indices, Array]
"""A measure, and for each of its trials the number of a pair of groups, and whether it erred."""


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
