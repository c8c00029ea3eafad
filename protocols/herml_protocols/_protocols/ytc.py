"""YouTube Celebrities. It has no official splits, so trials are drawn as the paper describes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..hookspecs import Dataset, EvaluationProtocol, HermlError, Indices, Plan, SplitRequest
from ..toolkit import Source, entries, is_video, plan_of_roles, read_roles
from .audit import GIVEN_SPLITS, Audit, frames_in, has_content, refuse_options
from .own import Roles

_CLIPS, _PEOPLE, _TRIALS = 1910, 47, 10
_GALLERY, _PROBES = 3, 6
# The running number, the person's source video, the clip within it, and the person.
_NAME = re.compile(r"(\d{4})_(\d{2})_\d{3}_([a-z]+(?:_[a-z]+)+)", re.I)


@dataclass(frozen=True)
class _Clip:
    key: str
    source: Source | None
    person: str
    number: int | None = None
    video: int | None = None


@dataclass(frozen=True)
class YouTubeCelebrities(EvaluationProtocol):
    disjoint: bool
    partial: bool

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        audit = Audit("ytc", data, splits, self.partial)
        clips = self._checked(splits.features or data, audit)
        dataset = Dataset(
            keys=[clip.key for clip in clips],
            people=[clip.person for clip in clips],
            sources=[clip.source for clip in clips if clip.source is not None],
        )
        if splits.file:
            refuse_options(GIVEN_SPLITS, disjoint=self.disjoint)
            folds = read_roles(splits.file, dataset, splits.folds)
        else:
            random, videos = np.random.default_rng(splits.seed), np.array([c.video for c in clips])
            trials = range(1, (splits.folds or _TRIALS) + 1)
            folds = {str(trial): self._draw(dataset, videos, random) for trial in trials}
        plan = replace(
            plan_of_roles(dataset, folds, "YTC"),
            detector={"fps": 0, "max_frames": 400},
            about="Gallery and probes come from different source videos." * self.disjoint,
        )
        sizes = {(len(roles["gallery"]), len(roles["probe"])) for roles in folds.values()}
        as_in_the_paper = len(folds) == _TRIALS and sizes == {
            (_PEOPLE * _GALLERY, _PEOPLE * _PROBES)
        }
        return audit.marked(plan, as_in_the_paper and not self.disjoint)

    def _checked(self, root: Path, audit: Audit) -> list[_Clip]:
        found = list(_clips_below(root, root))
        if named := [clip for clip in found if clip.number is not None]:
            found = sorted(named, key=lambda clip: clip.number or 0)
        clips = [clip for clip in found if clip.source is not None]
        if not clips:
            raise HermlError(
                f"{root} holds no YTC clips: videos, folders of crops or .npy files named like "
                "0001_01_001_adam_sandler, or a <person>/<clip>/<frames> tree."
            )
        first_with: dict[object, str] = {}
        for clip in clips:
            identity = clip.key if clip.number is None else clip.number
            if identity in first_with:
                audit.fault(f"One clip is there twice: {first_with[identity]} and {clip.key}.")
            first_with[identity] = clip.key
        n_people = len({clip.person for clip in clips})
        if named:
            audit.lacks("clip(s)", (f"{n:04}" for n in range(1, _CLIPS + 1) if n not in first_with))
        elif (len(clips), n_people) != (_CLIPS, _PEOPLE):
            audit.incomplete(
                f"There are {len(clips):,} clips of {n_people} people, not {_CLIPS:,} of {_PEOPLE}."
            )
        if self.disjoint and not named:
            audit.fault("disjoint=true needs YTC's own clip names, which tell the source video.")
        audit.close()
        return clips

    def _draw(self, dataset: Dataset, videos: Indices, random: np.random.Generator) -> Roles:
        gallery, probes = set(), set()
        for clips in map(random.permutation, dataset.sets_by_person()):
            # In a partial copy, a person's few clips are shared in the same proportion.
            size = min(_GALLERY, -(-len(clips) * _GALLERY // (_GALLERY + _PROBES)))
            enrolled, rest = clips[:size], clips[size:]
            if self.disjoint:
                names, counts = np.unique(videos[clips], return_counts=True)
                fits = (counts >= _GALLERY) & (len(clips) - counts >= _PROBES)
                in_video = videos[clips] == random.choice(names[fits] if fits.any() else names)
                enrolled, rest = clips[in_video][:_GALLERY], clips[~in_video]
            gallery.update(enrolled.tolist())
            probes.update(rest[:_PROBES].tolist())
        if not probes:
            what = "clips from two source videos" if self.disjoint else "two clips"
            raise HermlError(f"No clip is left as a probe: nobody has {what}.")
        return {"train": gallery, "gallery": gallery, "probe": probes}


def _clips_below(root: Path, folder: Path) -> Iterator[_Clip]:
    """Clips with YTC's names at either of two levels, and any others in a person's folder."""
    for path in entries(folder):
        if not ((is_folder := path.is_dir()) or is_video(path) or path.suffix.lower() == ".npy"):
            continue
        name = path.name if is_folder else path.stem
        match = _NAME.fullmatch(name)
        if folder is root and not match:
            yield from _clips_below(root, path) if is_folder else ()
            continue
        key = (folder / name).relative_to(root).as_posix()
        source = frames_in(path) if is_folder else path if has_content(path) else None
        if match:
            yield _Clip(key, source, match[3].lower(), int(match[1]), int(match[2]))
        else:
            yield _Clip(key, source, folder.name)
