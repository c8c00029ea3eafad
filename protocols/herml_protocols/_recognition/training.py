"""From labelled clips to the state of a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._media.clips import as_clip, digest_sets
from .._media.reader import Reader, ReadSets
from .._media.stills import SURELY_CROPPED
from .._plugins.host import Host
from .._plugins.recipes import Recipe, parse_spec
from .._runtime.messages import all_of, leave_out, some_of
from .._runtime.store import digest_state
from .._scoring.calibration import TrainingSets, calibrate
from ..hookspecs import (
    Dataset,
    HermlError,
    ImageSet,
    Indices,
    State,
    Supervision,
    TrainableEncoder,
    warn,
)
from ..pipeline import Pipeline, pipeline_of
from .inputs import sound_part
from .untrained import NETWORK

_MOST_PARTS, _FEWEST_FRAMES_A_PART = 3, 4
_POOR_ACCURACY = 0.8


def train(dataset: Dataset, method: str, host: Host) -> State:
    recipe, dataset = host.registry.recipe(method), sound_part(dataset)
    usual = "pixels" if recipe.encoder or _suit_pixels(dataset, host) else NETWORK
    reader = Reader.of(host, encoder=usual).for_method(recipe)
    reader.check_device(recipe)
    _refuse_early(_pipeline(recipe, reader), dataset)
    reader.vectors_key  # noqa: B018  (this reads whatever else an encoder learns from)
    with host.ctx.caching_for({**recipe.choices(), "encoder": reader.encoder}.values()):
        return _train(dataset, recipe, reader)


def _suit_pixels(dataset: Dataset, host: Host) -> bool:
    """Whether the flags ask for pixels, or no clip is larger than a small crop."""
    flags = host.flags
    if flags.get("size") or flags.get("equalize") is not None or flags.get("features"):
        return True
    if flags.get("encoder") or parse_spec(flags.get("detector") or "auto")[0].lower() == "none":
        return True
    sides = (clip.longest_side() for clip in map(as_clip, dataset.keys, dataset.sources))
    return all(side <= SURELY_CROPPED for side in sides)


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
    digests, read = (
        digest_sets(dataset, everything, ctx),
        reader.read(dataset, everything, needs_faces=True),
    )
    reader.warn_of_idle_flags(read)

    originals = _usable(read)
    parts = _parts(list(originals.values()), [dataset.people[i] for i in originals])
    sets = [part for clip in parts for part in clip]
    clips = np.repeat(list(originals), [len(clip) for clip in parts])
    keys, people = [dataset.keys[i] for i in clips], [dataset.people[i] for i in clips]
    supervision, was_cut = _supervision(dataset, clips), len(sets) > len(parts)
    recipe = _trainable(recipe, supervision, was_cut, reader.host)

    unfitted = _pipeline(recipe, reader)
    prepared, models = unfitted.prepare(sets, supervision, names=keys)
    fitted = prepared.fit(models, supervision)
    training = TrainingSets(sets, supervision, keys, clips)
    calibration = calibrate(unfitted, fitted, models, training, ctx)
    if (accuracy := calibration["accuracy"]) is not None and accuracy < _POOR_ACCURACY:
        warn(
            f"Held-out accuracy is poor: {accuracy:.0%}. Check the faces with `herml extract`, "
            "or add clips."
        )

    learns, learned = recipe.learner or isinstance(fitted.encoder, TrainableEncoder), fitted.state()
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
            "n_people": len(set(people)),
            "n_clips": len(parts),
        },
        "seed": ctx.seed,
    }
    return {**state, "id": digest_state(state)}


def _usable(read: ReadSets) -> dict[int, ImageSet]:
    """The clips by position. A copy would be its original's best match, in tuning and after."""
    first_with: dict[str, int] = {}
    originals, copies = {}, []
    ambiguous = [key for key in read.keys if read.logs[key].is_ambiguous]
    for position, key, each in zip(read.positions, read.keys, read.sets, strict=True):
        values = each.frames.astype(np.float64) if each.frames.ndim == 2 else each.frames
        if first_with.setdefault(digest_state({"frames": values}), position) != position:
            copies.append(key)
        elif not read.logs[key].is_ambiguous:
            originals[position] = each
    if copies:
        leave_out(f"{len(copies)} exact copies of other clips are left out: {all_of(copies)}.")
    fault = f"{len(ambiguous)} clip(s) show two faces that are about equally prominent"
    if not originals:
        raise HermlError(f"{fault}: {some_of(ambiguous)}. Crop each to one person.")
    if ambiguous:
        leave_out(f"{fault}, and are left out: {all_of(ambiguous)}.")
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
        warn(f"Each person has one clip, so the clips are cut into up to {_MOST_PARTS} parts.")
    return recipe
