"""Verification of listed pairs on the user's own data. Training sees the other folds' verdicts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..hookspecs import (
    Dataset,
    HermlError,
    Indices,
    Plan,
    SplitRequest,
    Verification,
)
from ..toolkit import (
    MatlabCells,
    plan_of_bob_lists,
    plan_of_listed_pairs,
    plan_of_pairs,
    read_own_data,
)
from .copies import distinct_sets_by_person
from .idle_options import GIVEN_SPLITS, refuse_options

_DRAWN_FOLDS = 5
_DEFAULT_PAIRS = 300  # as the option declares


class OwnVerification:
    def __init__(self, pairs: int, **matlab: Any) -> None:
        self._pairs = pairs
        self._cells = MatlabCells(**matlab)

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        has_pairs = self._pairs != _DEFAULT_PAIRS
        if bob := plan_of_bob_lists(data, splits, verification=True):
            refuse_options("a Bob protocol", pairs=has_pairs, **self._cells.given())
            return bob
        dataset = read_own_data(data, self._cells, splits.matrix)
        if splits.file:
            plan = plan_of_listed_pairs(splits.file, dataset, "verification", splits.folds)
            # A run may be repeated from its saved splits, which keep to the limit already.
            most = max(Counter((row[0], row[3]) for row in plan.splits if row[2]).values())
            refuse_options(GIVEN_SPLITS, pairs=has_pairs and most > self._pairs)
        else:
            plan = plan_of_pairs(dataset, self._draw(dataset, splits), "verification", splits.folds)
        return replace(plan, has_features=bool(splits.matrix))

    def _draw(self, dataset: Dataset, splits: SplitRequest) -> dict[str, Verification]:
        """Folds with no person in common, and as many different-person pairs as same, at most."""
        random = np.random.default_rng(splits.seed)
        groups = distinct_sets_by_person(dataset, splits.features)
        groups = sorted(
            (groups[i] for i in random.permutation(len(groups))), key=lambda g: len(g) < 2
        )
        repeated = sum(len(group) > 1 for group in groups)
        most = min(len(groups) // 2, repeated)
        count = splits.folds or max(2, min(_DRAWN_FOLDS, most))
        if not 2 <= count <= most:
            raise HermlError(
                f"Cannot draw {count} fold(s) of pairs from {len(groups)} people, {repeated} of "
                "them with several sets. It takes at least two folds, each with two people and "
                "two sets of one of them."
            )
        return {str(k + 1): self._draw_pairs(groups[k::count], random) for k in range(count)}

    def _draw_pairs(self, groups: Sequence[Indices], random: np.random.Generator) -> Verification:
        sets = np.concatenate(groups)
        people = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        pairs = np.column_stack(np.triu_indices(len(sets), 1))
        same = people[pairs[:, 0]] == people[pairs[:, 1]]
        count = min(self._pairs, same.sum(), (~same).sum())
        drawn = np.concatenate(
            [random.choice(np.flatnonzero(kind), count, replace=False) for kind in (same, ~same)]
        )
        return Verification(pairs=sets[pairs[drawn]], same=same[drawn])
