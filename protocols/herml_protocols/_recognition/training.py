"""From labelled clips to the state of a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from .._frames.dataset_frames import digest_sets, read_frames
from .._host import Host
from .._pipeline import Pipeline, model_sets
from .._registry import Recipe
from .._store import digest_state
from ..hookspecs import Array, Dataset, State, Supervision, TrainableEncoder, warn
from .calibration import calibrate

_UNTRAINED_METHOD = "mean-cosine"
_MOST_PARTS, _FEWEST_FRAMES_A_PART = 3, 4
_POOR_ACCURACY, _FEW_PEOPLE = 0.8, 6


def train(dataset: Dataset, method: str, host: Host) -> State:
    ctx, flags, recipe = host.ctx, host.flags, host.registry.recipe(method)
    flags.warn_if_overruled(recipe)
    reading = flags.settle(host.registry)
    reading = replace(reading, encoder=recipe.encoder or reading.encoder)
    # Clips may yet be cut in two, so only what no data could mend is refused here.
    reading.check(Supervision.from_labels([0, 0, 1, 1]))
    everything = range(len(dataset.keys))
    dataset = flags.apply_features(dataset, everything)
    digests = digest_sets(dataset, everything, ctx)
    frames = read_frames(dataset, everything, reading.reader(), ctx)
    flags.warn_if_idle(frames.arrays)

    clip_people = [dataset.people[position] for position in frames.positions]
    parts = _parts(frames.arrays, clip_people)
    arrays = [part for clip in parts for part in clip]
    clips = np.repeat(frames.positions, [len(clip) for clip in parts])
    keys, people = [dataset.keys[i] for i in clips], [dataset.people[i] for i in clips]
    supervision = replace(Supervision.from_labels(people), names=list(map(repr, keys)))
    was_cut = len(arrays) > len(parts)
    reading.check(supervision)
    recipe = _trainable(recipe, supervision, was_cut, host)

    encoder = reading.fit_encoder(arrays, supervision, ctx)
    sets = reading.encode(arrays, keys, ctx, encoder)
    models = model_sets(recipe, sets, ctx)
    if recipe.learner:
        models = models.with_kernels(np.arange(len(models)), ctx)
    fitted = Pipeline.of(recipe).fit(models, supervision, ctx).symmetric()
    calibration = calibrate(fitted, models, supervision, clips, ctx)
    _warn_if_weak(calibration["accuracy"], len(set(people)), was_cut)
    if isinstance(encoder, TrainableEncoder):
        calibration = {**calibration, "accuracy": None}
        warn(
            "The encoder has learned from the clips that thresholds are set on, so more strangers "
            "will pass than --far says. Export it, and fit with that --encoder on other people."
        )

    learns = recipe.learner or isinstance(encoder, TrainableEncoder)
    state = {
        "method": recipe.name,
        "parts": replace(recipe, encoder=None).describe(),
        "reading": {
            **reading.describe(),
            "encoder_state": encoder.state() if isinstance(encoder, TrainableEncoder) else None,
            "features": flags.features and str(Path(flags.features).absolute()),
            "from_images": any(array.ndim > 2 for array in arrays),
            "dimension": sets.dimension,
        },
        "metric": fitted.metric.state() if fitted.metric else None,
        "calibration": calibration,
        # A model that learns nothing holds nothing of its training people, not even their names.
        "training": {
            "people": people if learns else [],
            "digests": [digests[i] for i in clips] if learns else [],
            "n_people": len(set(people)),
            "n_clips": len(parts),
        },
        "seed": ctx.seed,
    }
    return {**state, "id": digest_state(state)}


def _parts(arrays: list[Array], people: list[str]) -> list[list[Array]]:
    """Each clip whole or, where nobody has two, cut into consecutive parts."""
    if not 1 < len(set(people)) == len(people):
        return [[array] for array in arrays]
    counts = np.clip([len(array) // _FEWEST_FRAMES_A_PART for array in arrays], 1, _MOST_PARTS)
    return [np.array_split(array, count) for array, count in zip(arrays, counts, strict=True)]


def _trainable(recipe: Recipe, supervision: Supervision, was_cut: bool, host: Host) -> Recipe:
    """The method asked for if these sets can train it, or else one that needs no training."""
    if recipe.learner and not supervision.has_both_kinds:
        warn(
            f"{recipe.name} needs two people, and two clips of one of them or a clip long enough "
            f"to cut in two. Using {_UNTRAINED_METHOD}, which needs no training."
        )
        return host.registry.recipe(_UNTRAINED_METHOD)
    if was_cut:
        warn(
            f"Each person has one clip, so the clips are cut into up to {_MOST_PARTS} parts. Parts "
            "of a clip are more alike than two clips are: accuracy will look better than it is, "
            "and verify will be strict without --far."
        )
    return recipe


def _warn_if_weak(accuracy: float | None, n_people: int, was_cut: bool) -> None:
    if accuracy is not None and accuracy < _POOR_ACCURACY:
        warn(
            f"Held-out accuracy is poor: {accuracy:.0%}. Check the faces with `herml extract`, "
            "add clips, or use a deep --encoder."
        )
    if accuracy is not None and n_people < _FEW_PEOPLE and not was_cut:
        warn(f"Accuracy and thresholds rest on only {n_people} people, so they are rough.")
