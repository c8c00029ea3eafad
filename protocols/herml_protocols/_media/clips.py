"""The kinds of clip. Each can be outlined and digested without decoding, and read as tracks."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._contracts.plans import Loader, Source
from .._runtime.messages import some_of
from .._runtime.store import mapped
from ..hookspecs import Array, Context, Dataset, HermlError, ImageSet, warn
from .detection import FaceSearch
from .faces import Framing
from .files import is_image, is_video
from .images import ImageFaults, declared_pixels
from .loaders import ImageFaces
from .read_log import ReadLog
from .sampling import Sample, sampled, timed_pictures
from .stills import Pictures, StillReader
from .tracking import Track, follow_faces, spread_evenly
from .video import UnreadableVideoError, count_samples, is_stream, sample_video

_LEAST_PHOTO_SIDE = 8


def as_clip(key: str, source: Source) -> "Clip":
    """The one place where a source is told apart."""
    if isinstance(source, ImageFaces):
        return Located(key, source.files, source)
    if isinstance(source, Loader):
        return Listed(key, source.files, source)
    if isinstance(source, Path) and (is_video(source) or is_stream(source)):
        return Video(key, [source])
    if not isinstance(source, Path | np.ndarray | ImageSet):
        return Stills(key, [each for each in source if isinstance(each, Path)], source)
    array = load_array(key, source) if isinstance(source, Path) else np.asarray(source)
    kind = HeldVectors if array.ndim <= 2 or array.size == 0 else HeldImages
    return kind(key, (), source if isinstance(source, Path | ImageSet) else ImageSet(array))


def load_array(key: str, path: Path) -> Array:
    try:
        return mapped(path)
    except (OSError, ValueError, EOFError) as error:
        raise HermlError(
            f"Set {key!r}: {path} is not a readable .npy of numbers: {error}"
        ) from None


@dataclass(frozen=True, eq=False)
class Clip(ABC):
    key: str
    files: Sequence[Path]
    """The image or video files that it decodes."""

    is_held = False
    """Whether it is an array already, which no file of features can stand for."""

    @abstractmethod
    def outline(self, search: FaceSearch) -> tuple[int, int]:
        """About how many frames it will give, and their dimension, or 0 for images."""

    @abstractmethod
    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        """A video or one photo gives a track for each face; other clips give one track."""

    @property
    def is_known_to_be_empty(self) -> bool:
        return False

    def longest_side(self) -> int:
        """Of its first picture, in pixels; 0 for vectors, and for what cannot be read."""
        return 0

    def pixels(self) -> int:
        """Of the largest photo that it decodes, by the files' headers."""
        return max((declared_pixels(file) for file in self.files if is_image(file)), default=0)

    def holds(self, frames: Array) -> bool:
        """Whether the dataset keeps these very frames anyway, so that they need no copy."""
        return False

    def digest(self) -> str:
        """Of its content, whatever its files are called."""
        digest = hashlib.sha256()
        for piece in self.content():
            digest.update(piece)
        for path in self.files:
            with suppress(OSError), path.open("rb") as file:  # a fault is named on reading
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def content(self) -> Iterable[bytes]:
        """All but the files."""
        return ()


@dataclass(frozen=True, eq=False)
class Video(Clip):
    previews: bool = False
    """Whether tracks that go on are given too."""
    on_time: Callable[[float], object] | None = None
    """Is told the seconds that have been read."""

    def outline(self, search: FaceSearch) -> tuple[int, int]:
        with suppress(UnreadableVideoError):  # a fault is named on reading
            return min(count_samples(self.files[0], search.fps), search.kept_a_track), 0
        return 0, 0

    def longest_side(self) -> int:
        with suppress(UnreadableVideoError):
            return int(max(next(self.samples(0, [])).image.shape[:2]))
        return 0

    def samples(self, fps: float, notes: list[str]) -> Iterator[Sample]:
        return sample_video(self.files[0], fps, notes)

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        def samples() -> Iterator[Sample]:
            for sample in self.samples(search.fps, log.notes):
                if self.on_time:
                    self.on_time(sample.time)
                yield sample

        try:
            for track in follow_faces(samples(), search, framing, self.previews):
                log.glimpses += track is None
                yield from [track] if track else []
            log.searched = log.is_video = True
        except UnreadableVideoError as error:
            log.unreadable.append(self.files[0])
            log.notes.append(f"it cannot be read as video: {error}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Frames(Video):
    """A video that the caller decodes."""

    pictures: Iterable[Any]
    rate: float

    def samples(self, fps: float, notes: list[str]) -> Iterator[Sample]:
        frames = timed_pictures(self.key, self.pictures, self.rate)
        return sampled(frames, self.rate, 1 / fps if fps else 0.0)


@dataclass(frozen=True, eq=False)
class Stills(Clip):
    pictures: Pictures

    def outline(self, search: FaceSearch) -> tuple[int, int]:
        return search.crops_kept(len(self.pictures)), 0

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        return StillReader(self.key, self.pictures, {}, search, framing, log).tracks()

    def longest_side(self) -> int:
        first = self.pictures[0]
        picture = ImageFaults([]).open(first) if isinstance(first, Path) else first
        return max(picture.size) if isinstance(picture, Image.Image) else 0

    def each_face(
        self, search: FaceSearch, framing: Framing, log: ReadLog, most: int
    ) -> Iterator[tuple[int, Track]]:
        return StillReader(self.key, self.pictures, {}, search, framing, log).each_face(most)

    def content(self) -> Iterable[bytes]:
        for picture in self.pictures:
            if isinstance(picture, Image.Image):
                yield from _pieces(np.asarray(picture.convert("RGBA")))


@dataclass(frozen=True, eq=False)
class HeldVectors(Clip):
    source: ImageSet | Path

    is_held = True

    @property
    def held(self) -> ImageSet:
        """A file is mapped anew each time, since a process can keep only so many open."""
        source = self.source
        return ImageSet(load_array(self.key, source)) if isinstance(source, Path) else source

    def holds(self, frames: Array) -> bool:
        return isinstance(self.source, ImageSet) and frames is self.source.frames

    def outline(self, search: FaceSearch) -> tuple[int, int]:
        frames = self.held.frames
        count, dimension = frames.shape if frames.ndim == 2 else (0, 0)
        return search.crops_kept(count), dimension

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        held = self.held
        if held.frames.ndim == 2:  # any other shape is explained by `Sets`
            held = thinned_set(held, search.max_crops)
        yield Track(ImageSet(np.array(held.frames)) if isinstance(self.source, Path) else held)

    def content(self) -> Iterable[bytes]:
        yield from _pieces(self.held.frames)
        for name, column in self.held.columns.items():
            yield name.encode()
            yield from _pieces(column)


class HeldImages(HeldVectors):
    @property
    def held(self) -> ImageSet:
        given = super().held
        shape = given.frames.shape
        # No frame is four pixels wide, so such an axis holds the colours of one photo.
        is_photo = len(shape) == 3 and shape[2] <= 4 and min(shape[:2]) >= _LEAST_PHOTO_SIDE
        return ImageSet(given.frames[None]) if is_photo and not given.columns else given

    def outline(self, search: FaceSearch) -> tuple[int, int]:
        return search.crops_kept(len(self.held)), 0

    def longest_side(self) -> int:
        return int(max(self.held.frames.shape[1:3]))

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        frames, columns = self.held.frames, self.held.columns
        return StillReader(self.key, frames, columns, search, framing, log).tracks()


@dataclass(frozen=True, eq=False)
class Listed(Clip):
    """One that its protocol reads. Its faces are cut out already, and at most need aligning."""

    loader: Loader

    @property
    def is_known_to_be_empty(self) -> bool:
        return not self.files

    def outline(self, search: FaceSearch) -> tuple[int, int]:
        count, dimension = self.loader.outline()
        return search.crops_kept(count), dimension

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        frames = list(
            self.loader.load(framing.size[0] / framing.size[1], log.unreadable, log.notes)
        )
        log.searched = self.is_known_to_be_empty
        if frames and frames[0].ndim > 1:
            reader = StillReader(self.key, frames, {}, search, framing, log)
            yield from reader.as_crops(align=framing.crop == "aligned" and search.name == "yunet")
        elif frames:
            yield Track(thinned_set(ImageSet(frames), search.max_crops))

    def content(self) -> Iterable[bytes]:
        return [self.loader.settings.encode()]


@dataclass(frozen=True, eq=False)
class Located(Listed):
    """Images whose faces a dataset lists, and so need no detector."""

    loader: ImageFaces

    def tracks(self, search: FaceSearch, framing: Framing, log: ReadLog) -> Iterator[Track]:
        kept = spread_evenly(len(self.files), search.crops_kept(len(self.files)))
        if faces := self.loader.cut(kept, framing, log.unreadable, log.notes):
            yield Track(faces)


def thinned_set(frames: ImageSet, most: int) -> ImageSet:
    return frames.take(spread_evenly(len(frames), most)) if 0 < most < len(frames) else frames


def _pieces(array: Array) -> Iterable[bytes]:
    return f"{array.dtype}{array.shape}".encode(), array.tobytes()


def digest_sets(dataset: Dataset, used: Sequence[int], ctx: Context) -> dict[int, str]:
    """Each used set's, by its position. Also names copies of a set."""
    with ctx.progress("Checking files", len(used)) as advance:

        def digest_one(position: int) -> tuple[str, bool]:
            clip = as_clip(dataset.keys[position], dataset.sources[position])
            advance(1)
            return clip.digest(), clip.is_known_to_be_empty

        found = dict(zip(used, ctx.map_here(digest_one, used), strict=True))
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[position]}"
        for position, (digest, is_empty) in found.items()
        if (first := first_with.setdefault(digest, position)) != position and not is_empty
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    return {position: digest for position, (digest, _) in found.items()}


def digest_dataset(dataset: Dataset, digests: Mapping[int, str]) -> str:
    """A digest of some sets' keys, people and content."""
    listing = [(dataset.keys[i], dataset.people[i], digest) for i, digest in digests.items()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
