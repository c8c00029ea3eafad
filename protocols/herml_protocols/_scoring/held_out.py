"""Scores of training sets that a metric has not seen, on which thresholds are set.

A metric scores its own training sets far too cleanly, and test sets must play no part.
"""

import numpy as np

from ..hookspecs import Context, Flags, Floats, Indices, SetModels, Supervision, warn
from .measures import Roc
from .old_pipeline import Pipeline


def accuracy_threshold(
    fitted: Pipeline, models: SetModels, supervision: Supervision, contents: Indices, ctx: Context
) -> float:
    """The threshold that is most accurate on held-out training pairs.

    Sets with equal `contents` are copies, and a pair of them is no evidence.
    """
    everyone = np.arange(len(models))
    folds = supervision.folds_by_person(ctx.seed) if fitted.learner else []
    if not fitted.can_hold_out(folds, supervision):
        folds = []
    if fitted.learner and not folds:
        warn(
            "There are too few training people to hold some out, so the threshold is set on the "
            "training pairs themselves, and accuracy may suffer."
        )

    def score(held: Indices) -> tuple[Floats, Flags, Flags]:
        pipeline = fitted
        if folds:
            rest = np.setdiff1d(everyone, held)
            pipeline = fitted.fit(models[rest], supervision.take(rest), ctx)
        pairs, same = supervision.take(held).as_pairs()
        transformed = pipeline.transform(models[held], ctx)
        scores = pipeline.score(transformed, pipeline.enroll(transformed, ctx), ctx, pairs)
        return scores, same, np.not_equal(*contents[held][pairs].T)

    scored = ctx.map(score, folds or [everyone])
    scores, same, distinct = map(np.concatenate, zip(*scored, strict=True))
    if len(np.unique(same[distinct])) == 2:
        scores, same = scores[distinct], same[distinct]
    elif not distinct.all():
        warn("The threshold is set on pairs of copies, for want of others, so accuracy may suffer.")
    # Holding people out drops more different-person pairs than same, so restore their shares.
    same_share = 0.5 if supervision.same is None else float(supervision.same.mean())
    return Roc.of(scores, same).most_accurate_threshold(same_share)
