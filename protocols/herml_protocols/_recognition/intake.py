"""New clips, read exactly as a model's training clips were."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from .._contracts.plans import Source
from .._media.dataset_frames import read_frames
from .._media.files import is_array
from .._media.notes import Report, tell
from .._media.onnx_files import with_crop
from .._media.tracking import Track
from .._plugins.host import Host
from .._runtime.messages import inform
from ..hookspecs import Array, Dataset, Encoder, HermlError, Sets, State, TrainableEncoder


class Intake:
    """Weights are loaded when the first image needs them."""

    def __init__(self, stored: State, host: Host) -> None:
        self._stored, self._ctx = stored, host.ctx
        self._reading = host.flags.recall(host.registry, stored)
        self._flags = replace(host.flags, features=host.flags.features or stored["features"])

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = self._reading.encoder.built
        weights, stored = getattr(encoder, "fingerprint", None), self._stored["weights"]
        # Format 1 has no digest of an ONNX file's side files, which follows the plus.
        if stored != weights and stored != str(weights).partition("+")[0]:
            raise HermlError(
                f"The {self._reading.encoder.part.name} encoder's weights are not the ones that "
                "this model was fitted with."
            )
        if isinstance(encoder, TrainableEncoder):
            return encoder.restore(self._stored["encoder_state"])
        return encoder

    def encoder_as_onnx(self) -> bytes:
        if self._stored["encoder_state"] is None or not hasattr(self._encoder, "to_onnx"):
            raise HermlError(
                f"The model's encoder, {self._reading.encoder.part.name}, has no trained network "
                "to export. Fit with --method dcrl-ge, or with --encoder dcrl."
            )
        aligned = self._reading.suited_detector.name == "yunet"
        return with_crop(bytes(self._encoder.to_onnx()), "aligned" if aligned else "any")

    def dataset(self, dataset: Dataset) -> Dataset:
        """The dataset with its `--features` files, unless it holds arrays itself."""
        if all(map(_is_array, dataset.sources)):
            return dataset
        return self._flags.apply_features(dataset, range(len(dataset.keys)))

    def sets(self, dataset: Dataset, used: Sequence[int]) -> tuple[list[int], Sets]:
        """The positions that could be read, and the vectors of their dominant tracks."""
        dataset = replace(dataset, sources=list(map(self._as_photo, dataset.sources)))
        frames = read_frames(dataset, used, self._reading.reader(), self._ctx)
        return frames.positions, self.encode(frames.arrays, frames.keys)

    def tracks(self, key: str, source: Source, report: Report) -> Iterator[Track]:
        return self._reading.reader().tracks(key, self._source(key, source), report)

    def dominant(self, key: str, source: Source) -> Array:
        report = Report()
        track = self._reading.reader().dominant(key, self._source(key, source), report)
        tell({key: report}, [] if track else [key], fatal=not track)
        assert track
        return track.frames

    def encode(self, arrays: Sequence[Array], keys: Sequence[str]) -> Sets:
        images = [key for key, array in zip(keys, arrays, strict=True) if array.ndim > 2]
        if images and not self._stored["from_images"]:
            raise HermlError(
                f"The model was fitted on feature vectors, and {images[0]} holds images. "
                "Give its features, as an .npy."
            )
        sets = self._reading.encode(arrays, keys, self._ctx, self._encoder if images else None)
        if sets.dimension != self._stored["dimension"]:
            raise HermlError(
                f"{keys[0]} has {sets.dimension} values a frame, and the model takes "
                f"{self._stored['dimension']}."
            )
        if scale := self._stored.get("scale"):
            return sets.on_scale(scale)
        if not images and not self._stored["normalize"] and any(map(_are_levels, arrays)):
            inform(
                "The model does not record whether it was fitted on uint8, which is divided by "
                "255. Give vectors of the type that it was fitted on, or fit it again."
            )
        return sets

    def _source(self, key: str, source: Source) -> Source:
        return self._as_photo(self._features_of(key, source))

    def _as_photo(self, source: Source) -> Source:
        """To a model of images, 8-bit levels that cannot be its vectors are one grey photo."""
        if isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype == np.uint8:
            is_photo = self._stored["from_images"] and source.shape[1] != self._stored["dimension"]
            return source[None] if is_photo else source
        return source

    def _features_of(self, key: str, source: Source) -> Source:
        """Under `--features`, a clip stands for `<its folder>/<name>.npy`, or `<name>.npy`."""
        if self._flags.features is None or _is_array(source):
            return source
        clip = Path(key).absolute()
        name = f"{clip.name if clip.is_dir() else clip.stem}.npy"
        for file in (Path(clip.parent.name, name), Path(name)):
            if (self._flags.features / file).is_file():
                return self._flags.features / file
        raise HermlError(f"{self._flags.features} has no {name}, the features of {key}.")


def _are_levels(vectors: Array) -> bool:
    return np.array_equal(vectors, vectors.clip(0, 255).round())


def _is_array(source: Source) -> bool:
    return isinstance(source, np.ndarray) or (isinstance(source, Path) and is_array(source))
