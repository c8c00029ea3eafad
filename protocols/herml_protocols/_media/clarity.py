"""Whether a face is clear enough for a low score to mean that it is someone else's."""

import numpy as np
from PIL import Image, ImageFilter

from ..hookspecs import Array, ImageSet

_NARROWEST = 40  # pixels
_LEAST_CONFIDENCE = 0.9  # YuNet gives less to a profile, or to a face that is partly hidden
# `_detail` is 0.25 to 0.5 in LFW's photos. Blur lowers it, and noise raises it.
_LEAST_DETAIL, _MOST_DETAIL = 0.24, 0.7
_SIDE, _FEATURES = 112, (20, 30, 92, 102)  # the eyes, nose and mouth in a crop
_MOST_JUDGED = 9


def is_clear(faces: ImageSet, width: float | None) -> bool:
    """Of a track's crops. `width` is the face's in its picture, where that is known."""
    confidence = np.median(faces.columns.get("quality", 1.0))
    if (width or _NARROWEST) < _NARROWEST or confidence < _LEAST_CONFIDENCE:
        return False
    some = faces.frames[:: len(faces) // _MOST_JUDGED + 1]
    return bool(_LEAST_DETAIL <= np.median(list(map(_detail, some))) <= _MOST_DETAIL)


def _detail(crop: Array) -> float:
    """The contrast of its fine structure, over that of its coarse."""
    grey = Image.fromarray(crop).convert("L").resize((_SIDE, _SIDE)).crop(_FEATURES)
    fine, coarse = (np.asarray(grey.filter(ImageFilter.GaussianBlur(r)), float) for r in (1, 3))
    return float((fine - coarse).std() / max(coarse.std(), 1))
