"""A dataset's sets, read. What is damaged is named and left out, and the rest is kept."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from .._contracts.plans import Loader, Source
from .._runtime.messages import some_of
from ..hookspecs import (
    Array,
    Context,
    Dataset,
    Spool,
    State,
    in_waves,
    require_memory,
    warn,
)
from .clips import ClipReader
from .notes import Report, tell
from .sources import Clip, Video, as_clip, outline_source

SETS_A_WAVE = 32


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
    _warn_of_idle_options(
        reader, [as_clip(dataset.keys[i], dataset.sources[i]) for i in used], reports
    )
    files = [str(path) for report in reports.values() for path in report.unreadable]
    return Frames(
        list(arrays), [dataset.keys[i] for i in arrays], list(arrays.values()), files, lost
    )


def _warn_of_idle_options(
    reader: ClipReader, clips: Sequence[Clip], reports: Mapping[str, Report]
) -> None:
    idle = set(reader.asked) - {"max_frames", "max_crops"}
    if any(report.searched or report.look for report in reports.values()):
        idle &= {"fps"}
    if any(isinstance(clip, Video) for clip in clips):
        idle -= {"fps"}
    if idle:
        what = "no video" if idle == {"fps"} else "nothing to search for faces"
        warn(f"The data has {what}, so --detector's {some_of(sorted(idle))} does nothing.")


def _read_set(
    key: str, source: Source, digest: str | None, reader: ClipReader, ctx: Context
) -> tuple[Array | None, Report]:
    files = list(as_clip(key, source).files)

    def read() -> State:
        report = Report()
        track = reader.dominant(key, source, report)
        # By position, so that the entry stays true when the data moves.
        unreadable = [files.index(path) for path in report.unreadable]
        return {**vars(report), "unreadable": unreadable, "frames": track and track.frames}

    state = ctx.cached(f"{digest}{reader.key}", read) if digest and files else read()
    unreadable = [files[position] for position in state["unreadable"]]
    return state["frames"], Report(state["notes"], unreadable, state["searched"], state["look"])


def digest_sets(dataset: Dataset, used: Sequence[int], ctx: Context) -> list[str]:
    """A digest of each used set's content. Also names copies of a set."""
    with ctx.progress("Checking files", len(used)) as advance:

        def digest_one(position: int) -> str:
            digest = as_clip(dataset.keys[position], dataset.sources[position]).digest()
            advance(1)
            return digest

        digests = ctx.map_here(digest_one, used)
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[i]}"
        for i, digest in zip(used, digests, strict=True)
        if (first := first_with.setdefault(digest, i)) != i and not _is_faceless(dataset.sources[i])
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    return digests


def _is_faceless(source: Source) -> bool:
    return isinstance(source, Loader) and not source.files


def digest_dataset(dataset: Dataset, digests: Mapping[int, str]) -> str:
    """A digest of some sets' keys, people and content."""
    listing = [(dataset.keys[i], dataset.people[i], digest) for i, digest in digests.items()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
