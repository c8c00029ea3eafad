"""How a model scores people whom it has not seen, judged from its training sets alone."""

import numpy as np

from ..hookspecs import Context, Floats, Indices, SetModels, State, Supervision
from ..pipeline import Pipeline
from .held_out import HeldOut
from .measures import Roc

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

    def against_all(pipeline: Pipeline, held: Indices) -> Floats:
        transformed = pipeline.transform(models)
        return pipeline.match(transformed[held], pipeline.enroll(transformed))

    # Row i scores set i against every set, under a metric that never saw its person.
    held_out = _held_out(fitted, models, supervision, ctx.seed)
    scores, folds = np.vstack(held_out.score(against_all, ctx)), held_out.groups
    if folds:
        scores = scores[np.argsort(np.concatenate(folds))]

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


def _held_out(fitted: Pipeline, models: SetModels, supervision: Supervision, seed: int) -> HeldOut:
    """In groups of at least two people or, below 6 people, of one."""
    count = int(supervision.people.max()) + 1
    groups = supervision.deal_people(min(_FOLDS, count // 2) if count >= 6 else count, seed)
    otherwise = (
        "Too few people have several clips for any to be held out. Thresholds are set on the "
        "training scores, which are too clean, so more strangers will pass than --far says."
    )
    return HeldOut.of(fitted, models, supervision, groups, otherwise)
