"""How a model scores people whom it has not seen, judged from its training sets alone."""

import numpy as np

from .._scoring.measures import Roc
from .._scoring.old_pipeline import Pipeline
from ..hookspecs import Context, Floats, Indices, SetModels, State, Supervision, warn

# With three folds, the refitted metrics were weak enough to halve the false-accept rate asked for.
_FOLDS = 6
_MOST_UNTRAINED_SETS = 2000
_MOST_KEPT_SCORES = 200_000


def calibrate(
    fitted: Pipeline, models: SetModels, supervision: Supervision, clips: Indices, ctx: Context
) -> State:
    """What thresholds are set on. `clips[i]` is the clip that set i was cut from, ascending."""
    random = np.random.default_rng(ctx.seed)
    if fitted.learner is None and len(models) > _MOST_UNTRAINED_SETS:
        order = random.permutation(supervision.people.max() + 1)[supervision.people]
        kept = np.sort(np.argsort(order, kind="stable")[:_MOST_UNTRAINED_SETS])
        models, supervision, clips = models[kept], supervision.take(kept), clips[kept]
    folds = _person_folds(fitted, supervision, ctx.seed) if fitted.learner else []
    scores = _held_out_scores(fitted, models, supervision, folds, ctx)

    mates = supervision.people[:, None] == supervision.people
    # Parts of one clip are no new evidence, so each clip gives one set to different-person pairs.
    first_parts = np.diff(clips, prepend=-1) != 0
    different = np.triu(~mates) & np.outer(first_parts, first_parts)
    fold_of = np.zeros(len(models), dtype=np.intp)
    for number, held in enumerate(folds):
        fold_of[held] = number
    both_held = different & (fold_of[:, None] == fold_of)
    genuine, impostors = (
        scores[np.triu(mates, 1)],
        scores[both_held if both_held.any() else different],
    )

    equal_error = accuracy = None
    if len(genuine) and len(impostors):
        same = np.arange(len(genuine) + len(impostors)) < len(genuine)
        equal_error = Roc.of(np.append(genuine, impostors), same).equal_error_threshold()
        nearest = np.where(np.eye(len(scores), dtype=bool), -np.inf, scores).argmax(axis=1)
        accuracy = float(mates[np.arange(len(scores)), nearest][mates.sum(axis=1) > 1].mean())
    return {
        "scores": scores if folds else None,
        "impostors": random.permutation(impostors)[:_MOST_KEPT_SCORES],
        "equal_error": equal_error,
        "accuracy": accuracy if folds or fitted.learner is None else None,
    }


def _person_folds(fitted: Pipeline, supervision: Supervision, seed: int) -> list[Indices]:
    """Groups of people to hold out in turn: at least two each or, below 6 people, one each."""
    count = int(supervision.people.max()) + 1
    folds = supervision.deal_people(min(_FOLDS, count // 2) if count >= 6 else count, seed)
    if fitted.can_hold_out(folds, supervision):
        return folds
    warn(
        "Too few people have several clips for any to be held out. Thresholds are set on the "
        "training scores, which are too clean, so more strangers will pass than --far says."
    )
    return []


def _held_out_scores(
    fitted: Pipeline,
    models: SetModels,
    supervision: Supervision,
    folds: list[Indices],
    ctx: Context,
) -> Floats:
    """Row i scores set i against every set, under a metric that never saw its person."""
    everyone = np.arange(len(models))
    groups = folds or [everyone]
    with ctx.progress("Calibrating", len(groups)) as advance:

        def rows(held: Indices) -> Floats:
            rest = np.setdiff1d(everyone, held)
            pipeline = fitted.fit(models[rest], supervision.take(rest), ctx) if folds else fitted
            transformed = pipeline.transform(models, ctx)
            scores = pipeline.score(transformed[held], pipeline.enroll(transformed, ctx), ctx)
            advance(1)
            return scores

        return np.vstack(ctx.map(rows, groups))[np.argsort(np.concatenate(groups))]
