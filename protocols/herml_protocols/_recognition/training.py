"""From labelled clips to the state of a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._media.dataset_frames import Frames, digest_sets, read_frames
from .._media.reading import Reading
from .._plugins.host import Host
from .._plugins.recipes import Recipe
from .._runtime.messages import some_of
from .._runtime.store import digest_state
from .._scoring.old_pipeline import Pipeline, model_sets
from ..hookspecs import Array, Dataset, Indices, State, Supervision, TrainableEncoder, warn
from .calibration import calibrate

_UNTRAINED_METHOD = "mean-cosine"
_MOST_PARTS, _FEWEST_FRAMES_A_PART = 3, 4
_POOR_ACCURACY, _FEW_PEOPLE = 0.8, 6


def train(dataset: Dataset, method: str, host: Host) -> State:
    flags, recipe = host.flags, host.registry.recipe(method)
    flags.warn_if_overruled(recipe)
    reading = flags.settle(host.registry)
    reading = replace(reading, encoder=recipe.encoder or reading.encoder)
    _refuse_early(recipe, reading, dataset)
    with host.ctx.caching_for({**recipe.choices(), "encoder": reading.encoder}.values()):
        return _train(dataset, recipe, reading, host)


def _refuse_early(recipe: Recipe, reading: Reading, dataset: Dataset) -> None:
    """Let the parts see the labels before any frame is read. Clips to be cut count in full."""
    cut = _needs_cutting(dataset.people)
    clips = np.repeat(range(len(dataset.keys)), _MOST_PARTS if cut else 1)
    supervision = _supervision(dataset, clips)
    reading.check(supervision)
    if supervision.has_both_kinds and not cut:  # otherwise another method may take over
        Pipeline.of(recipe).check(supervision)


def _supervision(dataset: Dataset, clips: Indices) -> Supervision:
    labelled = Supervision.from_labels(dataset.people[i] for i in clips)
    return replace(labelled, names=[repr(dataset.keys[i]) for i in clips])


def _train(dataset: Dataset, recipe: Recipe, reading: Reading, host: Host) -> State:
    ctx, flags = host.ctx, host.flags
    everything = range(len(dataset.keys))
    dataset = flags.apply_features(dataset, everything)
    digests = digest_sets(dataset, everything, ctx)
    frames = read_frames(dataset, everything, reading.reader(), ctx)
    flags.warn_if_idle(frames.arrays)

    originals = _without_copies(frames)
    parts = _parts(list(originals.values()), [dataset.people[i] for i in originals])
    arrays = [part for clip in parts for part in clip]
    clips = np.repeat(list(originals), [len(clip) for clip in parts])
    keys, people = [dataset.keys[i] for i in clips], [dataset.people[i] for i in clips]
    supervision = _supervision(dataset, clips)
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
    firsts = np.unique(supervision.people, return_index=True)[1]
    held_out = calibration["scores"] is not None
    state = {
        "method": recipe.name,
        "parts": replace(recipe, encoder=None).describe(),
        "reading": {
            **reading.describe(),
            "encoder_state": encoder.state() if isinstance(encoder, TrainableEncoder) else None,
            "features": flags.features and str(Path(flags.features).absolute()),
            "from_images": any(array.ndim > 2 for array in arrays),
            "dimension": sets.dimension,
            "scale": sets.scale,
        },
        "metric": fitted.metric.state() if fitted.metric else None,
        "calibration": calibration,
        # A model that learns nothing holds nothing of its training people, not even their names.
        "training": {
            "people": people if learns else [],
            "digests": [digests[i] for i in clips] if learns else [],
            "exemplars": fitted.transform(models[firsts], ctx).state() if held_out else None,
            "n_people": len(set(people)),
            "n_clips": len(parts),
        },
        "seed": ctx.seed,
    }
    return {**state, "id": digest_state(state)}


def _without_copies(frames: Frames) -> dict[int, Array]:
    """The clips by position. A copy would be its original's best match, in tuning and after."""
    first_with: dict[str, int] = {}
    originals, copies = {}, []
    for position, key, array in zip(frames.positions, frames.keys, frames.arrays, strict=True):
        values = array.astype(np.float64) if array.ndim == 2 else array
        if first_with.setdefault(digest_state({"frames": values}), position) == position:
            originals[position] = array
        else:
            copies.append(key)
    if copies:
        warn(f"{len(copies)} exact copies of other clips are left out: {some_of(copies)}.")
    return originals


def _needs_cutting(people: Sequence[str]) -> bool:
    return 1 < len(set(people)) == len(people)


def _parts(arrays: list[Array], people: list[str]) -> list[list[Array]]:
    """Each clip whole or, where nobody has two, cut into consecutive parts."""
    if not _needs_cutting(people):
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
