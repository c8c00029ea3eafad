"""Scores for other tools: Bob's CSV or NumPy's arrays, and BEE matrices with their masks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from .._formats.matrices import write_mask, write_scores
from .._formats.tables import as_csv
from .._runtime.store import replacing
from ..hookspecs import Dataset, Floats, Identification, Indices, Plan, State, Verification

MOST_BY_DEFAULT = 5_000_000
# Before version 8, Bob called the probe's column probe_key.
_HEADER = "probe_template_id,probe_key,probe_subject_id,bio_ref_subject_id,bio_ref_template_id,"
_ROWS_AT_ONCE = 100_000


def distinct_names(texts: Iterable[str], lower: bool = False) -> dict[str, str]:
    """A file name for each text, different from the others even where case is ignored."""
    names, uses = {}, Counter[str]()
    for text in dict.fromkeys(texts):
        name = re.sub(r"[^\w.=+-]+", "_", text, flags=re.ASCII).strip(".")[:100] or "_"
        uses[folded := name.lower()] += 1
        names[text] = (folded if lower else name) + f"~{uses[folded]}" * (uses[folded] > 1)
    return names


def count_scores(plan: Plan) -> int:
    return sum(
        len(test.pairs) if isinstance(test, Verification) else test.probes.size * test.gallery.size
        for fold in plan.folds
        for test in fold.tests.values()
    )


def score_file_names(plan: Plan, folds: int) -> list[str]:
    stems = distinct_names(name for fold in plan.folds for name in fold.tests)
    return [
        f"{stems[name]}-fold{number}{ending}"
        for number, fold in enumerate(plan.folds[:folds], 1)
        for name, test in fold.tests.items()
        for ending in (".npy" if plan.scores_as_arrays else ".csv", ".mtx", "-mask.mtx")
        if "mtx" not in ending or (isinstance(test, Verification) and test.matrix)
    ]


def write_score_files(paths: Iterator[Path], plan: Plan, scored: Sequence[State]) -> None:
    """Write the first `len(scored)` folds, to paths in the order of `score_file_names`."""
    for fold, result in zip(plan.folds, scored, strict=False):
        for name, test in fold.tests.items():
            scores = _finite(result["scores"][name])
            if plan.scores_as_arrays:
                with replacing(next(paths)) as file:
                    np.save(file, scores)
            else:
                _write_csv(next(paths), plan.dataset, test, scores.ravel())
            if isinstance(test, Verification) and test.matrix:
                write_scores(next(paths), test, scores)
                write_mask(next(paths), test)


def _finite(scores: Floats) -> Floats:
    """Other tools skip a score that is not finite, so a failed comparison gets a low one."""
    lowest = scores.min(initial=0.0, where=np.isfinite(scores))
    return scores.clip(min=2 * lowest - 1)


def _cells(texts: Iterable[str]) -> list[str]:
    return [as_csv([[text]])[:-1] for text in texts]


def _write_csv(
    path: Path, dataset: Dataset, test: Identification | Verification, scores: Floats
) -> None:
    pairs, contrary = _comparisons(dataset, test)
    keys, people = (_cells(texts) for texts in (dataset.keys, dataset.people))
    # A column whose name Bob uses itself gets a suffix, so that the header has no name twice.
    names = [n + "_column" * (f"probe_{n}" in _HEADER.split(",")) for n in dataset.columns]
    header = [f"{side}_{name}" for side in ("probe", "bio_ref") for name in names]
    cells = [_cells(texts) for texts in dataset.columns.values()]
    described = ["".join(f"{column[i]}," for column in cells) for i in range(len(keys))]
    probes = [f"{key},{key},{person}," for key, person in zip(keys, people, strict=True)]

    def line(probe: int, reference: int, is_contrary: bool, score: float) -> str:
        subject = people[reference]
        if is_contrary:  # Bob has no label column: a pair is genuine when its subjects are equal
            subject = "(another person)" if subject == people[probe] else people[probe]
        more = described[probe] + described[reference]
        return f"{probes[probe]}{subject},{keys[reference]},{more}{score!r}\n"

    with replacing(path) as file:
        file.write((_HEADER + as_csv([[*header, "score"]])).encode(errors="backslashreplace"))
        for start in range(0, len(scores), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = (*pairs[rows].T.tolist(), contrary[rows].tolist(), scores[rows].tolist())
            file.write("".join(map(line, *columns)).encode(errors="backslashreplace"))


def _comparisons(dataset: Dataset, test: Identification | Verification) -> tuple[Indices, Indices]:
    """The (probe, reference) pairs, and 1 for each whose label contradicts its people's names."""
    if isinstance(test, Identification):
        pairs = np.dstack(np.meshgrid(test.probes, test.gallery, indexing="ij")).reshape(-1, 2)
        return pairs, np.zeros(len(pairs), dtype=np.intp)
    people = np.unique(dataset.people, return_inverse=True)[1][test.pairs]
    return test.pairs, ((people[:, 0] == people[:, 1]) != test.same).astype(np.intp)
