"""The pixel encoder."""

import re

import numpy as np

from ..hookspecs import Array, Context, Encoder, Floats, HermlError

_LONGEST_SIDE = 4096


def parse_size(text: str) -> tuple[int, int]:
    """`WxH` as (width, height)."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)
    if not match or not all(1 <= int(side) <= _LONGEST_SIDE for side in match.groups()):
        raise HermlError(
            f"A size is WIDTHxHEIGHT, such as 20x20, with sides of 1 to {_LONGEST_SIDE}; "
            f"not {text!r}."
        )
    return int(match[1]), int(match[2])


class PixelEncoder(Encoder):
    def __init__(self, size: str, equalize: bool) -> None:
        self.size = parse_size(size)
        self.output_size, self._equalize = self.size[0] * self.size[1], equalize

    def encode(self, frames: Array, ctx: Context) -> Array:
        levels = frames.reshape(len(frames), -1)
        return _equalized(levels) if self._equalize else levels


def _equalized(levels: Array) -> Floats:
    """Each pixel as the share of its frame's pixels at or below its level.

    Pillow's `ImageOps.equalize` is made for large images: it turns a third of a 20x20 face white.
    """
    bins = levels + 256 * np.arange(len(levels))[:, None]
    counts = np.bincount(bins.ravel(), minlength=256 * len(levels)).reshape(-1, 256)
    shares: Floats = counts.cumsum(axis=1).ravel()[bins] / levels.shape[1]
    return shares
