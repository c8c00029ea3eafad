"""How a dataset's sets become vectors: the settings that all commands share."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._contracts.parts import OptionValue
from .._contracts.plans import Source
from .._messages import some_of
from .._registry import Choice, Registry, parse_spec
from ..hookspecs import (
    Array,
    Context,
    Dataset,
    Encoder,
    HermlError,
    Sets,
    require_memory,
    warn,
)
from .sources import count_images, digest_source, read_source


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The user's `--size`, `--equalize`, `--encoder`, `--features` and `--normalize`."""

    size: str | tuple[int, int] | None = None
    equalize: bool | None = None
    encoder: str | None = None
    features: str | Path | None = None
    normalize: bool = False

    def choose_encoder(
        self, registry: Registry, pixel_defaults: Mapping[str, OptionValue] | None = None
    ) -> Choice[Encoder]:
        name, options = parse_spec(self.encoder or "pixels")
        part = registry.find("encoder", name)
        size = "x".join(map(str, self.size)) if isinstance(self.size, tuple) else self.size
        flags = {k: v for k, v in (("size", size), ("equalize", self.equalize)) if v is not None}
        if part.name == "pixels":
            return Choice(part, part.settle({**(pixel_defaults or {}), **flags, **options}))
        if flags:
            raise HermlError(
                f"--size and --equalize belong to the pixel encoder; {part.name} sets its own."
            )
        return Choice(part, part.settle(options))

    def apply_features(self, dataset: Dataset, used: Sequence[int]) -> Dataset:
        """The dataset with `--features` files as its sources, if there are any."""
        if self.features is None:
            return dataset
        files = [Path(self.features, f"{key}.npy") for key in dataset.keys]
        if missing := [f"{dataset.keys[i]}.npy" for i in used if not files[i].is_file()]:
            raise HermlError(f"{self.features} lacks {len(missing)} file(s): {some_of(missing)}.")
        return replace(dataset, sources=files)

    def warn_if_idle(self, frames: "Frames") -> None:
        if (self.size or self.equalize or self.encoder) and all(a.ndim == 2 for a in frames.arrays):
            warn("The sets are vectors already, so --size, --equalize and --encoder do nothing.")


@dataclass(frozen=True, eq=False)
class Frames:
    """The sets that could be read, ready for an encoder."""

    positions: list[int]
    """Where each lies in the dataset."""
    keys: list[str]
    arrays: list[Array]
    unreadable_files: list[str]
    unreadable_sets: list[str]

    def encode(self, encoder: Encoder, normalize: bool, ctx: Context) -> Sets:
        with ctx.progress("Encoding", len(self.arrays)) as advance:

            def encode_one(frames: Array) -> Array:
                is_images = frames.ndim > 2 and frames.size > 0
                vectors = encoder.encode(frames, ctx) if is_images else frames
                advance(1)
                return vectors

            sets = Sets(ctx.map(encode_one, self.arrays), self.keys)
        return Sets(map(_unit_frames, sets)) if normalize else sets


def read_frames(dataset: Dataset, used: Sequence[int], encoder: Encoder, ctx: Context) -> Frames:
    """Read the used sets. Damaged images are named and left out, and the rest are kept."""
    named: list[tuple[str, Source]] = [(dataset.keys[i], dataset.sources[i]) for i in used]
    n_images = sum(count_images(*each) for each in named)
    width, height = encoder.size
    # Colour frames are held as they are; grey ones are taken to be encoded pixel by pixel.
    size = n_images * width * height * (3 if encoder.colour else 9)
    require_memory(ctx, size, f"{n_images:,} frames of {width}x{height}", "Use a smaller --size")
    with ctx.progress("Reading", len(named)) as advance:

        def read_one(each: tuple[str, Source]) -> tuple[Array | None, list[Path]]:
            result = read_source(*each, encoder)
            advance(1)
            return result.frames, result.unreadable

        results = dict(zip(used, ctx.map(read_one, named), strict=True))
    arrays = {i: frames for i, (frames, _) in results.items() if frames is not None}
    files = [str(path) for _, unreadable in results.values() for path in unreadable]
    lost = [dataset.keys[i] for i in used if i not in arrays]
    if not arrays:
        raise HermlError(f"No image could be read: {some_of(files)}.")
    if files:
        warn(f"{len(files)} image(s) could not be read, and are left out: {some_of(files)}.")
    if lost:
        warn(f"{len(lost)} set(s) have no readable frame: {some_of(lost)}.")
    keys = [dataset.keys[i] for i in arrays]
    return Frames(list(arrays), keys, list(arrays.values()), files, lost)


def digest_dataset(dataset: Dataset, used: Sequence[int], ctx: Context) -> str:
    """A digest of the used sets' keys, people and content. Also names copies of a set."""
    digests = ctx.map(lambda i: digest_source(dataset.keys[i], dataset.sources[i]), used)
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[i]}"
        for i, digest in zip(used, digests, strict=True)
        if (first := first_with.setdefault(digest, i)) != i
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    listing = [(dataset.keys[i], dataset.people[i], d) for i, d in zip(used, digests, strict=True)]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _unit_frames(frames: Array) -> Array:
    lengths = np.linalg.norm(frames, axis=1, keepdims=True)
    units: Array = frames / np.where(lengths > 0, lengths, 1.0)
    return units
