"""From labelled clips to a model: a trained one, or one that needs no fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import structs

from .._datasets.matlab import MatlabCells
from .._datasets.own import read_own_data
from .._datasets.rows import namesake
from .._datasets.tree import dataset_of_clips, read_tree
from .._media.clips import Clip, ClipLike, clips_of, digest_sets, named, source_of, usable_part
from .._media.files import clips_in, is_array, is_image, is_video
from .._media.loaders import thinned
from .._media.reader import PartConfig, Reader, ReadSets
from .._media.stills import SURELY_CROPPED
from .._plugins.host import Host
from .._plugins.recipes import Recipe, parse_spec
from .._runtime.messages import all_of, inform, leave_out, some_of
from .._runtime.store import digest_state
from .._scoring.held_out import TrainingSets, calibrate
from ..hookspecs import (
    Dataset,
    HermlError,
    ImageSet,
    Indices,
    Supervision,
    TrainableEncoder,
    warn,
)
from ..pipeline import Pipeline, pipeline_of
from .degrading import degraded_sets
from .storage import HeldOutScores, Reading, StoredModel, Training, as_state

Data: TypeAlias = str | Path | Mapping[str, Iterable[ClipLike]]
"""A `<person>/<clip>` tree, an `.npz`, MATLAB cells, or each person's clips."""

_USUAL_NETWORK = "sface"
_BEST_FRAMES = 5
_MOST_PARTS, _FEWEST_FRAMES_A_PART = 3, 4
_POOR_ACCURACY = 0.8
_FEWEST_PEOPLE_IN_PHOTOS = 15  # with fewer, clear faces lose more than distant ones gain
_MOST_PHOTOS_COPIED = 500  # each costs a dozen encodings


def labelled(data: Data | ClipLike, name: str | None = None) -> Dataset:
    """The sets of `data`. With a `name`, it is one clip or a folder of clips of that person."""
    if name is not None:
        if not (name := name.strip()) or isinstance(data, Mapping):
            raise HermlError("A name must not be blank, and goes with one person's clips.")
        if not isinstance(data, str | Path):
            return labelled({name: [data]})
        return dataset_of_clips({name: _clips_of_one_person(Path(data))})
    if isinstance(data, Mapping):
        sets = [
            (f"{person}/{key}", str(person), source_of(key, clip))
            for person, clips in data.items()
            for key, clip in named(clips)
        ]
        if not sets:
            raise HermlError("No clips were given.")
        keys, people, sources = zip(*sets, strict=True)
        return Dataset(keys=keys, people=people, sources=sources)
    if not isinstance(data, str | Path) or _is_one_clip(Path(data)):
        raise HermlError("One clip does not say whose it is. To enrol it, give --name PERSON.")
    if Path(data).is_dir():
        return read_tree(Path(data), takes_files=True)
    return read_own_data(Path(data), MatlabCells())


def of_strangers(data: Data) -> Dataset:
    """Other people's clips, in any form that `enroll` takes."""
    if isinstance(data, str | Path) and _is_one_clip(Path(data)):
        raise HermlError(f"--strangers takes many people's clips, and {data} is one clip.")
    return labelled(data)


def _is_one_clip(path: Path) -> bool:
    """An `.npy` with a list of ids beside it holds many."""
    return (
        path.is_file()
        and (is_video(path) or is_image(path) or is_array(path))
        and not namesake(path)
    )


def _clips_of_one_person(path: Path) -> list[Path]:
    clips = clips_in(path) if path.is_dir() else []
    return [path] if all(map(is_image, clips)) else clips


def untrained(
    clips: Sequence[Clip], host: Host, network: PartConfig | None = None
) -> tuple[StoredModel, Reader]:
    """For clips like these: the encoder's vectors, pooled and compared by their cosine.

    Pictures get this `network`, unless the flags say otherwise.
    """
    flags, pictured = host.flags, [clip for clip in clips if clip.vectors() is None]
    has_images = bool(pictured) and not flags.get("features")
    are_thumbnails = all(c.is_array and c.longest_side() <= SURELY_CROPPED for c in pictured)
    usual, defaults = "pixels", {}
    if has_images and not (host.asks_for_pixels or flags.get("encoder")):
        if network:
            usual, defaults = network.name, {network.name: network.options}
        elif not are_thumbnails:
            usual = _USUAL_NETWORK
    reader = Reader.of(host, defaults, {"best_frames": _BEST_FRAMES}, usual)
    if from_images := has_images or bool(flags.get("encoder")):
        dimension = _output_size(reader)
    else:
        if host.asks_for_pixels:
            warn("The sets are vectors already, so --size and --equalize do nothing.")
        first = (
            Clip(clips[0].key, reader.feature_files([clips[0].key])[0]) if pictured else clips[0]
        )
        _, dimension = first.outline(reader.search)
    searched = has_images and reader.search.finds_faces
    reading = _reading(reader, from_images=from_images, dimension=dimension, searched=searched)
    if reading.takes_pixels:
        inform("Faces are compared by their pixels, which suit only one camera and room.")
    return _stored(_gallery_method(host), reading, host), reader


def _gallery_method(host: Host) -> Recipe:
    """With nothing to tune on, each of its options takes its first candidate."""
    methods = host.registry.offers["method"].values()
    name = next((method.name for method in methods if method.is_default_for_galleries), None)
    if name is None:
        raise HermlError("No plugin offers a method for a gallery with no model. Fit a model.")
    options = ",".join(
        f"{option.partition('.')[2]}={str(value).removesuffix('.0')}"
        for option, value in host.registry.recipe(name).variants()[0].options.items()
    )
    return host.registry.recipe(f"{name}:{options}" if options else name)


def _output_size(reader: Reader) -> int:
    reader.refuse_trainable()
    encoder, framing = reader.encoder.built, reader.framing
    blank = np.zeros((1, *framing.size[::-1], *[3] * framing.colour), np.uint8)
    return int(np.shape(encoder.encode(blank, reader.host.ctx))[-1])


def train(dataset: Dataset, method: str, host: Host) -> StoredModel:
    recipe, dataset = host.registry.recipe(method), usable_part(dataset)
    usual = "pixels" if recipe.encoder or _suit_pixels(dataset, host) else _USUAL_NETWORK
    reader = Reader.of(host, encoder=usual).for_method(recipe)
    reader.check_device(recipe)
    _refuse_early(_pipeline(recipe, reader), dataset)
    reader.check_inputs()
    with host.ctx.caching_for({**recipe.choices(), "encoder": reader.encoder}.values()):
        return _train(dataset, recipe, reader)


def _suit_pixels(dataset: Dataset, host: Host) -> bool:
    """Whether the flags ask for pixels, or no clip is larger than a small crop."""
    flags = host.flags
    if host.asks_for_pixels or flags.get("features"):
        return True
    if flags.get("encoder") or parse_spec(flags.get("detector") or "auto")[0].lower() == "none":
        return True
    return all(clip.longest_side() <= SURELY_CROPPED for clip in clips_of(dataset))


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


def _train(dataset: Dataset, recipe: Recipe, reader: Reader) -> StoredModel:
    ctx, everything = reader.host.ctx, range(len(dataset.keys))
    dataset = reader.with_features(dataset, everything)
    counts, dimensions = zip(*reader.outlines(dataset, everything), strict=True)
    _pipeline(recipe, reader).require_room(counts, counts, max(dimensions))
    digests = digest_sets(dataset, everything, ctx)
    read = reader.read(dataset, everything, needs_faces=True)
    reader.warn_of_idle_flags(read)

    originals = _originals(read)
    photos = _photos_to_copy(originals, dataset.people, reader) if recipe.learner else {}
    if photos and len({dataset.people[i] for i in originals}) < _FEWEST_PEOPLE_IN_PHOTOS:
        need = (
            f"{_FEWEST_PEOPLE_IN_PHOTOS} people to learn from photos: with fewer, it would name "
            "fewer faces than a gallery with no model"
        )
        recipe, photos = _fallback(recipe, need, reader.host), {}
    training = _training_sets(dataset, originals, photos, ctx.seed)
    recipe = _trainable(recipe, training, reader.host)
    sets, supervision, clips = training.sets, training.supervision, training.clips
    people = [dataset.people[i] for i in clips]

    unfitted = _pipeline(recipe, reader)
    prepared, models = unfitted.prepare(sets, supervision, names=training.keys)
    fitted = prepared.fit(models, supervision)
    measured = calibrate(unfitted, fitted, models, training, ctx)
    calibration = msgspec.convert(as_state(measured), HeldOutScores)
    if (accuracy := calibration.accuracy) is not None and accuracy < _POOR_ACCURACY:
        warn(
            f"Held-out accuracy is poor: {accuracy:.0%}. Check the faces with `herml extract`, "
            "or add clips."
        )

    learns, learned = recipe.learner or isinstance(fitted.encoder, TrainableEncoder), fitted.state()
    reading = _reading(
        reader,
        from_images=read.has_images,
        dimension=learned["dimension"],
        searched=reader.search.finds_faces and any(log.searched for log in read.logs.values()),
        scale=learned["scale"],
        encoder_state=learned["encoder"],
    )
    return _stored(
        recipe,
        reading,
        reader.host,
        metric=learned["metric"],
        tuned={"options": learned.get("options", {})},
        calibration=calibration,
        training=Training(
            people=people if learns else [],
            digests=[digests[i] for i in clips] if learns else [],
            n_people=len(set(people)),
            n_clips=len(originals),
        ),
    )


def _reading(reader: Reader, **met: Any) -> Reading:
    features = reader.features and str(reader.features.absolute())
    return msgspec.convert({**reader.describe(), "features": features, **met}, Reading)


def _stored(recipe: Recipe, reading: Reading, host: Host, **fitted: Any) -> StoredModel:
    choices = replace(recipe, encoder=None).choices()
    parts = {role: PartConfig.of(choice) for role, choice in choices.items()}
    model = StoredModel(
        method=recipe.name, parts=parts, reading=reading, seed=host.ctx.seed, **fitted
    )
    return structs.replace(model, id=digest_state(as_state(model)))


def _originals(read: ReadSets) -> dict[int, ImageSet]:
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


def _photos_to_copy(
    clips: dict[int, ImageSet], people: Sequence[str], reader: Reader
) -> dict[int, ImageSet]:
    """A photo of each person who has only photos, unless the clips of footage outnumber those.

    Only a pretrained network gains: pixels change more with pose and light, which no copy shows.
    """
    if not reader.network:
        return {}
    footage = [i for i, clip in clips.items() if len(clip) > 1 or clip.frames.ndim <= 2]
    filmed = {people[i] for i in footage}
    photos = list({people[i]: i for i in clips if people[i] not in filmed}.values())
    if len(photos) < len(footage):
        return {}
    return {i: clips[i] for i in thinned(photos, _MOST_PHOTOS_COPIED)}


def _training_sets(
    dataset: Dataset, originals: dict[int, ImageSet], photos: dict[int, ImageSet], seed: int
) -> TrainingSets:
    """Each clip's parts and, if it is among the `photos`, its degraded copies."""
    parts = _parts(list(originals.values()), [dataset.people[i] for i in originals])
    rows = []
    for i, own in zip(originals, parts, strict=True):
        copies = degraded_sets(photos[i], seed) if i in photos else []
        rows += [(i, part, False) for part in own] + [(i, copy, True) for copy in copies]
    positions, sets, is_copy = zip(*rows, strict=True)
    clips, keys = np.array(positions), [dataset.keys[i] for i in positions]
    return TrainingSets(sets, _supervision(dataset, clips), keys, clips, np.array(is_copy))


def _trainable(recipe: Recipe, training: TrainingSets, host: Host) -> Recipe:
    """The method asked for if these sets can train it, or else one that needs no training."""
    if recipe.learner and not training.supervision.has_both_kinds:
        need = (
            "two people, and two clips of one of them or a clip long enough to cut in two. Single "
            "photos serve only as pictures for a face network, and not as features or pixels"
        )
        return _fallback(recipe, need, host)
    if training.is_copy.any():
        copied = len(set(training.clips[training.is_copy]))
        inform(
            f"For want of footage, {recipe.name} learns from degraded copies of {copied} photos."
        )
    elif len(set(training.clips)) < len(training.clips):
        warn(f"Each person has one clip, so the clips are cut into up to {_MOST_PARTS} parts.")
    return recipe


def _fallback(recipe: Recipe, need: str, host: Host) -> Recipe:
    """A method that needs no training, if a plugin offers one."""
    for method in host.registry.offers["method"].values():
        if method.is_fallback:
            warn(f"{recipe.name} needs {need}. Using {method.name}, which needs no training.")
            return host.registry.recipe(method.name)
    return recipe
