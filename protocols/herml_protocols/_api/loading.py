"""`load_sets`: the user's data as arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from .._media.dataset_frames import read_frames
from .._plugins.host import Host, Options
from .._protocols.matlab import MatlabCells
from .._protocols.own import read_own_data
from ..hookspecs import Floats


@dataclass(frozen=True, eq=False)
class LoadedSets:
    """Three lists, with one entry for each set."""

    sets: list[Floats]
    """(n_frames, dimension) arrays."""
    labels: list[str]
    keys: list[str]
    """The `set_id`s of a splits file."""


def load_sets(
    data: str | Path,
    *,
    variables: str = "",
    labels: str | Path = "",
    per_person: int = 0,
    frames: str = "auto",
    **options: Unpack[Options],
) -> LoadedSets:
    """Read a `<person>/<set>` tree, an `.npz` or MATLAB cells, as `herml run` does.

    The keywords are that command's flags and, for MATLAB files, its protocols' options.
    """
    host = Host.of(options)
    ctx, flags = host.ctx, host.flags
    reading = flags.settle(host.registry)
    cells = MatlabCells().updated(
        {"variables": variables, "labels": labels, "per_person": per_person, "frames": frames}
    )
    dataset = read_own_data(Path(data), cells)
    everything = range(len(dataset.keys))
    read = read_frames(flags.apply_features(dataset, everything), everything, reading.reader(), ctx)
    flags.warn_if_idle(read.arrays)
    people = [dataset.people[position] for position in read.positions]
    return LoadedSets(list(reading.encode(read.arrays, read.keys, ctx)), people, read.keys)
