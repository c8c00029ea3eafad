"""Labeled Faces in the Wild: the ten folds of `pairs.txt`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..hookspecs import Dataset, EvaluationProtocol, HermlError, Plan, SplitRequest, Verification
from ..toolkit import Source, find_below, images_in, plan_of_pairs, read_own_data, read_records
from .audit import Audit

_FOLDS, _PAIRS_OF_A_KIND = 10, 300

Pair = tuple[str, str, bool]
"""Two keys, and whether they show one person."""


@dataclass(frozen=True)
class Lfw(EvaluationProtocol):
    partial: bool

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        is_listed = data.is_file()
        audit = Audit(
            "lfw", data.parent if is_listed else data, splits, self.partial, takes_matrix=is_listed
        )
        folds = _read_folds(splits.file or _find_pairs(data), audit)
        wanted = sorted({key for fold in folds for *keys, _ in fold for key in keys})
        found: dict[str, Source | None]
        columns: dict[str, dict[str, str]] = {}
        if splits.features and not splits.matrix:
            found = {key: audit.features_of(key) for key in wanted}
        elif is_listed:
            whole = read_own_data(data, features=splits.matrix)
            found = dict(zip(whole.keys, whole.sources, strict=True))
            columns = {n: dict(zip(whole.keys, c, strict=True)) for n, c in whole.columns.items()}
        else:
            found = _photos(data, wanted)
        sources = {key: source for key in wanted if (source := found.get(key)) is not None}
        audit.lacks("photo(s)", (key for key in wanted if key not in sources))
        audit.close()

        positions, tests = {key: position for position, key in enumerate(sources)}, {}
        for number, fold in enumerate(folds, 1):
            rows = [
                (positions[a], positions[b], same)
                for a, b, same in fold
                if {a, b} <= sources.keys()
            ]
            if len({same for *_, same in rows}) == 2:
                table = np.array(rows, dtype=np.intp)
                tests[str(number)] = Verification(pairs=table[:, :2].copy(), same=table[:, 2] == 1)
        if not tests:
            raise HermlError(f"No fold has pairs of both kinds among the photos of {data}.")
        dataset = Dataset(
            keys=list(sources),
            people=[key.partition("/")[0] for key in sources],
            sources=list(sources.values()),
            columns={name: [column[key] for key in sources] for name, column in columns.items()},
        )
        plan = plan_of_pairs(dataset, tests, "LFW", splits.folds)
        plan = replace(plan, splits=(), detector={"subject": "central"})
        return audit.marked(plan, len(plan.folds) == _FOLDS)


def _find_pairs(data: Path) -> Path:
    home = data if data.is_dir() else data.parent
    for path in find_below(home, r"pairs\.(txt|csv)", skip="" if data.is_dir() else ".*"):
        return path
    raise HermlError(f"There is no pairs.txt in {home}. Give it as --splits.")


def _photos(data: Path, keys: list[str]) -> dict[str, Source | None]:
    """Of the shallowest folder that has people's folders, which may also hold other copies."""
    names = {key.partition("/")[0] for key in keys}
    folders = [p for p in find_below(data, "|".join(map(re.escape, names))) if p.is_dir()]
    depth = min((len(folder.parts) for folder in folders), default=0)
    homes = sorted({folder.parent for folder in folders if len(folder.parts) == depth})
    if len(homes) > 1:
        raise HermlError(f"There are several copies; give one as DATA: {homes[0]}, {homes[1]}.")
    return {
        f"{folder.name}/{photo.stem}": [photo]
        for folder in folders
        if folder.parent in homes
        for photo in images_in(folder)
    }


def _read_folds(path: Path, audit: Audit) -> list[list[Pair]]:
    """A fold is a run of same-person rows, and then a run of the others."""
    pairs: list[Pair] = []
    header: list[int] = []
    for line, fields in read_records(path):
        match fields:
            case [_] | [_, _] if not (pairs or header) and all(map(str.isdecimal, fields)):
                header = [1, *(int(field[:9]) for field in fields)][-2:]
            case [name, first, second] if first.isdecimal() and second.isdecimal():
                pairs.append((_key(name, first), _key(name, second), True))
            case [name, first, other, second] if first.isdecimal() and second.isdecimal():
                pairs.append((_key(name, first), _key(other, second), False))
            case _:
                audit.fault(
                    f"{path}, line {line}: expected a name and two numbers, or two names with a "
                    f"number each; not {' '.join(fields)[:80]!r}."
                )
    starts = [i for i, pair in enumerate(pairs) if i == 0 or (pair[2] and not pairs[i - 1][2])]
    folds = [pairs[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False)]
    sizes = {sum(same == kind for *_, same in fold) for fold in folds for kind in (True, False)}
    if len(sizes) != 1 or (header and header != [len(folds), *sizes]):
        promised = f" Its first row promises {header[0]} of {header[1]}." if header else ""
        counts = " or ".join(map(str, sorted(sizes)[:4] or [0]))
        audit.fault(
            f"{path} must have folds with equally many pairs of each kind, the same-person ones "
            f"first, and has {len(folds):,} run(s) of {counts}.{promised} Has it been sorted, or "
            "cut short?"
        )
    audit.expect("folds", len(folds), _FOLDS)
    audit.expect("pairs of each kind a fold", max(sizes, default=0), _PAIRS_OF_A_KIND)
    return folds


def _key(name: str, number: str) -> str:
    return f"{name}/{name}_{number.lstrip('0').zfill(4)}"
