"""From sets of frames to sets of vectors."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._impostors import Impostors
from .._runtime.store import digest_state
from ..hookspecs import (
    Array,
    Context,
    Encoder,
    Floats,
    ImageSet,
    Sets,
    Spool,
    Supervision,
    in_waves,
)
from .faces import Framing
from .images import holds_images, picture_of

SETS_A_WAVE = 32
# For a network that states none: a little above what MobileFaceNet's impostors reach on LFW.
USUAL_PRIOR = Impostors.below(0.35)
_DECOYS, _MOST_FACES, _CLEARLY_SHARED = 8, 100, 0.3


def encode_sets(
    sets: Iterable[Any],
    encoder: Encoder | None,
    normalize: bool,
    ctx: Context,
    names: Sequence[str] | None = None,
) -> Sets:
    """Sets that are vectors already pass the encoder by. `normalize` gives each frame length 1."""
    if isinstance(sets, Sets) or not isinstance(sets, Iterable) or isinstance(sets, str):
        sets = Sets(sets)  # which refuses the last two
        listed = [ImageSet(sets[i], **sets.columns(i)) for i in range(len(sets)) if normalize]
    else:
        sets = listed = list(sets)
    if not normalize and not (encoder and any(map(holds_images, listed))):
        return Sets(sets, names)
    names, spool = names or list(map(str, range(len(listed)))), Spool(ctx)
    with ctx.progress("Encoding", len(listed)) as advance:

        def encode_one(position: int) -> Array:
            vectors: Any = listed[position]
            name = names[position]
            if encoder and holds_images(vectors):
                vectors = encoder.encode(framed(name, np.asarray(vectors), encoder), ctx)
            checked = Sets([vectors], [name])
            advance(1)
            return unit_length(checked[0]) if normalize else np.asarray(vectors)

        for vectors in in_waves(partial(ctx.map_here, encode_one), range(len(listed)), SETS_A_WAVE):
            spool.append(vectors)
    encoded = zip(listed, spool.arrays(), strict=True)
    return Sets([s.with_frames(v) if isinstance(s, ImageSet) else v for s, v in encoded], names)


def framed(name: str, images: Array, encoder: Encoder) -> Array:
    """Cropped images, at the size and in the colours that the encoder takes."""
    framing = Framing.of(encoder)
    shape = (*framing.size[::-1], *[3] * framing.colour)
    if images.ndim <= 2 or (images.dtype == np.uint8 and images.shape[1:] == shape):
        return images
    return np.array([framing.of_whole(picture_of(name, image)) for image in images])


def unit_length(vectors: Array) -> Array:
    """One vector, or each row. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    units: Array = vectors / np.where(lengths > 0, lengths, 1.0)
    return units


class FaceNetwork:
    """A pretrained encoder, whose vectors tell people apart by their cosine, with no fit."""

    def __init__(self, encoder: Encoder, ctx: Context) -> None:
        self._encoder, self._ctx = encoder, ctx

    def encode(self, crops: Array) -> Array:
        return np.asarray(self._encoder.encode(framed("a face", crops, self._encoder), self._ctx))

    def prior(self, units: Floats) -> Impostors:
        """About the cosines of different people, given some faces' vectors of length 1."""
        if known := self._encoder.cosine_threshold:
            return Impostors.below(known)
        # Some networks' vectors all point much the same way, whatever the picture shows.
        shared = np.median(self._decoys @ units[:_MOST_FACES].T) if len(units) else 0.0
        return Impostors.around(float(shared)) if shared > _CLEARLY_SHARED else USUAL_PRIOR

    @cached_property
    def _decoys(self) -> Floats:
        """The vectors of a few blotchy pictures, which show nobody."""
        blotches = np.random.default_rng(0).integers(0, 256, (_DECOYS, 8, 8, 3), np.uint8)
        return unit_length(self.encode(blotches))


class CachedEncoder(Encoder):
    """Keeps each set's vectors in the cache. `key` covers all that decides them but the frames."""

    def __init__(self, encoder: Encoder, key: str) -> None:
        self._encoder, self._key = encoder, key
        self.size, self.colour, self.face_crop = vars(Framing.of(encoder)).values()
        self.output_size = encoder.output_size

    def encode(self, frames: Array, ctx: Context) -> Array:
        key = digest_state({"frames": frames, "reading": self._key})
        vectors: Array = ctx.cached(key, lambda: {"of": self._encoder.encode(frames, ctx)})["of"]
        return vectors

    def check(self, supervision: Supervision) -> None:
        self._encoder.check(supervision)
