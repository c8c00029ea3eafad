"""The user's `<person>/<set>` tree."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .._contracts.plans import Source
from .._frames.files import clip_source, clips_in, entries, is_image
from .._messages import some_of
from ..hookspecs import Dataset, HermlError, warn


def read_tree(root: Path) -> Dataset:
    """Each video, folder of frames, `.npy` or photo in a person's folder is a set."""
    clips = {folder.name: clips_in(folder) for folder in entries(root) if folder.is_dir()}
    if not any(clips.values()):
        raise HermlError(
            f"{root} holds no sets. Lay it out as <person>/<video> or <person>/<set>/<frames>."
        )
    if idle := [name for name, found in clips.items() if not found]:
        warn(f"{len(idle)} folder(s) of {root} hold no set: {some_of(idle)}.")
    if loose := [path.name for path in clips_in(root) if path.is_file() and not is_image(path)]:
        warn(f"{len(loose)} clip(s) of {root} are in no person's folder: {some_of(loose)}.")
    if photos := [f"{name}/{p.name}" for name in clips for p in clips[name] if is_image(p)]:
        warn(
            f"{len(photos)} photo(s) lie directly in a person's folder, so each is a set of one "
            f"frame: {some_of(photos, 3)}."
        )
    return dataset_of_clips(clips)


def dataset_of_clips(clips: Mapping[str, Sequence[Path]]) -> Dataset:
    sources: dict[str, Source] = {}
    people = []
    for person, paths in clips.items():
        for clip in paths:
            key = f"{person}/{clip.absolute().name if clip.is_dir() else clip.stem}"
            if key in sources:
                raise HermlError(f"Two clips give the set {key!r}; one is {clip}. Rename it.")
            sources[key] = clip_source(clip)
            people.append(person)
    return Dataset(keys=list(sources), people=people, sources=list(sources.values()))
