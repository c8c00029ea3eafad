"""How a model scores people whom it has not seen, judged from its training sets alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._contracts.supervision import MOST_COMPARED, SAMPLED
from .._runtime.messages import inform
from ..hookspecs import (
    Context,
    Floats,
    ImageSet,
    Indices,
    Mask,
    SetModels,
    State,
    Supervision,
    TrainableEncoder,
)
from ..pipeline import Pipeline
from .roc import Roc
from .thresholds import HeldOut, can_spare

# With three folds, the refitted metrics were weak enough to halve the false-accept rate asked for.
_FOLDS = 6
_FOLDS_OF_AN_ENCODER = 3  # only one of which is run, since each trains a network
_ENOUGH_PEOPLE = 100  # in one held-out group, for it to serve alone
_MOST_KEPT_SCORES = 200_000
_FEWEST_PAIRS_WITH_STILLS = 10  # of people
_FEWEST_SEEN_TWICE = 6  # people with two clips, where the rest have only copies
_LOW_GENUINE = 0.05


@dataclass(frozen=True, eq=False)
class TrainingSets:
    sets: Sequence[ImageSet]
    supervision: Supervision
    keys: Sequence[str]
    clips: Indices
    """The clip that each set was cut or copied from, ascending."""
    is_copy: Mask
    """Of a photo, degraded. It can stand for a stranger, but not for a second clip."""


def calibrate(
    unfitted: Pipeline, fitted: Pipeline, models: SetModels, training: TrainingSets, ctx: Context
) -> State:
    """What thresholds are set on, and the held-out accuracy."""
    supervision, encoder_learns = training.supervision, isinstance(fitted.encoder, TrainableEncoder)
    if encoder_learns and (held_out := _unseen_by_encoder(unfitted, training, ctx.seed)):
        (pool,), is_too_clean = held_out.groups, False
    else:
        held_out, pool = _unseen_by_metric(fitted, models, supervision, ctx.seed)
        is_too_clean = encoder_learns or held_out.is_too_clean
    kept = pool
    if len(models) > (MOST_COMPARED if fitted.learner else SAMPLED):
        kept = pool[supervision.take(pool).sample(SAMPLED, ctx.seed)]
        held_out = replace(held_out, groups=[g for g in held_out.groups if np.isin(g, kept).any()])
        inform(f"Accuracy and thresholds are measured on {len(kept):,} of {len(models):,} sets.")
    scores, together = _scores(held_out, kept, ctx)

    people, is_copy = supervision.people[kept], training.is_copy[kept]
    mates = people[:, None] == people
    # Parts of one clip are no new evidence, so each clip gives one set to different-person pairs.
    first_parts = np.diff(training.clips[kept], prepend=-1) != 0
    counted = first_parts | is_copy
    strangers = ~mates & np.outer(counted, counted)
    different = strangers & together if (strangers & together).any() else strangers
    # A copy matches its photo far too well, and a handful of true pairs measure nothing.
    real = np.outer(~is_copy, ~is_copy)
    if is_copy.any() and (np.bincount(people[first_parts]) > 1).sum() < _FEWEST_SEEN_TWICE:
        real[:] = False
    genuine, random = scores[np.triu(mates & real, 1)], np.random.default_rng(ctx.seed)

    def sample(cells: Mask) -> State:
        first, second = np.sort([people[side] for side in np.nonzero(cells)], axis=0)
        pairs = len(np.unique(first * len(supervision) + second))
        return {"scores": random.permutation(scores[cells])[:_MOST_KEPT_SCORES], "pairs": pairs}

    impostors = sample(np.triu(different))
    # Photos that were copied are those that will be enrolled: only the stranger need be unseen.
    are_stills = np.array([len(training.sets[i]) == 1 for i in kept])
    stills = sample((strangers if is_copy.any() else different) & are_stills)
    is_measured = len(genuine) and len(impostors["scores"])
    is_honest = is_measured and counted.all() and not is_too_clean
    equal_error = _equal_error(genuine, scores[np.triu(different & real)]) if is_measured else None
    unmeasured = {"accuracy": None, "among": None}
    return {
        "impostors": impostors["scores"],
        "pairs": impostors["pairs"],
        "against_stills": stills if stills["pairs"] >= _FEWEST_PAIRS_WITH_STILLS else None,
        "genuine": {"low": np.quantile(genuine, _LOW_GENUINE), "highest": genuine.max()}
        if is_too_clean and is_measured
        else None,
        "equal_error": equal_error,
        **(_accuracy(scores, people, together & real) if is_honest else unmeasured),
    }


def _unseen_by_metric(
    fitted: Pipeline, models: SetModels, supervision: Supervision, seed: int
) -> tuple[HeldOut, Indices]:
    """Groups of at least two people or, below 6 people, of one; and the sets to draw from."""
    count = int(supervision.people.max()) + 1
    groups = supervision.deal_people(min(_FOLDS, count // 2) if count >= 6 else count, seed)
    held_out = HeldOut.of_metric(fitted, models, supervision, groups)
    is_ample = len(models) > MOST_COMPARED and count >= _FOLDS * _ENOUGH_PEOPLE
    return held_out, groups[0] if held_out.groups and is_ample else np.arange(len(models))


def _unseen_by_encoder(unfitted: Pipeline, training: TrainingSets, seed: int) -> HeldOut | None:
    """A second encoder, trained without one group of people."""
    supervision = training.supervision
    held = supervision.deal_people(_FOLDS_OF_AN_ENCODER, seed)[0]
    if len(np.unique(supervision.people[held])) < 2 or not can_spare(unfitted, supervision, held):
        return None
    inform("To set thresholds, the encoder is trained again without a third of the people.")
    return HeldOut.of_encoder(unfitted, training.sets, training.keys, supervision, held)


def _scores(held_out: HeldOut, kept: Indices, ctx: Context) -> tuple[Floats, Mask]:
    """Each kept set against all, by a fit that never saw its person; and who was held with whom."""
    sample = held_out.models if len(kept) == len(held_out.models) else held_out.models[kept]

    def against_all(pipeline: Pipeline, held: Indices) -> Floats:
        transformed, rows = pipeline.transform(sample), np.isin(kept, held)
        return pipeline.match(transformed[rows], pipeline.enroll(transformed))

    group_of = np.zeros(len(kept), dtype=np.intp)
    for number, held in enumerate(held_out.groups):
        group_of[np.isin(kept, held)] = number
    scores = np.empty((len(kept), len(kept)))
    scores[np.argsort(group_of, kind="stable")] = np.vstack(held_out.score(against_all, ctx))
    return scores, group_of[:, None] == group_of


def _equal_error(genuine: Floats, impostors: Floats) -> float:
    same = np.arange(len(genuine) + len(impostors)) < len(genuine)
    return Roc.of(np.append(genuine, impostors), same).equal_error_threshold()


def _accuracy(scores: Floats, people: Indices, together: Mask) -> State:
    """Among the people who were held out together: the others are too easy to tell from them."""
    rivals = together & ~np.eye(len(scores), dtype=bool)
    choices = np.array([len(np.unique(people[row])) for row in together])
    asked = (rivals & (people[:, None] == people)).any(axis=1) & (choices > 1)
    if not asked.any():
        return {"accuracy": None, "among": None}
    nearest = np.where(rivals, scores, -np.inf).argmax(axis=1)
    right = (people[nearest] == people)[asked]
    return {"accuracy": float(right.mean()), "among": round(float(choices[asked].mean()))}
