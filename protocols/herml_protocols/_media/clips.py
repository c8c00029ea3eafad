"""One clip of any kind, read as tracks of an encoder's frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from .._contracts.plans import Loader, Source
from .crops import Framing
from .detectors import Detector
from .notes import Report
from .sources import Listed, Stills, Vectors, Video, as_clip
from .stills import StillReader
from .tracking import Track, follow_faces, spread_evenly
from .video import UnreadableVideoError, sample_video


@dataclass(frozen=True)
class ClipReader:
    detector: Detector
    size: tuple[int, int]
    colour: bool
    crop: str = "any"
    key: str = ""
    """All that decides what it reads."""
    asked: frozenset[str] = frozenset()
    """The detector and those of its options that the user named."""

    def tracks(self, key: str, source: Source, report: Report) -> Iterator[Track]:
        """A video or one photo gives a track for each face; other clips give one track."""
        match as_clip(key, source):
            case Video(files=[path]):
                yield from self._video_tracks(path, report)
            case Stills() as stills:
                yield from StillReader(stills, self._detector, self._framing, report).tracks()
            case Listed(loader=loader):
                yield from self._listed_track(key, loader, report)
            case Vectors(array=array):
                yield Track(np.array(array[self._kept(len(array))] if array.ndim == 2 else array))
        if report.searched and (shortfall := self._shortfall()):
            report.notes.append(shortfall)

    def dominant(self, key: str, source: Source, report: Report) -> Track | None:
        """The most prominent track, if there is any."""
        best, count = None, 0
        for track in self.tracks(key, source, report):
            count += 1
            if best is None or track.prominence > best.prominence:
                best = track
        if best and count > 1 and best.end:
            span = f"from {best.start:.1f} to {best.end:.1f} s"
            report.notes.append(f"it has {count} face tracks, and the dominant one is used, {span}")
        elif count > 1:
            report.notes.append("it shows several faces, and the most prominent one is used")
        return best

    @cached_property
    def _detector(self) -> Detector:
        return self.detector.suited_to(self.crop)

    @cached_property
    def _framing(self) -> Framing:
        return Framing(self.size, self.colour, self.crop)

    def _kept(self, count: int) -> list[int]:
        return spread_evenly(count, self.detector.crops_kept(count))

    def _shortfall(self) -> str:
        detector = self._detector
        if detector.shortfall:
            return (
                "faces are found by haar, which misses more of them and cannot align them, because "
                f"YuNet cannot be had. {detector.shortfall}"
            )
        if self.crop == "aligned" and detector.name == "haar" and detector.judges_crops:
            return "faces are found by haar, and so are not aligned as the encoder expects"
        return ""

    def _video_tracks(self, path: Path, report: Report) -> Iterator[Track]:
        try:
            samples = sample_video(path, self._detector.fps, report.notes)
            yield from follow_faces(samples, self._detector, self._framing.of_face)
            report.searched = True
        except UnreadableVideoError as error:
            report.unreadable.append(path)
            report.notes.append(f"it cannot be read as video: {error}")

    def _listed_track(self, key: str, loader: Loader, report: Report) -> Iterator[Track]:
        """Its faces are cut out already, and at most need aligning."""
        loaded = list(loader.load(self.size[0] / self.size[1], report.unreadable, report.notes))
        report.searched = not loader.files
        if loaded and loaded[0].ndim > 1:
            stills = Stills(key, list(map(Image.fromarray, loaded)))
            aligns = self.crop == "aligned" and self._detector.name == "yunet"
            loaded = StillReader(stills, self._detector, self._framing, report).as_crops(aligns)
        elif loaded:
            loaded = [loaded[position] for position in self._kept(len(loaded))]
        if loaded:
            yield Track(np.array(loaded), detections=len(loaded))
