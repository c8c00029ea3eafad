"""Still pictures, however they arrive: whether they are cropped already, and their faces."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median, mode
from typing import Any

import numpy as np
from PIL import Image

from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Face, HermlError, ImageSet
from .clips import Cropping, ReadLog
from .detection import FaceSearch
from .faces import Framing, box_within, centre, misalignment, overlap, portrait_of
from .images import ImageFaults, as_shown, picture_of
from .quality import promise_of
from .tracks import BestShots, Track, confidences_of, spread_evenly

Pictures = Sequence[Path | Image.Image | Array] | Array

# Of a picture's longer side. Up to the first, there is no room for a face and its surroundings.
# Above the second, pictures are always searched.
SURELY_CROPPED, _LARGEST_CROP = 64, 256
# The face's side over the picture's: up to 0.54 in LFW's portraits, and from 0.67 in their crops.
_FILLS_A_CROP = 0.62
# `misalignment` is about 0.03 in aligned crops, and 0.08 in Haar's boxes.
_ALIGNED_WITHIN = 0.06
_PICTURES_JUDGED = 7
NEARLY_AS_PROMINENT = 0.8
"""A face with this share of the leader's prominence could as well be the one that is meant."""


@dataclass(eq=False)
class _Picture:
    position: int
    image: Image.Image
    search: FaceSearch
    # No cached_property: in Python 3.11, one lock would make the threads search in turn.
    _colour: Image.Image | None = None
    _faces: list[Face] | None = None

    @property
    def colour(self) -> Image.Image:
        if self._colour is None:
            self._colour = self.image if self.image.mode == "RGB" else self.image.convert("RGB")
        return self._colour

    @property
    def faces(self) -> list[Face]:
        """The most prominent first."""
        if self._faces is None:
            found = self.search.detector.find(np.asarray(self.colour))
            self._faces = sorted(found, key=lambda face: -self.prominence(face))
        return self._faces

    def look_closer(self) -> bool:
        """Whether a small picture may show a face. A faint one counts from now on."""
        if not self.faces:
            faint = self.search.faint_faces(np.asarray(self.colour))
            if faint is None:
                return True
            self._faces = list(faint)
        return bool(self._faces)

    def prominence(self, face: Face) -> float:
        """A photo's subject is large and central: a face in a corner counts as half its size."""
        middle = complex(*self.image.size) / 2
        offset = min(1.0, abs(centre(face) - middle) / abs(middle))
        if self.search.subject == "central":
            return 1 - offset
        return face.width * (1 - offset / 2) if self.search.thorough else face.width

    def box(self, face: Face) -> list[float]:
        return [0.0, *box_within(face, self.image.size)]

    def cropping(self, framing: Framing) -> Cropping:
        if not self.faces:
            return Cropping.FACELESS
        face, size = self.faces[0], self.image.size
        if face.area < _FILLS_A_CROP**2 * size[0] * size[1]:
            return Cropping.LOOSE
        if framing.crop != "aligned" or face.landmarks is None or size == framing.size:
            return Cropping.CROPPED
        is_aligned = misalignment(face.landmarks, size) < _ALIGNED_WITHIN
        return Cropping.CROPPED if is_aligned else Cropping.UNALIGNED


@dataclass(eq=False)
class StillReader:
    """Reads one clip, which is cropped or not as a whole."""

    key: str
    pictures: Pictures
    columns: Mapping[str, Array]
    search: FaceSearch
    framing: Framing
    log: ReadLog
    _judged: dict[int, _Picture | None] = field(default_factory=dict)
    """Kept, so that no picture is decoded or searched twice."""

    def __post_init__(self) -> None:
        self._faults, self._takes_faint_faces = ImageFaults(self.log.unreadable), False

    def tracks(self) -> Iterator[Track]:
        """One photo gives a track for each face. Several give one track."""
        self.log.searched = self._needs_search()
        if not self.log.searched:
            yield from self.as_crops(align=self.log.cropping == Cropping.UNALIGNED)
        else:
            is_photo = len(self.pictures) == 1
            yield from self._faces(1) if is_photo else self._one_subject()
        self.log.notes += self._faults.notes()

    def each_face(self, most: int) -> Iterator[Track]:
        """A track for every face of so many pictures, or for every crop."""
        self.log.searched = self._needs_search()
        if self.log.searched:
            yield from self._faces(most)
        else:
            for position, crop in self._crops(align=self.log.cropping == Cropping.UNALIGNED):
                yield self._track({position: crop}, {})
        self.log.notes += self._faults.notes()

    def as_crops(self, align: bool) -> Iterator[Track]:
        """With a frame for every picture, even one in which no face can be found to align."""
        if frames := dict(self._crops(align)):
            yield self._track(frames, {})

    def _crops(self, align: bool) -> Iterator[tuple[int, Array]]:
        for each in self._readable(self.search.crops_kept(len(self.pictures))):
            if align and each.faces:
                yield each.position, self.framing.of_face(each.colour, each.faces[0])
            else:
                yield each.position, self.framing.of_whole(each.image)

    def _needs_search(self) -> bool:
        search, count = self.search, len(self.pictures)
        if not search.finds_faces:
            return False
        positions = spread_evenly(count, _PICTURES_JUDGED if search.judges_crops else 1)
        sample = list(filter(None, map(self._open_once, positions)))
        sample = sample or list(islice(filter(None, map(self._open_once, range(count))), 1))
        if not sample or not search.judges_crops:
            return bool(sample)
        side = median(max(each.image.size) for each in (sample if search.thorough else sample[:1]))
        if side > _LARGEST_CROP:
            return True
        cropping = self._cropping_of(sample) if side > SURELY_CROPPED else Cropping.TINY
        # An array of thumbnails is somebody's crops, but a file may be a distant scene, or an icon.
        is_file = not isinstance(self.pictures, np.ndarray)
        if self.framing.crop != "any" and (
            cropping == Cropping.FACELESS or (cropping == Cropping.TINY and is_file)
        ):
            if not sum(each.look_closer() for each in sample):
                return True  # a face network would still give a vector, much like any other blank's
            if self._cropping_of(sample) == Cropping.LOOSE:
                cropping, self._takes_faint_faces = Cropping.LOOSE, True
        if search.thorough:
            self.log.cropping = cropping
        elif cropping == Cropping.LOOSE:
            self.log.notes.append(
                "it does not look cropped, but is taken whole, as all small pictures are under "
                "thorough=false. To have faces cut out, fit and enrol again without that option"
            )
        return self.log.cropping == Cropping.LOOSE

    def _cropping_of(self, sample: Sequence[_Picture]) -> Cropping | None:
        try:
            croppings = [each.cropping(self.framing) for each in sample]
        except HermlError as error:  # crops must stay readable without OpenCV
            self.log.notes.append(f"it is taken as cropped, without a check. {error}")
            return None
        # A few false alarms within crops must not cost a clip all its other pictures.
        if 2 * croppings.count(Cropping.LOOSE) >= len(croppings):
            return Cropping.LOOSE
        return mode(
            [k for k in croppings if k not in (Cropping.LOOSE, Cropping.FACELESS)]
            or [Cropping.FACELESS]
        )

    def _faces(self, most: int) -> Iterator[Track]:
        """Each picture's most prominent face comes first."""
        for photo in self._readable(most):
            for face in photo.faces:
                crop = self.framing.of_face(photo.colour, face)
                yield replace(
                    self._track({photo.position: crop}, confidences_of([face])),
                    prominence=photo.prominence(face),
                    found=[face],
                    boxes=np.array([photo.box(face)]),
                    portraits=[portrait_of(photo.colour, face)],
                )

    def _one_subject(self) -> Iterator[Track]:
        frames, followed, counts, boxes = {}, list[Face](), [], []
        portraits, contested = BestShots[Image.Image](1), 0
        for each in self._readable(self.search.max_frames):
            counts.append(len(faces := each.faces))
            if len(faces) > 1:
                first, second = map(each.prominence, faces[:2])
                contested += second >= NEARLY_AS_PROMINENT * first
            if faces:
                # The face where the last one was, unless another is clearly larger.
                near = [face for face in faces if 2 * face.area > faces[0].area]
                followed.append(
                    max(near, key=partial(overlap, followed[-1])) if followed else faces[0]
                )
                frames[each.position] = self.framing.of_face(each.colour, followed[-1])
                boxes.append(each.box(face := followed[-1]))
                portraits.offer(partial(portrait_of, each.colour, face), promise_of(face))
        self.log.is_ambiguous = 2 * contested > len(frames)
        if 2 * sum(count > 1 for count in counts) > len(frames):
            self.log.notes.append(
                "most of its images show several faces, and the most prominent is followed"
            )
        if frames and 0 in counts:
            self.log.notes.append(f"{counts.count(0)} image(s) show no face, and are left out")
        if frames:
            track = self._track(frames, confidences_of(followed))
            yield replace(track, boxes=np.array(boxes), found=followed, portraits=portraits.best())

    def _track(self, frames: Mapping[int, Array], found: Mapping[str, Any]) -> Track:
        """The clip's own columns come before those `found` by the detector."""
        own = {name: column[list(frames)] for name, column in self.columns.items()}
        faces = ImageSet(np.array([*frames.values()]), **{**found, **own})
        return Track(faces, detections=len(frames), pictures=np.array(list(frames)))

    def _readable(self, most: int) -> Iterator[_Picture]:
        """Of so many pictures, spread over the clip."""
        for position in spread_evenly(len(self.pictures), most):
            raise_if_cancelled()
            picture = self._judged[position] if position in self._judged else self._open(position)
            if picture and self._takes_faint_faces:
                picture.look_closer()
            if picture:
                yield picture

    def _open_once(self, position: int) -> _Picture | None:
        if position not in self._judged:
            self._judged[position] = self._open(position)
        return self._judged[position]

    def _open(self, position: int) -> _Picture | None:
        match self.pictures[position]:
            case Path() as path:
                image = self._faults.open(path)
            case Image.Image() as held:
                image = as_shown(held)
            case array:
                image = picture_of(self.key, array)
        return _Picture(position, image, self.search) if image else None
