"""Thresholds: the most accurate one, and one that lets a chosen share of wrong matches pass."""

import math

import numpy as np

from .._contracts.supervision import MOST_COMPARED, SAMPLED
from ..hookspecs import Context, Flags, Floats, HermlError, Indices, SetModels, Supervision, warn
from ..pipeline import Pipeline
from .held_out import HeldOut
from .impostors import counted_threshold, require_rate
from .roc import Roc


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


def accuracy_threshold(
    fitted: Pipeline, models: SetModels, supervision: Supervision, contents: Indices, ctx: Context
) -> float:
    """The threshold that is most accurate on held-out training pairs.

    Sets with equal `contents` are copies, and a pair of them is no evidence.
    """
    held_out = HeldOut.of(fitted, models, supervision, supervision.folds_by_person(ctx.seed))
    if held_out.is_too_clean:
        warn(
            "There are too few training people to hold some out, so the threshold is set on the "
            "training pairs themselves, and accuracy may suffer."
        )
    if is_sampled := supervision.pairs is None and len(models) > MOST_COMPARED:
        warn(f"The threshold is set on samples of at most {SAMPLED:,} held-out sets.")

    def score(pipeline: Pipeline, held: Indices) -> tuple[Floats, Flags, Flags]:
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
