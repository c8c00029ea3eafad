"""`extract`: the faces of each clip, as files that people can look at and other commands read."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from .._datasets.tree import dataset_of_clips, read_tree
from .._media.clips import Clip, as_clip
from .._media.encoding import encode_sets
from .._media.files import clips_in, entries, is_clip, is_video
from .._media.read_log import ReadLog, noting_failure, tell_user
from .._media.reader import Reader
from .._media.tracking import Track
from .._plugins.host import Host, Options
from .._runtime.owned import OwnedFolder
from ..hookspecs import Dataset, HermlError, single_threaded_blas
from .contact_sheet import contact_sheet, frame_as_png, sheet_name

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
    dataset = _clips(Path(videos))
    _require_apart(Path(videos), dataset, Path(out))
    logs, failures = {key: ReadLog() for key in dataset.keys}, list[Exception]()
    with (
        OwnedFolder.open(Path(out), private=True) as folder,
        ctx.progress("Extracting", len(logs)) as advance,
    ):
        writer = _Writer(folder, reader if encodes else None)
        outdated = writer.claim(dataset.keys)

        def extract_one(position: int) -> dict[str, Any]:
            key = dataset.keys[position]
            count, tracks = 0, list[Track]()
            with noting_failure(logs[key], failures):
                clip = as_clip(key, dataset.sources[position])
                count, tracks = _prominent_tracks(reader, clip, logs[key])
            row = writer.stage(key, count, tracks)
            advance(1)
            return row

        rows = ctx.map_here(extract_one, range(len(logs)))
        lost = [row["set"] for row in rows if not row["tracks"]]
        if len(lost) < len(rows):
            folder.commit(outdated)
        elif failures:
            raise failures[0]
    tell_user(logs, lost, fatal=len(lost) == len(rows))
    return rows


def _require_apart(videos: Path, dataset: Dataset, out: Path) -> None:
    """The input may be an earlier output, which the manifest would allow to be replaced."""
    places = {Path(out, key + ending).resolve() for key in dataset.keys for ending in ("", ".npy")}
    sources = ([s] if isinstance(s, Path) else as_clip("", s).files for s in dataset.sources)
    inputs = (file.resolve() for files in sources for file in files)
    is_within = out.resolve().is_relative_to(videos.resolve())  # it would later be a person
    if (
        is_within
        or (out.exists() and out.samefile(videos))
        or any(file in places or file.parent in places for file in inputs)
    ):
        raise HermlError(f"--out {out} would put the faces among the input. Choose another.")


def _clips(path: Path) -> Dataset:
    if not path.is_dir():
        return dataset_of_clips({path.resolve().parent.name or "clips": [path]})
    found = clips_in(path, left_out := list[Path]())
    if any(map(is_video, found)) and not any(clip.is_dir() for clip in found):
        return dataset_of_clips({path.resolve().name or "clips": found}, left_out)
    return read_tree(path)


def _prominent_tracks(reader: Reader, clip: Clip, log: ReadLog) -> tuple[int, list[Track]]:
    """The number of tracks, and the most prominent ones, in that order."""
    count, tracks = 0, list[Track]()
    for count, track in enumerate(reader.tracks(clip, log), 1):  # noqa: B007
        if track.faces.frames.ndim < 3:
            raise HermlError(f"{clip.key} holds feature vectors, so it has no faces to extract.")
        tracks = heapq.nlargest(_MOST_TRACKS_SHOWN, [*tracks, track], lambda t: t.prominence)
    return count, tracks


@dataclass(frozen=True)
class _Writer:
    folder: OwnedFolder
    encoding: Reader | None

    def claim(self, keys: Sequence[str]) -> list[str]:
        """Refuse to mix our frames with the user's. Gives the files that the sets have so far."""
        files, root = [], self.folder.path
        for key in keys:
            sheet, place = sheet_name(key), root / key
            frames = list(filter(is_clip, entries(place))) if place.is_dir() else []
            names = [sheet, *(f"{key}/{frame.name}" for frame in frames)]
            files += [*names, f"{key}.npy", _frame_name(key, 1)]
        self.folder.claim(files)
        return files

    def stage(self, key: str, count: int, tracks: list[Track]) -> dict[str, Any]:
        title = f"{key}: {count} face track(s)" if count else f"{key}: no face found"
        captions = [
            f"{'written' if track is tracks[0] else 'left out'}: {len(track.faces)} frame(s)"
            + (f", {track.start:.1f} to {track.end:.1f} s" if track.end else "")
            for track in tracks
        ]
        with self.folder.stage_private(sheet := sheet_name(key)) as file:
            contact_sheet(title, list(zip(captions, tracks, strict=True))).save(file, "png")
        if tracks and (reader := self.encoding):
            settings = reader.encoder.built, reader.normalize, reader.host.ctx
            with self.folder.stage_private(f"{key}.npy") as file:
                np.save(file, encode_sets([tracks[0].faces], *settings, [key])[0])
        elif tracks:
            for number, frame in enumerate(tracks[0].faces.frames, 1):
                with self.folder.stage_private(_frame_name(key, number)) as file:
                    file.write(frame_as_png(frame))
        written, path = len(tracks[0].faces) if tracks else 0, self.folder.path / sheet
        return {"set": key, "tracks": count, "frames": written, "sheet": str(path)}


def _frame_name(key: str, number: int) -> str:
    return f"{key}/{number:04}.png"
