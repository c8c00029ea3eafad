"""A dataset's sets, read. What is damaged is named and left out, and the rest is kept."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from .._contracts.plans import Source
from .._messages import some_of
from ..hookspecs import (
    Array,
    Context,
    Dataset,
    HermlError,
    Spool,
    State,
    in_waves,
    require_memory,
    warn,
)
from .clips import ClipReader, Report
from .sources import digest_source, is_faceless, outline_source, source_files

SETS_A_WAVE = 32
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


def read_frames(
    dataset: Dataset,
    used: Sequence[int],
    reader: ClipReader,
    ctx: Context,
    digests: Mapping[int, str] | None = None,
) -> Frames:
    """The dominant track of each used set. Given their `digests`, decoded sets may be cached."""
    outlines = [outline_source(dataset.keys[i], dataset.sources[i], reader.detector) for i in used]
    n_images = sum(count for count, dimension in outlines if not dimension)
    width, height = reader.size
    # Colour frames are held as they are; grey ones are taken to be encoded pixel by pixel.
    size = n_images * width * height * (3 if reader.colour else 9)
    require_memory(
        ctx, size, f"{n_images:,} frames of {width}x{height}", "Use a smaller --size", spooled=True
    )
    with ctx.progress("Reading", len(used)) as advance:

        def read_one(position: int) -> tuple[Array | None, Report]:
            key, source = dataset.keys[position], dataset.sources[position]
            read = _read_set(key, source, (digests or {}).get(position), reader, ctx)
            advance(1)
            return read

        spool, positions, reports = Spool(ctx), [], {}
        results = in_waves(partial(ctx.map_here, read_one), used, SETS_A_WAVE)
        for position, (frames, report) in zip(used, results, strict=True):
            reports[dataset.keys[position]] = report
            if frames is not None:
                spool.append(frames)
                positions.append(position)
    arrays = dict(zip(positions, spool.arrays(), strict=True))
    lost = [dataset.keys[i] for i in used if i not in arrays]
    tell(reports, lost, fatal=not arrays)
    files = [str(path) for report in reports.values() for path in report.unreadable]
    return Frames(
        list(arrays), [dataset.keys[i] for i in arrays], list(arrays.values()), files, lost
    )


def _read_set(
    key: str, source: Source, digest: str | None, reader: ClipReader, ctx: Context
) -> tuple[Array | None, Report]:
    files = source_files(source)

    def read() -> State:
        report = Report()
        track = reader.dominant(key, source, report)
        # By position, so that the entry stays true when the data moves.
        unreadable = [(files or []).index(path) for path in report.unreadable]
        return {**vars(report), "unreadable": unreadable, "frames": track and track.frames}

    state = ctx.cached(f"{digest}{reader.key}", read) if digest and files else read()
    unreadable = [(files or [])[position] for position in state["unreadable"]]
    return state["frames"], Report(state["notes"], unreadable, state["searched"])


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
    with ctx.progress("Checking files", len(used)) as advance:

        def digest_one(position: int) -> str:
            digest = digest_source(dataset.keys[position], dataset.sources[position])
            advance(1)
            return digest

        digests = ctx.map_here(digest_one, used)
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[i]}"
        for i, digest in zip(used, digests, strict=True)
        if (first := first_with.setdefault(digest, i)) != i and not is_faceless(dataset.sources[i])
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    return digests


def digest_dataset(dataset: Dataset, digests: Mapping[int, str]) -> str:
    """A digest of some sets' keys, people and content."""
    listing = [(dataset.keys[i], dataset.people[i], digest) for i, digest in digests.items()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
