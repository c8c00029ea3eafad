"""The frames that an encoder takes: which part of a picture, at what size, and in what colours."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..hookspecs import Array, Encoder, Face, HermlError
from .faces import crop_face
from .images import as_frame

_CROPS = ("any", "aligned", "loose")
LOOSE_MARGIN = 0.3  # of the face's side, all round
NARROW_ASPECT = 96 / 112  # SphereFace's and CosFace's crop: the middle of the aligned square


@dataclass(frozen=True)
class Framing:
    size: tuple[int, int]
    colour: bool
    crop: str = "any"
    """As `Encoder` describes it."""

    @classmethod
    def of(cls, encoder: Encoder) -> "Framing":
        encoder = encoder
        if encoder.face_crop not in _CROPS:
            raise HermlError(
                f"An encoder's face_crop is one of {_CROPS}, not {encoder.face_crop!r}."
            )
        return cls(encoder.size, encoder.colour, encoder.face_crop)

    def of_face(self, whole: Image.Image, face: Face) -> Array:
        picture = crop_face(whole, face, LOOSE_MARGIN if self.crop == "loose" else 0.0)
        if self.crop == "aligned" and self.size[0] / self.size[1] == NARROW_ASPECT:
            trim = round(picture.width * (1 - NARROW_ASPECT) / 2)
            picture = picture.crop((trim, 0, picture.width - trim, picture.height))
        return as_frame(picture, self.size, self.colour)

    def of_whole(self, picture: Image.Image) -> Array:
        """A picture that is cropped already."""
        if self.crop != "loose":
            return as_frame(picture, self.size, self.colour)
        across, down = (round(side * LOOSE_MARGIN / (1 + 2 * LOOSE_MARGIN)) for side in self.size)
        inner = as_frame(picture, (self.size[0] - 2 * across, self.size[1] - 2 * down), self.colour)
        return np.pad(inner, [(down, down), (across, across), (0, 0)][: inner.ndim])
