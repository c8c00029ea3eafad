"""One clip of any kind, read as tracks of an encoder's frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from .._contracts.plans import Loader, Source
from ..hookspecs import Array
from .detectors import NoDetector
from .faces import Face
from .files import is_video
from .images import as_frame, readable_images
from .sources import checked_images, source_array
from .tracking import Track, follow_faces, spread_evenly
from .video import UnreadableVideoError, sample_video


@dataclass
class Report:
    """What went wrong in one clip."""

    notes: list[str] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    searched: bool = False
    """Whether any image of it was searched for faces."""


@dataclass(frozen=True)
class ClipReader:
    detector: NoDetector
    size: tuple[int, int]
    colour: bool
    key: str = ""
    """All that decides what it reads."""

    def tracks(self, key: str, source: Source, report: Report) -> Iterator[Track]:
        """A video or one photo gives a track for each face; other stills give one track."""
        if isinstance(source, Path) and is_video(source):
            yield from self._video_tracks(source, report)
        elif isinstance(source, Loader):
            loaded = source.load(self.size[0] / self.size[1], report.unreadable, report.notes)
            frames = [self._shape(Image.fromarray(f)) if f.ndim > 1 else f for f in loaded]
            report.searched = not source.files
            if frames:
                yield Track(np.array(frames), detections=len(frames))
        elif isinstance(source, np.ndarray | Path):
            array = source_array(key, source)
            if array.ndim <= 2 or array.size == 0:
                yield Track(np.array(array))
            else:
                pictures = map(Image.fromarray, checked_images(key, array))
                yield from self._still_tracks(pictures, len(array), report, in_memory=True)
        else:
            images = readable_images(source, report.unreadable, report.notes)
            yield from self._still_tracks(images, len(source), report, in_memory=False)

    def dominant(self, key: str, source: Source, report: Report) -> Track | None:
        """The most prominent track, if there is any."""
        best, count = None, 0
        for track in self.tracks(key, source, report):
            count += 1
            if best is None or track.prominence > best.prominence:
                best = track
        if best and count > 1:
            span = f", from {best.start:.1f} to {best.end:.1f} s" if best.end else ""
            report.notes.append(f"it has {count} face tracks, and the dominant one is used{span}")
        return best

    def _shape(self, crop: Image.Image) -> Array:
        return as_frame(crop, self.size, self.colour)

    def _video_tracks(self, path: Path, report: Report) -> Iterator[Track]:
        try:
            samples = sample_video(path, self.detector.fps, report.notes)
            yield from follow_faces(samples, self.detector, self._shape)
            report.searched = True
        except UnreadableVideoError as error:
            report.unreadable.append(path)
            report.notes.append(f"it cannot be read as video: {error}")

    def _still_tracks(
        self, images: Iterable[Image.Image], count: int, report: Report, in_memory: bool
    ) -> Iterator[Track]:
        wanted = set(spread_evenly(count, self.detector.max_frames))
        frames, crowded, last = [], 0, None
        for position, image in enumerate(images):
            if position == 0:  # a set is cropped or not as a whole
                report.searched = self.detector.searches(image.size, in_memory)
            if not report.searched:
                frames.append(self._shape(image))
            elif position in wanted:
                pixels = np.asarray(image.convert("RGB"))
                faces = sorted(self.detector.find(pixels), key=lambda face: -face.area)
                if count == 1:
                    for face in faces:
                        yield Track(self._shape(face.crop(pixels))[None], 0, 0, 1, face.width)
                elif faces:
                    crowded += len(faces) > 1
                    last = _continuing(faces, last)
                    frames.append(self._shape(last.crop(pixels)))
        if 2 * crowded > len(frames):
            report.notes.append(
                "most of its images show several faces, and the largest is followed"
            )
        if frames:
            yield Track(np.array(frames), detections=len(frames))


def _continuing(faces: list[Face], last: Face | None) -> Face:
    """The face where the last one was, unless another is clearly larger; largest first."""
    rivals = [face for face in faces if 2 * face.area > faces[0].area]
    return max(rivals, key=last.overlap) if last else faces[0]
