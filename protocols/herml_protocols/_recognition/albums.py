"""Several pictures in one clip: one person's frames, or photos of several people."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._media.clips import Stills, thinned_set
from .._media.encoding import unit_length
from .._media.faces import is_clear
from .._media.read_log import Look, ReadLog
from .._media.stills import NEARLY_AS_PROMINENT
from .._media.tracking import Track
from ..hookspecs import Floats, ImageSet, Indices, Mask
from .fitted import Fitted
from .linkage import Linkage

# Looser than for a name: the pictures were given together, so one person is the likelier case.
_FAR = 0.05


class Sitter(NamedTuple):
    """One person of such a clip."""

    track: Track
    """With vectors for its frames."""
    pictures: Indices
    is_bystander: bool
    """Whether they are only ever beside a more prominent face."""


def people_in(clip: Stills, fitted: Fitted, log: ReadLog) -> list[Sitter]:
    """In the order of their first pictures. All are read only if a sample shows several people."""
    search, count = fitted.reader.search, len(clip.pictures)
    found = _people_in(clip, fitted, log, search.max_frames)
    if log.searched and count > search.max_frames and sum(not s.is_bystander for s in found) > 1:
        vars(log).update(vars(ReadLog()))
        found = _people_in(clip, fitted, log, count)
    return found


def _people_in(clip: Stills, fitted: Fitted, log: ReadLog, most: int) -> list[Sitter]:
    reader, seen, faces = fitted.reader, list[tuple[int, Track]](), list[ImageSet]()
    clear, shares, leading = [], [], dict[int, float]()
    for picture, track in clip.each_face(reader.search, reader.framing, log, most):
        width = float(track.boxes[0, 3]) if len(track.boxes) else None
        clear.append(log.look != Look.TINY and is_clear(track.faces, width))
        top = leading.setdefault(picture, track.prominence)
        shares.append(track.prominence / top if top else 1.0)
        faces.append(track.faces)
        seen.append(
            (
                picture,
                track if len(seen) < reader.search.max_frames else replace(track, portraits=()),
            )
        )
    if not seen:
        return []
    pictures, is_subject = (
        np.array([picture for picture, _ in seen]),
        np.array(shares) >= NEARLY_AS_PROMINENT,
    )
    vectors = fitted.encoded(
        ImageSet(np.concatenate([each.frames for each in faces])), clip.key
    ).frames
    people = persons_of(vectors, pictures, np.array(clear), fitted)
    sitters = []
    for person in dict.fromkeys(people[people >= 0].tolist()):
        rows = np.flatnonzero(people == person)
        track = _joined(
            [seen[row][1] for row in rows], vectors[rows], reader.search.max_frames * log.searched
        )
        sitters.append(Sitter(track, pictures[rows], not is_subject[rows].any()))
    return sitters


def persons_of(vectors: Floats, pictures: Indices, clear: Mask, fitted: Fitted) -> Indices:
    """Each face's person, or -1. A picture's most prominent face comes first.

    Only clear faces tell people apart. A poor one joins the nearest person, if it is the leader.
    """
    units, people = unit_length(vectors), np.full(len(vectors), -1)
    leads = np.diff(pictures, prepend=-1) != 0
    if not (clear & leads).any():
        return np.where(leads, 0, people)
    within, prior = pictures[clear], fitted.prior(units)
    linkage = Linkage(units[clear], lambda row: within == within[row])
    one = np.zeros(len(within), np.intp)
    people[clear] = linkage.cut(linkage.settle(lambda g: prior.threshold(_FAR, g.max() + 1), one))
    subjects = np.unique(people[clear & leads])
    means = unit_length(np.array([units[people == person].sum(0) for person in subjects]))
    people[leads & ~clear] = subjects[(units[leads & ~clear] @ means.T).argmax(axis=1)]
    return people


def _joined(tracks: Sequence[Track], vectors: Floats, most: int) -> Track:
    """Tracks of one picture each, as one."""
    names = tracks[0].faces.columns
    columns = {name: np.concatenate([t.faces.columns[name] for t in tracks]) for name in names}
    best = max(tracks, key=lambda track: (len(track.portraits), track.prominence))
    return Track(
        thinned_set(ImageSet(vectors, **columns), most),
        detections=len(tracks),
        boxes=np.concatenate([track.boxes for track in tracks]),
        portraits=best.portraits or [Image.fromarray(best.faces.frames[0])],
    )
