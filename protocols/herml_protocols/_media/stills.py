"""Still pictures, however they arrive: whether they are cropped already, and their faces."""

from collections.abc import Iterator, Sequence
from statistics import median, mode

import numpy as np
from PIL import Image

from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, HermlError
from .crops import Framing
from .detectors import Detector
from .faces import Face
from .images import ImageFaults
from .notes import Look, Report
from .sources import Stills
from .tracking import Track, spread_evenly

# Of a picture's longer side. Up to the first, there is no room for a face and its surroundings.
# Above the second, pictures are always searched.
_SURELY_CROPPED, _LARGEST_CROP = 64, 256
# The face's side over the picture's: up to 0.54 in LFW's portraits, and from 0.67 in their crops.
_FILLS_A_CROP = 0.62
# `Face.misalignment` is about 0.03 in aligned crops, and 0.08 in Haar's boxes.
_ALIGNED_WITHIN = 0.06
_PICTURES_JUDGED = 7


class StillReader:
    """Reads one clip, which is cropped or not as a whole."""

    def __init__(self, clip: Stills, detector: Detector, framing: Framing, report: Report) -> None:
        self._clip, self._detector, self._framing, self._report = clip, detector, framing, report
        self._faults = ImageFaults(report.unreadable)
        # What judging the clip has read and found, so that neither is done twice.
        self._judged: dict[int, Image.Image | None] = {}
        self._found: dict[int, list[Face]] = {}

    def tracks(self) -> Iterator[Track]:
        """One photo gives a track for each face. Several give one track."""
        self._report.searched = self._needs_search()
        if not self._report.searched:
            frames = self.as_crops(align=self._report.look == Look.UNALIGNED)
        elif len(self._clip) == 1:
            frames = []
            yield from self._each_face()
        else:
            frames = self._subject_in_each()
        self._report.notes += self._faults.notes()
        if frames:
            yield Track(np.array(frames), detections=len(frames))

    def as_crops(self, align: bool) -> list[Array]:
        """A frame for every picture, even one in which no face can be found to align."""
        frames = []
        for picture in self._pictures(self._detector.crops_kept(len(self._clip))):
            faces = self._faces(picture) if align else []
            frames.append(
                self._cut(picture, faces[0]) if faces else self._framing.of_whole(picture)
            )
        return frames

    def _needs_search(self) -> bool:
        detector = self._detector
        if not detector.judges_crops:
            return detector.finds_faces and self._has_pictures()
        positions = spread_evenly(len(self._clip), _PICTURES_JUDGED)
        self._judged = {position: self._clip.read(position, self._faults) for position in positions}
        sample = [picture for picture in self._judged.values() if picture]
        if not sample and not self._has_pictures():
            return False
        sample = sample or [picture for picture in self._judged.values() if picture]
        side = median(max(p.size) for p in (sample if detector.thorough else sample[:1]))
        if not _SURELY_CROPPED < side <= _LARGEST_CROP:
            return side > _LARGEST_CROP
        look = self._look_of(sample)
        if detector.thorough:
            self._report.look = look
        elif look == Look.LOOSE:
            self._report.notes.append(
                "it does not look cropped, but is taken whole, as all small pictures are under "
                "thorough=false. To cut its face out, give --detector auto:thorough=true"
            )
        return self._report.look == Look.LOOSE

    def _has_pictures(self) -> bool:
        for position in range(len(self._clip)):
            if position not in self._judged:
                self._judged[position] = self._clip.read(position, self._faults)
            if self._judged[position]:
                return True
        return False

    def _look_of(self, sample: Sequence[Image.Image]) -> Look | None:
        try:
            looks = [self._look_of_one(picture) for picture in sample]
        except HermlError as error:  # crops must stay readable without OpenCV
            self._report.notes.append(f"it is taken as cropped, without a check. {error}")
            return None
        seen = [look for look in looks if look != Look.FACELESS]
        # A few false alarms within crops must not cost a clip all its other pictures.
        if 2 * seen.count(Look.LOOSE) >= len(looks):
            return Look.LOOSE
        return mode([look for look in seen if look != Look.LOOSE] or [Look.FACELESS])

    def _look_of_one(self, picture: Image.Image) -> Look:
        faces = self._found[id(picture)] = self._faces(picture)
        if not faces:
            return Look.FACELESS
        if faces[0].area < _FILLS_A_CROP**2 * picture.width * picture.height:
            return Look.LOOSE
        can_align = self._framing.crop == "aligned" and faces[0].landmarks is not None
        if can_align and picture.size != self._framing.size:
            is_aligned = faces[0].misalignment(picture.size) < _ALIGNED_WITHIN
            return Look.CROPPED if is_aligned else Look.UNALIGNED
        return Look.CROPPED

    def _each_face(self) -> Iterator[Track]:
        for picture in self._pictures(1):
            for face in self._faces(picture):
                yield Track(
                    self._cut(picture, face)[None], 0, 0, 1, self._prominence(face, picture)
                )

    def _subject_in_each(self) -> list[Array]:
        frames, crowded, faceless, last = [], 0, 0, None
        for picture in self._pictures(self._detector.max_frames):
            if not (faces := self._faces(picture)):
                faceless += 1
                continue
            crowded += len(faces) > 1
            # The face where the last one was, unless another is clearly larger.
            rivals = [face for face in faces if 2 * face.area > faces[0].area]
            last = max(rivals, key=last.overlap) if last else faces[0]
            frames.append(self._cut(picture, last))
        if 2 * crowded > len(frames):
            self._report.notes.append(
                "most of its images show several faces, and the most prominent is followed"
            )
        if frames and faceless:
            self._report.notes.append(f"{faceless} image(s) show no face, and are left out")
        return frames

    def _pictures(self, most: int) -> Iterator[Image.Image]:
        """Those that can be read, of so many that are spread over the clip."""
        for position in spread_evenly(len(self._clip), most):
            raise_if_cancelled()
            if position not in self._judged:
                picture = self._clip.read(position, self._faults)
            else:
                picture = self._judged[position]
            if picture:
                yield picture

    def _faces(self, picture: Image.Image) -> list[Face]:
        """The most prominent first."""
        if id(picture) in self._found:
            return self._found[id(picture)]
        faces = self._detector.find(np.asarray(picture.convert("RGB")))
        return sorted(faces, key=lambda face: -self._prominence(face, picture))

    def _prominence(self, face: Face, picture: Image.Image) -> float:
        """A photo's subject is large and central: a face in a corner counts as half its size."""
        middle = complex(*picture.size) / 2
        offset = min(1.0, abs(face.centre - middle) / abs(middle))
        return face.width * (1 - offset / 2) if self._detector.thorough else face.width

    def _cut(self, picture: Image.Image, face: Face) -> Array:
        return self._framing.of_face(np.asarray(picture.convert("RGB")), face)
