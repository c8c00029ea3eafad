"""A plugin for which a face is a coloured square on black, and clips of such faces."""

import numpy as np
from scipy import ndimage

from herml_protocols.hookspecs import Detector, Encoder, Face, Part, hookimpl

COLOURS = {
    "red": (220, 70, 70),
    "green": (70, 220, 70),
    "blue": (70, 70, 220),
    "yellow": (220, 220, 70),
    "cyan": (70, 220, 220),
}
SIDE, TOP, LEFTS = 80, 40, (40, 200)
FLAGS = "--plugin", __file__, "--detector", "squares", "--encoder", "hues"


class Squares(Detector):
    def find(self, image):
        regions = ndimage.find_objects(ndimage.label(image[::4, ::4].max(axis=2) > 60)[0])
        return [
            Face(4 * x.start, 4 * y.start, 4 * (x.stop - x.start), 4 * (y.stop - y.start))
            for y, x in regions
            if x.stop - x.start > 5
        ]


class Hues(Encoder):
    size, colour, cosine_threshold = (8, 8), True, 0.9

    def encode(self, frames, ctx):
        colours = frames[:, 2:6, 2:6].mean(axis=(1, 2))
        return colours - colours.mean(axis=1, keepdims=True)


@hookimpl
def herml_detectors():
    return [Part("squares", Squares, "Bright regions")]


@hookimpl
def herml_encoders():
    return [Part("hues", Hues, "The colour, less its brightness")]


def picture(*people):
    """Up to two, side by side; None leaves a place empty."""
    image = np.zeros((160, 320, 3), np.uint8)
    for person, left in zip(people, LEFTS, strict=False):
        image[TOP : TOP + SIDE, left : left + SIDE] = COLOURS.get(person, 0)
    return image


def film(*scenes):
    """25 frames a second. A scene is its seconds, and then its people."""
    return [picture(*people) for seconds, *people in scenes for _ in range(round(25 * seconds))]
