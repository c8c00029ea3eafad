"""The user's `<person>/<set>` tree."""

from pathlib import Path

from .._contracts.plans import Source
from .._frames.files import entries, images_in, is_array, is_image
from .._messages import some_of
from ..hookspecs import Dataset, HermlError, warn

_LAYOUT = "Lay the data out as <person>/<set>/<frames>."


def read_tree(root: Path) -> Dataset:
    """Each folder of frames, `.npy` or photo in a person's folder is a set."""
    sources: dict[str, Source] = {}
    people, photos, without_sets = [], [], []
    for person in filter(Path.is_dir, entries(root)):
        clips = [p for p in entries(person) if p.is_dir() or is_array(p) or is_image(p)]
        if not clips:
            without_sets.append(person.name)
        for clip in clips:
            key = f"{person.name}/{clip.name if clip.is_dir() else clip.stem}"
            if key in sources:
                raise HermlError(f"Two entries of {person} give the set {key!r}. Rename one.")
            sources[key] = _source(clip)
            people.append(person.name)
            if is_image(clip):
                photos.append(f"{person.name}/{clip.name}")
    if not sources:
        raise HermlError(f"{root} holds no sets. {_LAYOUT}")
    if without_sets:
        warn(f"{len(without_sets)} folder(s) of {root} hold no set: {some_of(without_sets)}.")
    if photos:
        warn(
            f"{len(photos)} photo(s) lie directly in a person's folder, so each is a set of one "
            f"frame: {some_of(photos, 3)}."
        )
    return Dataset(keys=list(sources), people=people, sources=list(sources.values()))


def _source(clip: Path) -> Source:
    if not clip.is_dir():
        return [clip] if is_image(clip) else clip
    if not (frames := images_in(clip)):
        raise HermlError(f"The set {clip} is empty: it holds no image. {_LAYOUT}")
    return frames
