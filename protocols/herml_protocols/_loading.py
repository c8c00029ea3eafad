"""`load_sets`: the user's data as arrays."""

from dataclasses import dataclass
from pathlib import Path

from ._datasets.matlab import MatlabCells
from ._datasets.own import read_own_data
from ._frames.dataset_frames import read_frames
from ._frames.reading import ReadingFlags
from ._host_context import HostContext
from ._registry import Registry
from .hookspecs import Floats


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
    size: str | tuple[int, int] | None = None,
    equalize: bool | None = None,
    detector: str | None = None,
    encoder: str | None = None,
    features: str | Path | None = None,
    normalize: bool = False,
    variables: str = "",
    labels: str | Path = "",
    per_person: int = 0,
    jobs: int | None = None,
) -> LoadedSets:
    """Read a `<person>/<set>` tree, an `.npz` or MATLAB cells, as `herml run` does.

    The keywords are that command's flags and, for MATLAB files, its protocols' options.
    """
    ctx = HostContext(jobs=jobs)
    flags = ReadingFlags(
        size=size,
        equalize=equalize,
        detector=detector,
        encoder=encoder,
        features=features,
        normalize=normalize,
    )
    reading = flags.settle(Registry.load())
    dataset = read_own_data(Path(data), MatlabCells(variables, str(labels), per_person))
    everything = range(len(dataset.keys))
    frames = read_frames(
        flags.apply_features(dataset, everything), everything, reading.reader(), ctx
    )
    flags.warn_if_idle(frames.arrays)
    people = [dataset.people[position] for position in frames.positions]
    return LoadedSets(list(reading.encode(frames.arrays, frames.keys, ctx)), people, frames.keys)
