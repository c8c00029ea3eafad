"""`extract`: the faces of each clip, as files that people can look at and other commands read."""

import heapq
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from .._datasets.tree import dataset_of_clips, read_tree
from .._frames.clips import ClipReader, Report
from .._frames.dataset_frames import tell
from .._frames.files import clips_in, is_video
from .._frames.reading import Reading
from .._frames.tracking import Track
from .._host import Host, Options
from .._store import replacing
from ..hookspecs import Dataset, HermlError, TrainableEncoder, single_threaded_blas
from .contact_sheet import contact_sheet

_CROP_SIZE = "128x128"
_MOST_TRACKS_SHOWN = 12


@single_threaded_blas()
def extract(
    videos: str | Path, out: str | Path, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Write each clip's dominant track to `out/<person>/<set>/`, and a contact sheet into `out`.

    `videos` is a `<person>/<clip>` tree, or one person's video or folder of videos. With an
    `encoder`, a track is written as `<set>.npy`. Gives each clip's `set`, `tracks`, `frames` and
    `sheet`.
    """
    host = Host.of(options)
    flags, ctx, folder = host.flags, host.ctx, Path(out)
    if flags.features or (flags.encoder is None and (flags.equalize or flags.normalize)):
        raise HermlError("extract takes no --features; --equalize and --normalize need --encoder.")
    reading = flags.settle(host.registry, {} if flags.encoder else {"size": _CROP_SIZE})
    if isinstance(reading.encoder.built, TrainableEncoder):
        raise HermlError(f"The encoder {reading.encoder.part.name} must be trained: use herml fit.")
    reader = reading.reader() if flags.encoder else replace(reading.reader(), colour=True)
    dataset = _clips(Path(videos))
    writer = _Writer(folder, reading if flags.encoder else None, host)
    for key in dataset.keys:
        writer.check(key)

    reports = {key: Report() for key in dataset.keys}
    with ctx.progress("Extracting", len(reports)) as advance:

        def extract_one(position: int) -> dict[str, Any]:
            key = dataset.keys[position]
            count, tracks = _prominent_tracks(reader, dataset, position, reports[key])
            row = writer.write(key, count, tracks)
            advance(1)
            return row

        rows = ctx.map_here(extract_one, range(len(reports)))
    lost = [row["set"] for row in rows if not row["tracks"]]
    tell(reports, lost, fatal=len(lost) == len(rows))
    return rows


def _clips(path: Path) -> Dataset:
    if not path.is_dir():
        return dataset_of_clips({path.resolve().parent.name or "clips": [path]})
    found = clips_in(path)
    if any(map(is_video, found)) and not any(clip.is_dir() for clip in found):
        return dataset_of_clips({path.resolve().name or "clips": found})
    return read_tree(path)


def _prominent_tracks(
    reader: ClipReader, dataset: Dataset, position: int, report: Report
) -> tuple[int, list[Track]]:
    """The number of tracks, and the most prominent ones, in that order."""
    key = dataset.keys[position]
    count, tracks = 0, list[Track]()
    for count, track in enumerate(reader.tracks(key, dataset.sources[position], report), 1):  # noqa: B007
        if track.frames.ndim < 3:
            raise HermlError(f"{key} holds feature vectors, so it has no faces to extract.")
        tracks = heapq.nlargest(_MOST_TRACKS_SHOWN, [*tracks, track], lambda t: t.prominence)
    return count, tracks


@dataclass(frozen=True)
class _Writer:
    folder: Path
    encoding: Reading | None
    host: Host

    def _sheet(self, key: str) -> Path:
        return self.folder / f"{key.replace('/', '--')}.png"

    def _places(self, key: str) -> tuple[Path, Path]:
        return self.folder / key, self.folder / f"{key}.npy"

    def check(self, key: str) -> None:
        """A set is ours to replace only if its contact sheet is there."""
        for place in self._places(key):
            if place.exists() and not self._sheet(key).is_file():
                raise HermlError(f"{place} exists, and extract did not write it. Change --out.")

    def write(self, key: str, count: int, tracks: list[Track]) -> dict[str, Any]:
        title = f"{key}: {count} face track(s)" if count else f"{key}: no face found"
        captions = [
            f"{'written' if track is tracks[0] else 'left out'}: {len(track.frames)} frame(s)"
            + (f", {track.start:.1f} to {track.end:.1f} s" if track.end else "")
            for track in tracks
        ]
        with replacing(self._sheet(key)) as file:
            contact_sheet(title, list(zip(captions, tracks, strict=True))).save(file, "png")
        frames, vectors = self._places(key)
        shutil.rmtree(frames, ignore_errors=True)
        vectors.unlink(missing_ok=True)
        if tracks and self.encoding:
            with replacing(vectors) as file:
                np.save(file, self.encoding.encode([tracks[0].frames], [key], self.host.ctx)[0])
        elif tracks:
            partial = frames.with_name(f".{frames.name}.partial")  # hidden until it is whole
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            for number, frame in enumerate(tracks[0].frames, 1):
                Image.fromarray(frame).save(partial / f"{number:04}.png", compress_level=1)
            partial.rename(frames)
        written = len(tracks[0].frames) if tracks else 0
        return {"set": key, "tracks": count, "frames": written, "sheet": str(self._sheet(key))}
