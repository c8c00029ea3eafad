"""How well a face can be told from others, from 0 to 1: the least of the marks that it gets."""

import math

import numpy as np
from PIL import Image

from ..hookspecs import Array, Face, Floats
from .faces import PROFILE, frontality

POOR = 0.25
"""Faces below this match each other, whoever they are."""
CLEAR = 0.5
"""From here up, a face can vouch for another."""

# Each measure's values at these marks. A clear face can still tell a profile, so none is poor.
_MARKS = (0, POOR, CLEAR, 1)
_WIDTHS = (8, 16, 32, 100)  # pixels
_CONFIDENCES = (0.4, 0.6, 0.88, 0.94)  # YuNet gives less to a face that is partly hidden
_SHARPNESSES = (1.2, 1.78, 1.98, 2.5)
_FRONTALITIES = (-1, 0, PROFILE, 1.05)
_STRETCHES = (0.4, CLEAR, 0.7), (2.5, 1.5, 1)  # by the better face's quality

_SIDE = 56  # a crop is judged at this size
_LEAST_SIDE = 44  # an encoder that takes less sees no blur
_FEATURES = np.s_[14:52, 9:47]  # the eyes, nose and mouth


def quality_of(crop: Array, face: Face | None) -> float:
    """With the face as its detector found it, if one did. What is not known does not count."""
    marks = _marks(face) if face else [1.0]
    if min(crop.shape[:2]) >= _LEAST_SIDE:
        marks.append(float(np.interp(_sharpness(crop), _SHARPNESSES, _MARKS)))
    return min(marks)


def discounted(scores: Floats, top: float, own: float, others: Floats) -> Floats:
    """For joining a face of this quality to faces of those. `top` is a face's score with itself.

    A face that is not clear is near to other such faces, whoever they show. So its distances are
    stretched, the more the worse the other face is, and a poor face's without end.
    """
    worse, better = np.minimum(own, others), np.maximum(own, others)
    stretch = np.where(worse < POOR, np.inf, np.interp(better, *_STRETCHES))
    return np.where(worse >= CLEAR, scores, top - np.maximum(top - scores, 1e-9) * stretch)


def promise_of(face: Face) -> float:
    """For choosing among a track's faces, before they are cut out."""
    return math.prod(_marks(face))


def _marks(face: Face) -> list[float]:
    confidence = 1.0 if face.confidence is None else face.confidence
    measures = (face.width, _WIDTHS), (confidence, _CONFIDENCES), (frontality(face), _FRONTALITIES)
    return [float(np.interp(value, scale, _MARKS)) for value, scale in measures]


def _sharpness(crop: Array) -> float:
    """Its fine curvature over its coarse, in the worse direction, since motion blurs only one."""
    from scipy.ndimage import gaussian_filter

    grey = Image.fromarray(crop).convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)
    fine, coarse = (gaussian_filter(np.asarray(grey), blur)[_FEATURES] for blur in (1, 2))
    return min(
        float(np.diff(fine, 2, axis).std() / max(np.diff(coarse, 2, axis).std(), 0.01))
        for axis in (0, 1)
    )
