"""From labelled clips to the state of a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._media.digests import digest_sets
from .._media.reader import Reader, ReadSets
from .._plugins.host import Host
from .._plugins.recipes import Recipe
from .._runtime.messages import some_of
from .._runtime.store import digest_state
from .._scoring.calibration import calibrate
from ..hookspecs import Dataset, ImageSet, Indices, State, Supervision, TrainableEncoder, warn
from ..pipeline import Pipeline, pipeline_of

_MOST_PARTS, _FEWEST_FRAMES_A_PART = 3, 4
_POOR_ACCURACY, _FEW_PEOPLE = 0.8, 6


def train(dataset: Dataset, method: str, host: Host) -> State:
    recipe = host.registry.recipe(method)
    reader = Reader.of(host).for_method(recipe)
    reader.check_device(recipe)
    _refuse_early(_pipeline(recipe, reader), dataset)
    reader.vectors_key  # noqa: B018  (this reads whatever else an encoder learns from)
    with host.ctx.caching_for({**recipe.choices(), "encoder": reader.encoder}.values()):
        return _train(dataset, recipe, reader)


def _pipeline(recipe: Recipe, reader: Reader) -> Pipeline:
    encoder, ctx = reader.built_encoder(), reader.host.ctx
    return pipeline_of(recipe, encoder=encoder, normalize=reader.normalize, ctx=ctx)


def _refuse_early(pipeline: Pipeline, dataset: Dataset) -> None:
    """Let the parts see the labels before any frame is read. Clips to be cut count in full."""
    cut = _needs_cutting(dataset.people)
    supervision = _supervision(
        dataset, np.repeat(range(len(dataset.keys)), _MOST_PARTS if cut else 1)
    )
    may_fall_back = cut or not supervision.has_both_kinds
    (replace(pipeline, learner=None) if may_fall_back else pipeline).check(supervision)


def _supervision(dataset: Dataset, clips: Indices) -> Supervision:
    labelled = Supervision.from_labels(dataset.people[i] for i in clips)
    return replace(labelled, names=[repr(dataset.keys[i]) for i in clips])


def _train(dataset: Dataset, recipe: Recipe, reader: Reader) -> State:
    ctx, everything = reader.host.ctx, range(len(dataset.keys))
    dataset = reader.with_features(dataset, everything)
    counts, dimensions = zip(*reader.outlines(dataset, everything), strict=True)
    _pipeline(recipe, reader).require_room(counts, counts, max(dimensions))
    digests, read = digest_sets(dataset, everything, ctx), reader.read(dataset, everything)
    reader.warn_of_idle_flags(read)

    originals = _without_copies(read)
    parts = _parts(list(originals.values()), [dataset.people[i] for i in originals])
    sets = [part for clip in parts for part in clip]
    clips = np.repeat(list(originals), [len(clip) for clip in parts])
    keys, people = [dataset.keys[i] for i in clips], [dataset.people[i] for i in clips]
    supervision, was_cut = _supervision(dataset, clips), len(sets) > len(parts)
    recipe = _trainable(recipe, supervision, was_cut, reader.host)

    prepared, models = _pipeline(recipe, reader).prepare(sets, supervision, names=keys)
    fitted = prepared.fit(models, supervision)
    calibration = calibrate(fitted, models, supervision, clips, ctx)
    _warn_if_weak(calibration["accuracy"], len(set(people)), was_cut)
    if encoder_learns := isinstance(fitted.encoder, TrainableEncoder):
        calibration = {**calibration, "accuracy": None}
        warn(
            "The encoder has learned from the clips that thresholds are set on, so more strangers "
            "will pass than --far says. Export it, and fit with that --encoder on other people."
        )

    learns, learned = recipe.learner or encoder_learns, fitted.state()
    firsts = np.unique(supervision.people, return_index=True)[1]
    held_out = calibration["scores"] is not None
    state = {
        "method": recipe.name,
        "parts": replace(recipe, encoder=None).describe(),
        "reading": {
            **reader.describe(),
            "encoder_state": learned["encoder"],
            "features": reader.features and str(reader.features.absolute()),
            "searched": reader.search.finds_faces
            and any(log.searched for log in read.logs.values()),
            "from_images": read.has_images,
            "dimension": learned["dimension"],
            "scale": learned["scale"],
        },
        "metric": learned["metric"],
        "tuned": {"options": learned.get("options", {}), "setting": learned["setting"]},
        "calibration": calibration,
        # A model that learns nothing holds nothing of its training people, not even their names.
        "training": {
            "people": people if learns else [],
            "digests": [digests[i] for i in clips] if learns else [],
            "exemplars": fitted.transform(models[firsts]).state() if held_out else None,
            "n_people": len(set(people)),
            "n_clips": len(parts),
        },
        "seed": ctx.seed,
    }
    return {**state, "id": digest_state(state)}


def _without_copies(read: ReadSets) -> dict[int, ImageSet]:
    """The clips by position. A copy would be its original's best match, in tuning and after."""
    first_with: dict[str, int] = {}
    originals, copies = {}, []
    for position, key, each in zip(read.positions, read.keys, read.sets, strict=True):
        values = each.frames.astype(np.float64) if each.frames.ndim == 2 else each.frames
        if first_with.setdefault(digest_state({"frames": values}), position) == position:
            originals[position] = each
        else:
            copies.append(key)
    if copies:
        warn(f"{len(copies)} exact copies of other clips are left out: {some_of(copies)}.")
    return originals


def _needs_cutting(people: Sequence[str]) -> bool:
    return 1 < len(set(people)) == len(people)


def _parts(clips: list[ImageSet], people: list[str]) -> list[list[ImageSet]]:
    """Each clip whole or, where nobody has two, cut into consecutive parts."""

    def cut(clip: ImageSet) -> list[ImageSet]:
        count = np.clip(len(clip) // _FEWEST_FRAMES_A_PART, 1, _MOST_PARTS)
        return list(map(clip.take, np.array_split(np.arange(len(clip)), count)))

    return list(map(cut, clips)) if _needs_cutting(people) else [[clip] for clip in clips]


def _trainable(recipe: Recipe, supervision: Supervision, was_cut: bool, host: Host) -> Recipe:
    """The method asked for if these sets can train it, or else one that needs no training."""
    fallback = next((m.name for m in host.registry.offers["method"].values() if m.is_fallback), "")
    if recipe.learner and fallback and not supervision.has_both_kinds:
        warn(
            f"{recipe.name} needs two people, and two clips of one of them or a clip long enough "
            f"to cut in two. Using {fallback}, which needs no training."
        )
        return host.registry.recipe(fallback)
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
