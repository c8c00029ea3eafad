"""Paired 95% intervals for the differences between methods."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from .._scoring.measures import quantile, standard_error
from .entries import Column, Entry


@dataclass(frozen=True)
class Difference:
    """`entry` less `baseline`."""

    entry: Entry
    baseline: Entry
    column: Column
    mean: float
    basis: str
    margin: float | None = None
    """Half the interval's width, or None where the splits support none."""
    corrected_margin: float | None = None
    """The same, for the intervals of all the `comparisons` to hold together."""
    comparisons: int = 1
    """The pairs of methods that have this measure on this task."""


def paired_differences(entries: Sequence[Entry]) -> list[Difference]:
    pairs = [
        (entry, baseline, column)
        for baseline, entry in combinations(entries, 2)
        for column in baseline.rows
        if column in entry.rows
    ]
    counts = Counter(
        (entry.run.task, baseline.run.task, column) for entry, baseline, column in pairs
    )
    return [
        _difference(e, b, column, counts[e.run.task, b.run.task, column]) for e, b, column in pairs
    ]


def _difference(entry: Entry, baseline: Entry, column: Column, comparisons: int) -> Difference:
    ours, theirs = entry.rows[column], baseline.rows[column]
    about = entry, baseline, column, ours["mean"] - theirs["mean"]
    if len({each.run.results["data"]["folds_digest"] for each in (entry, baseline)}) > 1:
        return Difference(*about, "different splits")
    error, count, basis = _bootstrapped(ours, theirs) or _from_parts(ours, theirs)
    if error is None:
        return Difference(*about, basis)
    basis += ", on different data" * (not entry.run.shares_data_with(baseline.run))
    margins = quantile(count) * error, quantile(count, comparisons) * error
    return Difference(*about, basis, *margins, comparisons)


_Error = tuple[float | None, int, str]
"""The standard error, the number of independent groups behind it, and the same in words."""


def _bootstrapped(ours: dict[str, Any], theirs: dict[str, Any]) -> _Error | None:
    drawn = [row["bootstrap"] for row in (ours, theirs) if "bootstrap" in row]
    sizes = [(each["people"], len(each["draws"])) for each in drawn]
    if len(drawn) < 2 or sizes[0] != sizes[1] or min(sizes[0]) < 2:
        return None
    gaps, count = np.subtract(drawn[0]["draws"], drawn[1]["draws"]), sizes[0][0]
    if np.ptp(gaps) < 1e-6:  # too few cases to show a spread, which is not the same as none
        return None, count, f"equal differences for {count:,} people"
    return standard_error(gaps, count), count, f"bootstrap over {count:,} people"


def _from_parts(ours: dict[str, Any], theirs: dict[str, Any]) -> _Error:
    """For rows with no draws: over the folds or, for a single fold, a jackknife of its people."""
    key = "folds" if len(ours["folds"]) > 1 else "jackknife"
    count = len(ours.get(key, ()))
    if count < 2 or count != len(theirs.get(key, ())):
        return None, count, "too few people"
    gaps = np.subtract(ours[key], theirs[key])
    if np.ptp(gaps) < 1e-12:
        return None, count, f"{count} equal differences"
    variance = gaps.var()
    error = float(np.sqrt(variance / (count - 1) if key == "folds" else variance * (count - 1)))
    basis = f"{count} folds" if key == "folds" else f"jackknife over {count} groups of people"
    return error, count, basis
