"""Thresholds: the most accurate one, and one that lets a chosen share of wrong matches pass."""

import math

import numpy as np

from .._contracts.supervision import MOST_COMPARED, SAMPLED
from ..hookspecs import Context, Flags, Floats, HermlError, Indices, SetModels, Supervision, warn
from ..pipeline import Pipeline
from .held_out import HeldOut
from .roc import Roc


def threshold_at(far: float, wrong: Floats, what: str, remedy: str) -> float:
    """The least score to accept, given `wrong`: the scores of a sample of `what`.

    A new score exceeds the k-th largest of n with probability k / (n + 1), whatever their law.
    """
    if not 0 < far < 1:
        raise HermlError(f"--far is a share between 0 and 1, such as 0.01; not {far}.")
    count = len(wrong)
    if count < 2:
        raise HermlError(f"No false-accept rate can be measured on {count} {what}. {remedy}")
    if far * count < 1 - 1e-9:
        step = 10.0 ** (math.floor(-math.log10(count)) - 1)
        lowest = math.ceil(1 / count / step - 1e-9) * step  # rounded up, so that it can be retyped
        raise HermlError(
            f"--far {far:g} cannot be measured on {count:,} {what}: the lowest rate that they "
            f"support is {lowest:.2g}. {remedy}"
        )
    rank = min(count, math.floor(far * (count + 1)))
    return float(np.nextafter(np.partition(wrong, -rank)[-rank], np.inf))


def accuracy_threshold(
    fitted: Pipeline, models: SetModels, supervision: Supervision, contents: Indices, ctx: Context
) -> float:
    """The threshold that is most accurate on held-out training pairs.

    Sets with equal `contents` are copies, and a pair of them is no evidence.
    """
    otherwise = (
        "There are too few training people to hold some out, so the threshold is set on the "
        "training pairs themselves, and accuracy may suffer."
    )
    groups = supervision.folds_by_person(ctx.seed)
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

    scored = HeldOut.of(fitted, models, supervision, groups, otherwise).score(score, ctx)
    scores, same, distinct = map(np.concatenate, zip(*scored, strict=True))
    if len(np.unique(same[distinct])) == 2:
        scores, same = scores[distinct], same[distinct]
    elif not distinct.all():
        warn("The threshold is set on pairs of copies, for want of others, so accuracy may suffer.")
    # Holding people out drops more different-person pairs than same, so restore their shares.
    same_share = 0.5 if supervision.same is None else float(supervision.same.mean())
    return Roc.of(scores, same).most_accurate_threshold(same_share)
