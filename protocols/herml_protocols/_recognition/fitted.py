"""A model's state at work: what `Model`, `Gallery` and the Bob adapter are built on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.plans import Source
from .._media.clips import Clip, HeldVectors, as_clip
from .._media.encoders import with_crop
from .._media.encoding import unit_length
from .._media.read_log import ReadLog, tell_user
from .._media.reader import Reader
from .._media.video import is_stream
from .._plugins.host import Host
from .._plugins.recipes import Recipe
from .._runtime.messages import inform, leave_out
from .._scoring.impostors import Impostors
from ..hookspecs import (
    Array,
    Dataset,
    Floats,
    HermlError,
    ImageSet,
    SetModels,
    State,
    TrainableEncoder,
)
from ..pipeline import Pipeline, pipeline_of
from .inputs import AnyClip, listed, named_source

# For a network that states none: a little above what MobileFaceNet's impostors reach on LFW.
_USUAL_PAIR_THRESHOLD = 0.35
_DECOYS, _MOST_FACES, _CLEARLY_SHARED = 8, 100, 0.3


class Fitted:
    """Reads new clips exactly as the training clips were read, and scores them."""

    def __init__(self, state: State, host: Host, reader: Reader | None = None) -> None:
        self.state, self.ctx, self._stored = state, host.ctx, state["reading"]
        restore = host.registry.restore
        parts: dict[str, Any] = {role: restore(role, part) for role, part in state["parts"].items()}
        self._recipe = Recipe(name=state["method"], **parts)
        self.reader = reader or Reader.restore(host, self._stored)
        self.reader.check_device(self._recipe, encodes=self._stored["from_images"])

    @cached_property
    def pipeline(self) -> Pipeline:
        """Without the encoder, whose weights are loaded when the first image needs them."""
        state = {
            **self.state.get("tuned", {}),
            **{name: self._stored.get(name) for name in ("dimension", "scale")},
            "metric": self.state["metric"],
        }
        unfitted = pipeline_of(self._recipe, normalize=self.reader.normalize, ctx=self.ctx)
        return unfitted.restore(state).symmetric()

    @cached_property
    def whole_pipeline(self) -> Pipeline:
        weights, encoder = self.reader.weights, self.reader.encoder.built
        # Format 1 has no digest of an ONNX file's side files, which follows the plus.
        if self._stored["weights"] not in (weights, str(weights).partition("+")[0]):
            choice = self.reader.encoder
            paths = [
                str(choice.options[option.name]) for option in choice.part.options if option.is_path
            ]
            raise HermlError(
                f"The weights of {' '.join([choice.part.name, *paths]).strip()} are not the ones "
                "that this model was fitted with."
            )
        if isinstance(encoder, TrainableEncoder):
            encoder = encoder.restore(self._stored["encoder_state"])
        return replace(self.pipeline, encoder=encoder)

    @property
    def is_untrained(self) -> bool:
        """Whether it was made from no clips at all, and so scores by the plain cosine."""
        return not self.state["training"]["n_clips"]

    @property
    def takes_pixels(self) -> bool:
        return bool(self._stored["from_images"]) and self.reader.encoder.part.name == "pixels"

    @property
    def has_network(self) -> bool:
        """Whether a pretrained encoder turns its faces into vectors."""
        stored = self._stored
        return bool(stored["from_images"]) and not self.takes_pixels and not stored["encoder_state"]

    @property
    def dimension(self) -> int:
        return int(self._stored["dimension"])

    def checked_threshold(self, given: float) -> float:
        if np.isnan(given) or (self.is_untrained and abs(given) > 1):
            kind = "a cosine, from -1 to 1" if self.is_untrained else "a number"
            raise HermlError(f"--threshold is {kind}; not {given:g}.")
        return float(given)

    def prior(self, units: Floats) -> Impostors:
        """About the cosines of different people, given some faces' vectors of length 1."""
        if self.has_network:
            if known := self.reader.encoder.built.cosine_threshold:
                return Impostors.below(known)
            # Some networks' vectors all point much the same way, whatever the picture shows.
            shared = np.median(self._decoys @ units[:_MOST_FACES].T) if len(units) else 0.0
            if shared > _CLEARLY_SHARED:
                return Impostors.around(float(shared))
        return Impostors.below(_USUAL_PAIR_THRESHOLD)

    @cached_property
    def _decoys(self) -> Floats:
        """The vectors of a few blotchy pictures, which show nobody."""
        blotches = np.random.default_rng(0).integers(0, 256, (_DECOYS, 8, 8, 3), np.uint8)
        return unit_length(self.encoded(ImageSet(blotches), "a decoy").frames)

    def encoder_as_onnx(self) -> bytes:
        encoder = self._stored["encoder_state"] is not None and self.whole_pipeline.encoder
        if not isinstance(encoder, TrainableEncoder) or not (network := encoder.to_onnx()):
            raise HermlError(
                f"The model's encoder, {self.reader.encoder.part.name}, has no trained network to "
                "export. Fit with an encoder that learns; `herml list` shows them."
            )
        return with_crop(bytes(network), "aligned" if self.reader.search.name == "yunet" else "any")

    def describe(self, sets: Sequence[ImageSet], keys: Sequence[str]) -> SetModels:
        """Sets that have been read, as the matcher takes them."""
        images = [key for key, each in zip(keys, sets, strict=True) if each.frames.ndim > 2]
        if images and not self._stored["from_images"]:
            raise HermlError(
                f"The {'gallery holds' if self.is_untrained else 'model was fitted on'} feature "
                f"vectors, and {images[0]} holds images. Give its features, as an .npy."
            )
        lacks_scale = not (images or self._stored.get("scale") or self._stored["normalize"])
        if lacks_scale and any(_are_levels(each.frames) for each in sets):
            inform(
                "The model does not record whether it was fitted on uint8, which is divided by "
                "255. Give vectors of the type that it was fitted on, or fit it again."
            )
        return (self.whole_pipeline if images else self.pipeline).transform(sets, keys)

    def encoded(self, faces: ImageSet, key: str) -> ImageSet:
        """Its vectors, if it holds images that the model takes."""
        if faces.frames.ndim <= 2 or not self._stored["from_images"]:
            return faces
        return faces.with_frames(self.whole_pipeline.encode([faces], [key])[0])

    def describe_clips(self, clips: AnyClip | Iterable[AnyClip]) -> SetModels:
        """Their dominant tracks. Unlike a dataset, this leaves none out."""

        def dominant(clip: Clip) -> ImageSet:
            faces = self.reader.dominant(clip, log := ReadLog())
            tell_user({clip.key: log}, [clip.key] * (faces is None), fatal=faces is None)
            assert faces is not None
            return faces

        found = self.clips(clips)
        return self.describe(self.ctx.map_here(dominant, found), [clip.key for clip in found])

    def compare(self, rows: SetModels, columns: SetModels) -> Floats:
        return self.pipeline.match(rows, self.pipeline.enroll(columns))

    def clips(self, clips: AnyClip | Iterable[AnyClip], all_needed: bool = True) -> list[Clip]:
        """Unless `all_needed`, a file that is no clip is named and left out, if others remain."""
        found, faults, given = list[Clip](), list[HermlError](), listed(clips)
        paths = Counter(Path(clip) for clip in given if isinstance(clip, str | Path))
        if twice := [path for path, count in paths.items() if count > 1 and is_stream(path)]:
            raise HermlError(f"{twice[0]} is given twice, and a stream can be read only once.")
        for position, clip in enumerate(given):
            try:
                key, source = named_source(position, clip, streams=True)
                found.append(self._features_of(as_clip(key, self._as_photo(key, source))))
            except HermlError as error:
                faults.append(error)
        if faults and (all_needed or not found):
            raise faults[0]
        for fault in faults:
            leave_out(f"{fault} It is left out.")
        return found

    def dataset(self, dataset: Dataset) -> Dataset:
        """With its files of features as sources, unless it holds arrays itself."""
        dataset = replace(dataset, sources=list(map(self._as_photo, dataset.keys, dataset.sources)))
        if all(clip.is_held for clip in map(as_clip, dataset.keys, dataset.sources)):
            return dataset
        return self.reader.with_features(dataset, range(len(dataset.keys)))

    def _as_photo(self, key: str, source: Source) -> Source:
        """To a model of images, 8-bit levels that its encoder cannot give are a grey photo."""
        clip, stored = as_clip(key, source), self._stored
        levels = clip.held.frames if isinstance(clip, HeldVectors) else None
        if (
            levels is None
            or levels.ndim != 2
            or levels.dtype != np.uint8
            or not stored["from_images"]
        ):
            return source
        if levels.shape[1] != stored["dimension"] or stored["weights"] or stored["encoder_state"]:
            return levels[None]
        inform(f"{key} is taken as {len(levels)} flattened frames. Give a grey photo as (1, h, w).")
        return source

    def _features_of(self, clip: Clip) -> Clip:
        """Under `--features`, a clip stands for `<its folder>/<name>.npy`, or `<name>.npy`."""
        if (folder := self.reader.features) is None or clip.is_held:
            return clip
        path = Path(clip.key).absolute()
        name = f"{path.name if path.is_dir() else path.stem}.npy"
        for file in (folder / path.parent.name / name, folder / name):
            if file.is_file():
                return as_clip(clip.key, file)
        raise HermlError(f"{folder} has no {name}, the features of {clip.key}.")


def _are_levels(vectors: Array) -> bool:
    return np.array_equal(vectors, vectors.clip(0, 255).round())
