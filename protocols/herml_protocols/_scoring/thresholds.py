"""Thresholds, set on training sets under metrics that have not seen them.

A metric scores its own training sets far too cleanly, and test sets must play no part.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from .._contracts.supervision import MOST_COMPARED, SAMPLED, not_held
from .._impostors import counted_threshold, require_rate
from ..hookspecs import Context, Floats, HermlError, Indices, Mask, SetModels, Supervision, warn
from ..pipeline import Pipeline
from .roc import Roc

Scores = TypeVar("Scores")


@dataclass(frozen=True, eq=False)
class HeldOut:
    fitted: Pipeline
    models: SetModels
    supervision: Supervision
    groups: Sequence[Indices]
    """The sets to hold out in turn: none if nothing is learned, or if none can be spared."""

    @classmethod
    def of_metric(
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

    @classmethod
    def of_encoder(
        cls,
        unfitted: Pipeline,
        sets: Sequence[Any],
        names: Sequence[str],
        supervision: Supervision,
        held: Indices,
    ) -> "HeldOut":
        """An encoder parts its own training sets too cleanly, so a second is trained without some.

        That is costly, so only one group is held out.
        """
        rest = not_held(supervision, held)
        prepared, models = unfitted.prepare(sets, supervision.take(rest), rest, names)
        fitted = prepared.fit(models[rest], supervision.take(rest))
        return cls(replace(fitted.symmetric(), encoder=None), models, supervision, [held])

    @property
    def is_too_clean(self) -> bool:
        """Whether the metric has learned from the sets that it will score."""
        return bool(self.fitted.learner) and not self.groups

    def score(self, score: Callable[[Pipeline, Indices], Scores], ctx: Context) -> list[Scores]:
        """`score(pipeline, held)` for each group or, with none, once for all the sets."""
        groups = self.groups or [np.arange(len(self.models))]
        with ctx.progress("Calibrating", len(groups)) as advance:

            def score_group(held: Indices) -> Scores:
                pipeline, rest = self.fitted, not_held(self.supervision, held)
                if self.groups:
                    pipeline = pipeline.refit(self.models[rest], self.supervision.take(rest))
                scores = score(pipeline, held)
                advance(1)
                return scores

            return ctx.map(score_group, groups)


def can_spare(pipeline: Pipeline, supervision: Supervision, held: Indices) -> bool:
    """Whether the other sets are enough to train on."""
    rest = supervision.take(not_held(supervision, held))
    try:
        pipeline.check(rest)
    except HermlError:
        return False
    return rest.has_both_kinds


def threshold_at(far: float, wrong: Floats, what: str, remedy: str) -> float:
    """The least score to accept, given `wrong`: the scores of a sample of `what`."""
    require_rate(far)
    count = len(wrong)
    if count < 2:
        raise HermlError(f"No false-accept rate can be measured on {count} {what}. {remedy}")
    if (least := counted_threshold(far, wrong, least=1)) is None:
        step = 10.0 ** (math.floor(-math.log10(count)) - 1)
        lowest = math.ceil(1 / count / step - 1e-9) * step  # rounded up, so that it can be retyped
        raise HermlError(
            f"--far {far:g} cannot be measured on {count:,} {what}: the lowest rate that they "
            f"support is {lowest:.2g}. {remedy}"
        )
    return least


def accuracy_threshold(held_out: HeldOut, contents: Indices, ctx: Context) -> float:
    """The threshold that is most accurate on held-out training pairs.

    Sets with equal `contents` are copies, and a pair of them is no evidence.
    """
    models, supervision = held_out.models, held_out.supervision
    if held_out.is_too_clean:
        warn(
            "There are too few training people to hold some out, so the threshold is set on the "
            "training pairs themselves, and accuracy may suffer."
        )
    if is_sampled := supervision.pairs is None and len(models) > MOST_COMPARED:
        warn(f"The threshold is set on samples of at most {SAMPLED:,} held-out sets.")

    def score(pipeline: Pipeline, held: Indices) -> tuple[Floats, Mask, Mask]:
        if is_sampled:
            held = held[supervision.take(held).sample(SAMPLED, ctx.seed)]
        pairs, same = supervision.take(held).as_pairs()
        return (
            pipeline.score(models[held], pairs=pairs),
            same,
            np.not_equal(*contents[held][pairs].T),
        )

    scored = held_out.score(score, ctx)
    scores, same, distinct = map(np.concatenate, zip(*scored, strict=True))
    if len(np.unique(same[distinct])) == 2:
        scores, same = scores[distinct], same[distinct]
    elif not distinct.all():
        warn("The threshold is set on pairs of copies, for want of others, so accuracy may suffer.")
    # Holding people out drops more different-person pairs than same, so restore their shares.
    same_share = 0.5 if supervision.same is None else float(supervision.same.mean())
    return Roc.of(scores, same).most_accurate_threshold(same_share)
