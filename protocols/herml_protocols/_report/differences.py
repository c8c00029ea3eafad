"""Paired 95% intervals for the differences between methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .entries import Column, Entry


@dataclass(frozen=True)
class Difference:
    """`entry` less `baseline`."""

    entry: Entry
    baseline: Entry
    column: Column
    mean: float
    margin: float | None
    """Half the interval's width, or None where the splits support none."""
    basis: str


def paired_differences(entries: Sequence[Entry]) -> list[Difference]:
    return [
        _difference(entry, baseline, column)
        for baseline, entry in combinations(entries, 2)
        for column in baseline.rows
        if column in entry.rows
    ]


def _difference(entry: Entry, baseline: Entry, column: Column) -> Difference:
    ours, theirs = entry.rows[column], baseline.rows[column]
    digests = {each.run.results["data"]["folds_digest"] for each in (entry, baseline)}
    margin, basis = _margin(ours, theirs) if len(digests) == 1 else (None, "different splits")
    if margin is not None and not entry.run.shares_data_with(baseline.run):
        basis += ", on different data"
    return Difference(entry, baseline, column, ours["mean"] - theirs["mean"], margin, basis)


def _margin(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[float | None, str]:
    """Student's t over the folds or, for a single fold, over a jackknife of its people."""
    key = "folds" if len(ours["folds"]) > 1 else "jackknife"
    count = len(ours.get(key, ()))
    if count < 2 or count != len(theirs.get(key, ())):
        return None, "too few people"
    gaps = np.subtract(ours[key], theirs[key])
    if np.ptp(gaps) < 1e-12:  # too few cases to show a spread, which is not the same as none
        return None, f"{count} equal differences"
    variance = gaps.var()
    error = np.sqrt(variance / (count - 1) if key == "folds" else variance * (count - 1))
    basis = f"{count} folds" if key == "folds" else f"jackknife over {count} groups of people"
    return float(stdtrit(count - 1, 0.975) * error), basis
