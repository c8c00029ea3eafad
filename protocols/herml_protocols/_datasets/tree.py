"""The user's `<person>/<set>` tree."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._contracts.plans import Source
from .._media.files import (
    clip_source,
    clips_in,
    entries,
    images_in,
    is_image,
    warn_of_left_out,
)
from .._runtime.messages import all_of, leave_out, some_of
from ..hookspecs import Dataset, HermlError, warn


def read_tree(root: Path, takes_files: bool = False) -> Dataset:
    """Each video, folder of frames, `.npy` or photo in a person's folder is a set.

    If it `takes_files`, so is each file beside those folders, which is named for its person.
    """
    left_out: list[Path] = []
    clips = {folder.name: clips_in(folder, left_out) for folder in entries(root) if folder.is_dir()}
    has_folders = any(clips.values())
    files = [clip for clip in clips_in(root, left_out if takes_files else []) if not clip.is_dir()]
    loose = [file for file in files if not (has_folders and _is_contact_sheet(file))]
    for file in loose if takes_files else ():
        clips.setdefault(file.stem, []).append(file)
    if not any(clips.values()):
        others = f" Not named as videos, photos or .npy: {some_of(left_out)}." if left_out else ""
        raise HermlError(
            f"{root} holds no sets. Lay it out as <person>/<video> or <person>/<set>/<frames>."
            + others
        )
    if idle := [name for name, found in clips.items() if not found]:
        warn(f"{len(idle)} folder(s) of {root} hold no set: {some_of(idle)}.")
    if loose and not takes_files:
        names = all_of(file.name for file in loose)
        leave_out(f"{len(loose)} clip(s) of {root} are in no person's folder: {names}.")
    photos = [f"{name}/{p.name}" for name in clips for p in clips[name] if is_image(p)]
    if photos and not takes_files:
        warn(
            f"{len(photos)} photo(s) lie directly in a person's folder, so each is a set of one "
            f"frame: {some_of(photos, 3)}."
        )
    return dataset_of_clips(clips, left_out)


def _is_contact_sheet(path: Path) -> bool:
    return path.suffix == ".png" and "--" in path.name


def dataset_of_clips(clips: Mapping[str, Sequence[Path]], left_out: Sequence[Path] = ()) -> Dataset:
    """One warning names all that is in no set, with what the caller has `left_out`."""
    sources: dict[str, Source] = {}
    people, unused, empty = [], list(left_out), []
    for person, paths in clips.items():
        empty += (imageless := [clip for clip in paths if clip.is_dir() and not images_in(clip)])
        kept = [clip for clip in paths if clip not in imageless]
        for clip, name in zip(kept, _set_names(kept), strict=True):
            if (key := f"{person}/{name}") in sources:
                raise HermlError(f"Two clips give the set {key!r}; one is {clip}. Rename it.")
            sources[key] = clip_source(clip, unused)
            people.append(person)
    if empty and not sources:
        clip_source(empty[0], unused)  # raises, and says what a set's folder must hold
    warn_of_left_out(unused)
    if empty:
        leave_out(f"{len(empty):,} folder(s) hold no image, and are left out: {all_of(empty)}.")
    return Dataset(keys=list(sources), people=people, sources=list(sources.values()))


def _set_names(clips: Sequence[Path]) -> list[str]:
    """A file keeps its suffix only where that tells it from another, as in a Live Photo."""
    stems = [clip.absolute().name if clip.is_dir() else clip.stem for clip in clips]
    uses = Counter(stems)
    return [stem if uses[stem] == 1 else c.name for c, stem in zip(clips, stems, strict=True)]
