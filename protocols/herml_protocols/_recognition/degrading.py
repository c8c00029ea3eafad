"""Copies of a photo as a distant camera might see it. They stand in for labelled clips."""

import io
import zlib

import numpy as np
from PIL import Image

from .._media.faces import ALIGNED_SIDE, turned_crop
from ..hookspecs import Array, ImageSet

_SETS_A_PHOTO, _FRAMES_A_SET = 4, 3
_SIDES = 12, 48  # of the crop in the camera's picture, in pixels
_JPEG_QUALITIES = 50, 95
_MOST_NOISE = 10  # its deviation, in levels of 255
# The deviations of a detector's error on a small face: in radians, and as shares of the crop.
_TURN, _ZOOM, _SHIFT = np.radians(3), 0.03, 1.5 / ALIGNED_SIDE


def degraded_sets(photo: ImageSet, seed: int) -> list[ImageSet]:
    """Short clips of one cropped face, with its size, colours and columns."""
    picture, repeated = Image.fromarray(photo.frames[0]), photo.take([0] * _FRAMES_A_SET)
    # Each photo has draws of its own, whatever is fitted beside it.
    random = np.random.default_rng([seed, zlib.crc32(picture.tobytes())])
    return [
        repeated.with_frames([_degraded(picture, random) for _ in range(_FRAMES_A_SET)])
        for _ in range(_SETS_A_PHOTO)
    ]


def _degraded(picture: Image.Image, random: np.random.Generator) -> Array:
    middle = complex(*picture.size) / 2
    step = np.exp(complex(*random.normal(0, [_ZOOM, _TURN])))
    shift = complex(*random.normal(0, _SHIFT * picture.height, 2))
    moved = turned_crop(picture, step, middle + shift - step * middle, picture.size)
    scale = random.uniform(*_SIDES) / picture.height
    size = round(scale * picture.width), round(scale * picture.height)
    small = np.asarray(moved.resize(size, Image.Resampling.BILINEAR))
    noisy = random.normal(small, random.uniform(0, _MOST_NOISE)).clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(noisy).save(file, "jpeg", quality=int(random.integers(*_JPEG_QUALITIES)))
    return np.asarray(Image.open(file).resize(picture.size, Image.Resampling.BICUBIC))
