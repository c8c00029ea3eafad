"""What users pass as clips and as labelled data."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from statistics import mode
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from .._contracts.plans import Source
from .._datasets.matlab import MatlabCells
from .._datasets.own import read_own_data
from .._datasets.rows import namesake
from .._datasets.tree import dataset_of_clips, read_tree
from .._media.clips import load_array
from .._media.files import clip_source, clips_in, is_array, is_image, is_video
from .._media.images import picture_of
from .._media.video import is_stream
from .._runtime.messages import leave_out
from ..hookspecs import Array, Dataset, HermlError, ImageSet, Sets

AnyClip: TypeAlias = (
    str | Path | Array | ImageSet | Image.Image | Sequence[str | Path | Array | Image.Image]
)
"""A video, a photo, a folder of frames, an `.npy`, what an `.npy` would hold, or pictures."""
_ONE_CLIP = str | Path | np.ndarray | ImageSet | Image.Image
Data: TypeAlias = str | Path | Mapping[str, Iterable[AnyClip]]
"""A `<person>/<clip>` tree, an `.npz`, MATLAB cells, or each person's clips."""


def listed(clips: AnyClip | Iterable[AnyClip]) -> list[Any]:
    return [clips] if isinstance(clips, _ONE_CLIP) else list(clips)


def named_source(position: int, clip: AnyClip, streams: bool = False) -> tuple[str, Source]:
    """A clip under its path as given, or an array under its position.

    `streams` admits `-` and named pipes, for a caller that reads each clip only once.
    """
    if not isinstance(clip, str | Path):
        return str(position), _held_source(str(position), clip)
    if not is_stream(path := Path(clip)):
        return str(clip), clip_source(path)
    if not streams:
        raise HermlError(f"{path} is a stream, and here a clip must be a file.")
    return str(clip), path


def _held_source(key: str, clip: Any) -> Source:
    if isinstance(clip, ImageSet):
        return clip
    if isinstance(clip, Image.Image):
        return [clip]
    if isinstance(clip, list | tuple) and any(
        isinstance(f, str | Path | Image.Image) for f in clip
    ):
        return [_picture(key, frame) for frame in clip]
    try:
        return np.asarray(clip)
    except ValueError:  # frames of unequal size
        if any(np.ndim(frame) < 2 for frame in clip):
            raise HermlError(f"Set {key!r} has frames of unequal length.") from None
        return [_picture(key, frame) for frame in clip]


def _picture(key: str, frame: Any) -> Path | Image.Image:
    if isinstance(frame, str | Path):
        return Path(frame)
    return frame if isinstance(frame, Image.Image) else picture_of(key, np.asarray(frame))


def labelled(data: Data | AnyClip, name: str | None = None, for_gallery: bool = False) -> Dataset:
    """The sets of `data`. With a `name`, it is one clip or a folder of clips of that person."""
    if name is not None:
        if not name.strip() or isinstance(data, Mapping):
            raise HermlError("A name must not be blank, and goes with one person's clips.")
        if not isinstance(data, str | Path):
            return labelled({name: [data]})
        return dataset_of_clips({name: _clips_of_one_person(Path(data))})
    if isinstance(data, Mapping):
        sets = [
            (f"{person}/{key}", str(person), source)
            for person, clips in data.items()
            for key, source in starmap(named_source, enumerate(listed(clips)))
        ]
        if not sets:
            raise HermlError("No clips were given.")
        keys, people, sources = zip(*sets, strict=True)
        return Dataset(keys=keys, people=people, sources=sources)
    if not isinstance(data, str | Path) or (_is_one_clip(Path(data)) and not namesake(Path(data))):
        raise HermlError("One clip does not say whose it is. To enrol it, give --name PERSON.")
    if Path(data).is_dir():
        return read_tree(Path(data), for_gallery)
    return read_own_data(Path(data), MatlabCells())


def of_strangers(data: Data) -> Dataset:
    """Other people's clips, in any form that `enroll` takes."""
    if isinstance(data, str | Path) and _is_one_clip(Path(data)) and not namesake(Path(data)):
        raise HermlError(f"--strangers takes many people's clips, and {data} is one clip.")
    return labelled(data, for_gallery=True)


def sound_part(dataset: Dataset, dimension: int | None = None) -> Dataset:
    """Less the `.npy` files that hold no set of vectors of this dimension, or of the usual one."""
    widths, faults = dict[int, int](), dict[int, HermlError]()
    for position, (key, source) in enumerate(zip(dataset.keys, dataset.sources, strict=True)):
        if isinstance(source, Path) and is_array(source):
            try:
                if (array := load_array(key, source)).ndim <= 2:
                    widths[position] = Sets([array], [key]).dimension
            except HermlError as error:
                faults[position] = error
    usual = dimension or mode(widths.values() or [0])
    for position, width in widths.items():
        if width != usual:
            key = dataset.keys[position]
            faults[position] = HermlError(
                f"{key} has {width} values a frame, and the model takes {usual}."
            )
    if len(faults) == len(dataset.keys):
        raise faults[0]
    for position in sorted(faults):
        leave_out(f"{faults[position]} It is left out.")
    kept = [position for position in range(len(dataset.keys)) if position not in faults]
    return Dataset(
        keys=[dataset.keys[position] for position in kept],
        people=[dataset.people[position] for position in kept],
        sources=[dataset.sources[position] for position in kept],
    )


def _is_one_clip(path: Path) -> bool:
    return path.is_file() and (is_video(path) or is_image(path) or is_array(path))


def _clips_of_one_person(path: Path) -> list[Path]:
    clips = clips_in(path) if path.is_dir() else []
    return [path] if all(map(is_image, clips)) else clips
