"""`load_sets`: the user's data as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from .._datasets.matlab import MatlabCells
from .._datasets.own import read_own_data
from .._media.encoding import encode_sets
from .._media.reader import Reader
from .._plugins.host import Host, Options
from ..hookspecs import Array, Floats


@dataclass(frozen=True, eq=False)
class LoadedSets:
    """Lists, with one entry for each set."""

    sets: list[Floats]
    """(n_frames, dimension) arrays."""
    labels: list[str]
    keys: list[str]
    """The `set_id`s of a splits file."""
    columns: list[Mapping[str, Array]]
    """Those of `quality`, `media` and `time` that it has, as the keywords of `ImageSet`."""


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
    reader = Reader.of(Host.of(options))
    reader.check_device()
    cells = MatlabCells().updated(
        {"variables": variables, "labels": labels, "per_person": per_person, "frames": frames}
    )
    dataset = read_own_data(Path(data), cells)
    everything = range(len(dataset.keys))
    read = reader.read(reader.with_features(dataset, everything), everything)
    reader.warn_of_idle_flags(read)
    sets = encode_sets(
        read.sets, reader.encoder.built, reader.normalize, reader.host.ctx, read.keys
    )
    people = [dataset.people[position] for position in read.positions]
    return LoadedSets(list(sets), people, read.keys, list(map(sets.columns, range(len(sets)))))
