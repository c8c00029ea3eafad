"""Scores of training sets under metrics that have not seen them. All thresholds are set on these.

A metric scores its own training sets far too cleanly, and test sets must play no part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ..hookspecs import Context, HermlError, Indices, SetModels, Supervision
from ..pipeline import Pipeline

Scores = TypeVar("Scores")


@dataclass(frozen=True, eq=False)
class HeldOut:
    fitted: Pipeline
    models: SetModels
    supervision: Supervision
    groups: Sequence[Indices]
    """The sets to hold out in turn: none if nothing is learned, or if none can be spared."""

    @classmethod
    def of(
        cls,
        fitted: Pipeline,
        models: SetModels,
        supervision: Supervision,
        groups: Sequence[Indices],
    ) -> "HeldOut":
        """With no groups, unless the learner accepts what each leaves to train on."""
        fitted = replace(fitted.symmetric(), encoder=None)
        is_possible = fitted.learner and all(can_spare(fitted, supervision, g) for g in groups)
        return cls(fitted, models, supervision, groups if is_possible else [])

    @property
    def is_too_clean(self) -> bool:
        """Whether the metric has learned from the sets that it will score."""
        return bool(self.fitted.learner) and not self.groups

    def score(self, score: Callable[[Pipeline, Indices], Scores], ctx: Context) -> list[Scores]:
        """`score(pipeline, held)` for each group or, with none, once for all the sets."""
        groups = self.groups or [np.arange(len(self.models))]
        with ctx.progress("Calibrating", len(groups)) as advance:

            def score_group(held: Indices) -> Scores:
                pipeline, rest = self.fitted, self._rest(held)
                if self.groups:
                    pipeline = pipeline.refit(self.models[rest], self.supervision.take(rest))
                scores = score(pipeline, held)
                advance(1)
                return scores

            return ctx.map(score_group, groups)

    def _rest(self, held: Indices) -> Indices:
        return np.setdiff1d(np.arange(len(self.models)), held)


def can_spare(pipeline: Pipeline, supervision: Supervision, held: Indices) -> bool:
    """Whether the other sets are enough to train on."""
    rest = supervision.take(np.setdiff1d(np.arange(len(supervision)), held))
    try:
        pipeline.check(rest)
    except HermlError:
        return False
    return rest.has_both_kinds
