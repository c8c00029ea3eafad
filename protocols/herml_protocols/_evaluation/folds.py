"""One fold of one method: train, and score."""

import time
from dataclasses import dataclass

import numpy as np

from .._scoring.held_out import accuracy_threshold
from .._scoring.old_pipeline import Pipeline
from ..hookspecs import (
    Array,
    Context,
    Floats,
    Fold,
    HermlError,
    Identification,
    Indices,
    SetModels,
    State,
    Supervision,
    Verification,
    warn,
)

# Where at least this share of a matrix is asked for, it is cheaper to score all of it.
_DENSE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Table:
    """The models of some of a dataset's sets, found by their positions in the dataset."""

    positions: Indices
    """Ascending."""
    models: SetModels
    contents: Indices | None = None
    """A number for each set, which its exact copies share."""

    def has(self, positions: Indices) -> Array:
        return np.isin(positions, self.positions)

    def rows(self, positions: Indices) -> Indices:
        return np.searchsorted(self.positions, positions)

    def take(self, positions: Indices) -> SetModels:
        return self.models[self.rows(positions)]


def tested_sets(fold: Fold) -> Indices:
    groups = [
        test.pairs.ravel()
        if isinstance(test, Verification)
        else np.append(test.gallery, test.probes)
        for test in fold.tests.values()
    ]
    return np.unique(np.concatenate(groups))


def readable_training(fold: Fold, readable: Indices) -> tuple[Indices, Supervision]:
    kept = np.flatnonzero(np.isin(fold.train, readable))
    return fold.train[kept], fold.supervision.take(kept)


def score_fold(pipeline: Pipeline, table: Table, fold: Fold, ctx: Context) -> State:
    """Each experiment's `scores`, with what was `chosen`, the `threshold` and the `seconds`.

    A set that could not be read is left out of training, and gets the worst score in tests.
    """
    began = time.perf_counter()
    train, supervision = readable_training(fold, table.positions)
    fitted = pipeline.fit(table.take(train), supervision, ctx)
    threshold = None
    if any(isinstance(test, Verification) and test.with_accuracy for test in fold.tests.values()):
        if supervision.has_both_kinds:
            contents = train if table.contents is None else table.contents[table.rows(train)]
            threshold = accuracy_threshold(
                fitted.symmetric(), table.take(train), supervision, contents, ctx
            )
        else:
            warn("Accuracy is not measured: there are no training pairs to set a threshold on.")
    trained = time.perf_counter()

    tested = np.intersect1d(tested_sets(fold), table.positions)
    if not len(tested):
        raise HermlError(f"None of the test sets of fold {fold.name} could be read.")
    transformed = Table(tested, fitted.transform(table.take(tested), ctx))
    scores = {
        experiment: _score_matrix(fitted, transformed, test.probes, test.gallery, ctx)
        if isinstance(test, Identification)
        else _score_pairs(fitted.symmetric(), transformed, test.pairs, ctx)
        for experiment, test in fold.tests.items()
    }
    return {
        "fold": fold.name,
        "scores": scores,
        "chosen": fitted.chosen,
        "threshold": threshold,
        "seconds": {"training": trained - began, "testing": time.perf_counter() - trained},
    }


def _score_matrix(
    fitted: Pipeline, table: Table, probes: Indices, gallery: Indices, ctx: Context
) -> Floats:
    scores = np.full((len(probes), len(gallery)), -np.inf)
    rows, columns = table.has(probes), table.has(gallery)
    if rows.any() and columns.any():
        templates = fitted.enroll(table.take(gallery[columns]), ctx)
        scores[np.ix_(rows, columns)] = fitted.score(table.take(probes[rows]), templates, ctx)
    return scores


def _score_pairs(fitted: Pipeline, table: Table, pairs: Indices, ctx: Context) -> Floats:
    (probes, rows), (gallery, columns) = (np.unique(side, return_inverse=True) for side in pairs.T)
    if len(pairs) >= _DENSE_SHARE * len(probes) * len(gallery) > len(probes) + len(gallery):
        return _score_matrix(fitted, table, probes, gallery, ctx)[rows, columns]
    scores = np.full(len(pairs), -np.inf)
    whole = table.has(pairs).all(axis=1)
    templates = fitted.enroll(table.models, ctx)
    scores[whole] = fitted.score(table.models, templates, ctx, table.rows(pairs[whole]))
    return scores
