"""`extract`: the faces of each clip, as files that people can look at and other commands read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from .._datasets.tree import dataset_of_clips, read_tree
from .._media.clips import Clip, ReadLog, clips_of
from .._media.encoding import encode_sets
from .._media.files import clips_in, entries, is_clip, is_video
from .._media.reader import Reader
from .._media.scanning import scan
from .._media.tracks import Track, most_prominent
from .._plugins.host import Host, Options
from .._runtime.owned import OwnedFolder
from ..hookspecs import Dataset, HermlError, single_threaded_blas
from .drawing import contact_sheet

_CROP_SIZE = "128x128"
_MOST_TRACKS_SHOWN = 12


@single_threaded_blas()
def extract(
    videos: str | Path, out: str | Path, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Write each clip's dominant track to `out/<person>/<set>/`, and a contact sheet into `out`.

    `videos` is a `<person>/<clip>` tree, or one person's video or folder of videos. With an
    `encoder`, a track is written as `<set>.npy`. Gives each clip's `set`, `tracks`, `frames` and
    `sheet`. Only what an earlier `extract` wrote for these sets is replaced.
    """
    host, encodes = Host.of(options), bool(options.get("encoder"))
    if options.get("features") or (
        not encodes and (options.get("equalize") or options.get("normalize"))
    ):
        raise HermlError("extract takes no --features; --equalize and --normalize need --encoder.")
    reader, ctx = Reader.of(host, {} if encodes else {"pixels": {"size": _CROP_SIZE}}), host.ctx
    reader.refuse_trainable()
    reader.check_device()
    if not encodes:
        reader.framing = replace(reader.framing, colour=True)
    clips = clips_of(_dataset(Path(videos)))
    _require_apart(Path(videos), clips, Path(out))

    def find(clip: Clip, log: ReadLog) -> Iterator[tuple[list[Track], int]]:
        if clip.vectors() is not None:
            raise HermlError(f"{clip.key} holds feature vectors, so it has no faces to extract.")
        leaders, count = most_prominent(reader.tracks(clip, log), _MOST_TRACKS_SHOWN)
        if leaders:
            yield leaders, count

    with OwnedFolder.open(Path(out), private=True) as folder:
        writer = _Writer(folder, reader if encodes else None)
        outdated = writer.claim([clip.key for clip in clips])

        def stage(position: int, found: Iterator[tuple[list[Track], int]]) -> dict[str, Any]:
            return writer.stage(clips[position].key, *next(found, ([], 0)))

        rows = [row for row, _ in scan(clips, find, stage, ctx, label="Extracting")]
        folder.commit(outdated)
    return rows


def _require_apart(videos: Path, clips: Sequence[Clip], out: Path) -> None:
    """The input may be an earlier output, which the manifest would allow to be replaced."""
    places = {Path(out, clip.key + end).resolve() for clip in clips for end in ("", ".npy")}
    sources = ([clip.source] if isinstance(clip.source, Path) else clip.files for clip in clips)
    inputs = (file.resolve() for files in sources for file in files)
    is_within = out.resolve().is_relative_to(videos.resolve())  # it would later be a person
    if (
        is_within
        or (out.exists() and out.samefile(videos))
        or any(file in places or file.parent in places for file in inputs)
    ):
        raise HermlError(f"--out {out} would put the faces among the input. Choose another.")


def _dataset(path: Path) -> Dataset:
    if not path.is_dir():
        return dataset_of_clips({path.resolve().parent.name or "clips": [path]})
    found = clips_in(path, left_out := list[Path]())
    if any(map(is_video, found)) and not any(clip.is_dir() for clip in found):
        return dataset_of_clips({path.resolve().name or "clips": found}, left_out)
    return read_tree(path)


@dataclass(frozen=True)
class _Writer:
    folder: OwnedFolder
    encoding: Reader | None

    def claim(self, keys: Sequence[str]) -> list[str]:
        """Refuse to mix our frames with the user's. Gives the files that the sets have so far."""
        files, root = [], self.folder.path
        for key in keys:
            sheet, place = _sheet_name(key), root / key
            frames = list(filter(is_clip, entries(place))) if place.is_dir() else []
            names = [sheet, *(f"{key}/{frame.name}" for frame in frames)]
            files += [*names, f"{key}.npy", _frame_name(key, 1)]
        self.folder.claim(files)
        return files

    def stage(self, key: str, tracks: list[Track], count: int) -> dict[str, Any]:
        title = f"{key}: {count} face track(s)" if count else f"{key}: no face found"
        captions = [
            f"{'written' if track is tracks[0] else 'left out'}: {len(track.faces)} frame(s)"
            + (f", {track.start:.1f} to {track.end:.1f} s" if track.end else "")
            for track in tracks
        ]
        with self.folder.stage_private(sheet := _sheet_name(key)) as file:
            contact_sheet(title, list(zip(captions, tracks, strict=True))).save(file, "png")
        if tracks and (reader := self.encoding):
            settings = reader.encoder.built, reader.normalize, reader.host.ctx
            with self.folder.stage_private(f"{key}.npy") as file:
                np.save(file, encode_sets([tracks[0].faces], *settings, [key])[0])
        elif tracks:
            for number, frame in enumerate(tracks[0].faces.frames, 1):
                with self.folder.stage_private(_frame_name(key, number)) as file:
                    Image.fromarray(frame).save(file, "png", compress_level=1)
        written, path = len(tracks[0].faces) if tracks else 0, self.folder.path / sheet
        return {"set": key, "tracks": count, "frames": written, "sheet": str(path)}


def _sheet_name(key: str) -> str:
    """`person--set.png`, with the person spelt so that the first `--` is the one between them."""
    person, _, rest = key.partition("/")
    return "{}--{}.png".format(re.sub(r"%|-(?=-|$)", lambda m: f"%{ord(m[0]):X}", person), rest)


def _frame_name(key: str, number: int) -> str:
    return f"{key}/{number:04}.png"
