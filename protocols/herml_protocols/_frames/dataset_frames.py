"""A dataset's sets, read. What is damaged is named and left out, and the rest is kept."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._messages import some_of
from ..hookspecs import Array, Context, Dataset, HermlError, require_memory, warn
from .clips import ClipReader, Report
from .sources import count_images, digest_source
from .tracking import Track

NO_FACE_ADVICE = "If they are cropped already, or are not faces, use --detector none."


@dataclass(frozen=True, eq=False)
class Frames:
    """The sets that could be read, ready for an encoder."""

    positions: list[int]
    """Where each lies in the dataset."""
    keys: list[str]
    arrays: list[Array]
    unreadable_files: list[str]
    unreadable_sets: list[str]


def read_frames(dataset: Dataset, used: Sequence[int], reader: ClipReader, ctx: Context) -> Frames:
    """The dominant track of each used set."""
    most = reader.detector.max_frames
    n_images = sum(count_images(dataset.keys[i], dataset.sources[i], most) for i in used)
    width, height = reader.size
    # Colour frames are held as they are; grey ones are taken to be encoded pixel by pixel.
    size = n_images * width * height * (3 if reader.colour else 9)
    require_memory(ctx, size, f"{n_images:,} frames of {width}x{height}", "Use a smaller --size")
    with ctx.progress("Reading", len(used)) as advance:

        def read_one(position: int) -> tuple[Track | None, Report]:
            report = Report()
            track = reader.dominant(dataset.keys[position], dataset.sources[position], report)
            advance(1)
            return track, report

        results = dict(zip(used, ctx.map_here(read_one, used), strict=True))
    arrays = {i: track.frames for i, (track, _) in results.items() if track}
    reports = {dataset.keys[i]: report for i, (_, report) in results.items()}
    lost = [dataset.keys[i] for i in used if i not in arrays]
    tell(reports, lost, fatal=not arrays)
    files = [str(path) for report in reports.values() for path in report.unreadable]
    return Frames(
        list(arrays), [dataset.keys[i] for i in arrays], list(arrays.values()), files, lost
    )


def tell(reports: Mapping[str, Report], lost: Sequence[str], fatal: bool) -> None:
    """Warn of all that the reports hold or, if `fatal`, raise why the `lost` clips gave nothing."""
    faceless = [key for key in lost if reports[key].searched]
    unreadable = [key for key in lost if not reports[key].searched]
    if fatal and faceless:
        raise HermlError(f"No face was found in {some_of(faceless)}. {NO_FACE_ADVICE}")
    if fatal:
        reasons = "".join(f"; {note}" for note in reports[unreadable[0]].notes)
        raise HermlError(f"Nothing could be read from {some_of(unreadable)}{reasons}.")
    for key, report in reports.items():
        for note in report.notes:
            warn(f"{key}: {note}.")
    if files := [path for report in reports.values() for path in report.unreadable]:
        warn(f"{len(files)} file(s) could not be read, and are left out: {some_of(files)}.")
    if unreadable:
        warn(f"{len(unreadable)} set(s) have no readable frame: {some_of(unreadable)}.")
    if faceless:
        warn(f"No face was found in {len(faceless)} clip(s): {some_of(faceless)}.")


def digest_sets(dataset: Dataset, used: Sequence[int], ctx: Context) -> list[str]:
    """A digest of each used set's content. Also names copies of a set."""
    digests = ctx.map_here(lambda i: digest_source(dataset.keys[i], dataset.sources[i]), used)
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[i]}"
        for i, digest in zip(used, digests, strict=True)
        if (first := first_with.setdefault(digest, i)) != i
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    return digests


def digest_dataset(dataset: Dataset, used: Sequence[int], ctx: Context) -> str:
    """A digest of the used sets' keys, people and content."""
    digests = digest_sets(dataset, used, ctx)
    listing = [(dataset.keys[i], dataset.people[i], d) for i, d in zip(used, digests, strict=True)]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
