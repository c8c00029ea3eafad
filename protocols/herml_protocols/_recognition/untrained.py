"""A model that needs no training: a pretrained network's vectors, pooled and compared by cosine."""

import numpy as np

from .._media.clips import Clip, HeldImages, HeldVectors, as_clip
from .._media.reader import Reader
from .._media.stills import SURELY_CROPPED
from .._plugins.host import Host
from .._runtime.messages import inform
from .._runtime.store import digest_state
from ..hookspecs import Dataset, warn
from .fitted import Fitted

_METHOD, NETWORK = "quality-pool:power=1", "sface"
_BEST_FRAMES = 5
_UNMEASURED = ("accuracy", "equal_error")


def untrained(dataset: Dataset, host: Host) -> Fitted:
    """For clips like these, and by the user's flags."""
    flags, clips = host.flags, map(as_clip, dataset.keys, dataset.sources)
    are_small = [_is_thumbnails(clip) for clip in clips if type(clip) is not HeldVectors]
    has_images = bool(are_small) and not flags.get("features")
    asks_for_pixels = flags.get("size") or flags.get("equalize") is not None
    needs_network = has_images and not (asks_for_pixels or all(are_small))
    usual = NETWORK if needs_network else "pixels"
    reader = Reader.of(host, detector={"best_frames": _BEST_FRAMES}, encoder=usual)
    if from_images := has_images or bool(flags.get("encoder")):
        dimension = _output_size(reader)
    else:
        if asks_for_pixels:
            warn("The sets are vectors already, so --size and --equalize do nothing.")
        first = reader.with_features(dataset, [0]) if are_small else dataset
        ((_, dimension),) = reader.outlines(first, [0])
    recipe = host.registry.recipe(_METHOD)
    state = {
        "method": recipe.name,
        "parts": recipe.describe(),
        "reading": {
            **reader.describe(),
            "encoder_state": None,
            "features": reader.features and str(reader.features.absolute()),
            "searched": has_images and reader.search.finds_faces,
            "from_images": from_images,
            "dimension": dimension,
            "scale": {"uint8": False, "peak": 255.0},  # no scale changes a cosine
        },
        "metric": None,
        "calibration": {"impostors": np.empty(0), "pairs": 0, **dict.fromkeys(_UNMEASURED)},
        "training": {"people": [], "digests": [], "n_people": 0, "n_clips": 0},
        "seed": host.ctx.seed,
    }
    fitted = Fitted({**state, "id": digest_state(state)}, host, reader)
    if fitted.takes_pixels:
        inform("Faces are compared by their pixels, which suit only one camera and room.")
    return fitted


def _is_thumbnails(clip: Clip) -> bool:
    """An array of crops that are too small for a face network."""
    return isinstance(clip, HeldImages) and clip.longest_side() <= SURELY_CROPPED


def _output_size(reader: Reader) -> int:
    reader.refuse_trainable()
    encoder, framing = reader.encoder.built, reader.framing
    blank = np.zeros((1, *framing.size[::-1], *[3] * framing.colour), np.uint8)
    return int(np.shape(encoder.encode(blank, reader.host.ctx))[-1])
