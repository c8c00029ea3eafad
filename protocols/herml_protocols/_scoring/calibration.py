"""How a model scores people whom it has not seen, judged from its training sets alone."""

from dataclasses import replace

import numpy as np

from .._contracts.supervision import MOST_COMPARED, SAMPLED
from .._runtime.messages import inform
from ..hookspecs import Context, Flags, Floats, Indices, SetModels, State, Supervision
from ..pipeline import Pipeline
from .held_out import HeldOut
from .roc import Roc

# With three folds, the refitted metrics were weak enough to halve the false-accept rate asked for.
_FOLDS = 6
_ENOUGH_PEOPLE = 100  # in one held-out group, for it to serve alone
_MOST_KEPT_SCORES = 200_000
_RIVALS = 100


def calibrate(
    fitted: Pipeline, models: SetModels, supervision: Supervision, clips: Indices, ctx: Context
) -> State:
    """What thresholds are set on. `clips[i]` is the clip that set i was cut from, ascending."""
    held_out, kept = _held_out(fitted, models, supervision, ctx.seed)
    sample = models if len(kept) == len(models) else models[kept]

    def against_all(pipeline: Pipeline, held: Indices) -> Floats:
        transformed, rows = pipeline.transform(sample), np.isin(kept, held)
        return pipeline.match(transformed[rows], pipeline.enroll(transformed))

    # Row i scores set i against every set, under a metric that never saw its person.
    group_of = np.zeros(len(kept), dtype=np.intp)
    for number, held in enumerate(held_out.groups):
        group_of[np.isin(kept, held)] = number
    scores = np.empty((len(kept), len(kept)))
    scores[np.argsort(group_of, kind="stable")] = np.vstack(held_out.score(against_all, ctx))

    mates = supervision.people[kept, None] == supervision.people[kept]
    # Parts of one clip are no new evidence, so each clip gives one set to different-person pairs.
    first_parts = np.diff(clips[kept], prepend=-1) != 0
    different = np.triu(~mates) & np.outer(first_parts, first_parts)
    both_held = different & (group_of[:, None] == group_of)
    genuine = scores[np.triu(mates, 1)]
    impostors = scores[both_held if both_held.any() else different]

    equal_error = accuracy = None
    if len(genuine) and len(impostors):
        same = np.arange(len(genuine) + len(impostors)) < len(genuine)
        equal_error = Roc.of(np.append(genuine, impostors), same).equal_error_threshold()
        nearest = np.where(np.eye(len(scores), dtype=bool), -np.inf, scores).argmax(axis=1)
        accuracy = float(mates[np.arange(len(scores)), nearest][mates.sum(axis=1) > 1].mean())
    has_every_set = held_out.groups and len(kept) == len(models)
    return {
        **(_best_rivals(scores, mates) if has_every_set else {"scores": None}),
        "impostors": np.random.default_rng(ctx.seed).permutation(impostors)[:_MOST_KEPT_SCORES],
        "equal_error": equal_error,
        "accuracy": accuracy if held_out.groups or fitted.learner is None else None,
    }


def _held_out(
    fitted: Pipeline, models: SetModels, supervision: Supervision, seed: int
) -> tuple[HeldOut, Indices]:
    """Groups of at least two people or, below 6 people, of one; and the sets to be scored."""
    count = int(supervision.people.max()) + 1
    groups = supervision.deal_people(min(_FOLDS, count // 2) if count >= 6 else count, seed)
    otherwise = (
        "Too few people have several clips for any to be held out. Thresholds are set on the "
        "training scores, which are too clean, so more strangers will pass than --far says."
    )
    held_out, pool = (
        HeldOut.of(fitted, models, supervision, groups, otherwise),
        np.arange(len(models)),
    )
    if len(models) <= (MOST_COMPARED if fitted.learner else SAMPLED):
        return held_out, pool
    if held_out.groups and count >= _FOLDS * _ENOUGH_PEOPLE:
        pool = groups[0]
    kept = pool[supervision.take(pool).sample(SAMPLED, seed)]
    inform(f"Accuracy and thresholds are measured on {len(kept):,} of {len(models):,} sets.")
    return replace(held_out, groups=[g for g in held_out.groups if np.isin(g, kept).any()]), kept


def _best_rivals(scores: Floats, mates: Flags) -> State:
    """Each set's highest scores against other people, which alone can decide a threshold."""
    if len(scores) <= _RIVALS:
        return {"scores": scores}
    rivals = np.argsort(np.where(mates, np.inf, -scores), axis=1, kind="stable")[:, :_RIVALS]
    return {"scores": np.take_along_axis(scores, rivals, 1), "rivals": rivals.astype(np.int32)}


def held_out_scores(calibration: State, rows: Indices, columns: Indices) -> Floats:
    """Between training sets. A score that was not kept is given as its upper bound."""
    kept: Floats = calibration["scores"][rows]
    if "rivals" not in calibration:
        return kept[:, columns]
    scores = np.repeat(kept.min(axis=1, keepdims=True), len(calibration["scores"]), axis=1)
    np.put_along_axis(scores, calibration["rivals"][rows], kept, 1)
    return scores[:, columns]
