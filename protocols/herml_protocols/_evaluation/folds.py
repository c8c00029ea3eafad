"""One fold of one method: train, and score."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._scoring.thresholds import accuracy_threshold
from ..hookspecs import (
    Array,
    Floats,
    Fold,
    HermlError,
    Identification,
    Indices,
    LocalContext,
    SetModels,
    State,
    Supervision,
    TrainableEncoder,
    Verification,
    warn,
)
from ..pipeline import Pipeline

# Where at least this share of a matrix is asked for, it is cheaper to score all of it.
_DENSE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class ModelsByPosition:
    """The models of some of a dataset's sets, found by their positions in the dataset."""

    positions: Indices
    """Ascending."""
    models: SetModels
    contents: Indices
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


def score_fold(pipeline: Pipeline, table: ModelsByPosition, fold: Fold) -> State:
    """Each experiment's `scores`, with what was `chosen`, the `threshold` and the `seconds`.

    A set that could not be read is left out of training, and gets the worst score in tests.
    """
    began = time.perf_counter()
    train, supervision = readable_training(fold, table.positions)
    fitted = pipeline.fit(table.take(train), supervision)
    threshold = None
    if any(isinstance(test, Verification) and test.with_accuracy for test in fold.tests.values()):
        if supervision.has_both_kinds:
            contents, ctx = table.contents[table.rows(train)], pipeline.ctx or LocalContext()
            threshold = accuracy_threshold(fitted, table.take(train), supervision, contents, ctx)
        else:
            warn("Accuracy is not measured: there are no training pairs to set a threshold on.")
    trained = time.perf_counter()

    tested = np.intersect1d(tested_sets(fold), table.positions)
    if not len(tested):
        raise HermlError(f"None of the test sets of fold {fold.name} could be read.")
    transformed = ModelsByPosition(tested, fitted.transform(table.take(tested)), tested)
    scores = {
        experiment: _score_matrix(fitted, transformed, test.probes, test.gallery)
        if isinstance(test, Identification)
        else _score_pairs(fitted.symmetric(), transformed, test.pairs)
        for experiment, test in fold.tests.items()
    }
    return {
        "fold": fold.name,
        "scores": scores,
        "chosen": fitted.chosen,
        "threshold": threshold,
        "seconds": {"training": trained - began, "testing": time.perf_counter() - trained},
    }


def prepare_and_score_fold(
    fold: Fold,
    pipeline: Pipeline,
    sets: Sequence[Any],
    keys: Sequence[str],
    positions: Indices,
    contents: Indices,
) -> State:
    """As `score_fold`, where the sets' models depend on the fold's training part."""
    began, (train, supervision) = time.perf_counter(), readable_training(fold, positions)
    prepared, models = pipeline.prepare(sets, supervision, np.searchsorted(positions, train), keys)
    seconds = time.perf_counter() - began
    scored = score_fold(prepared, ModelsByPosition(positions, models, contents), fold)
    if not isinstance(prepared.encoder, TrainableEncoder):
        return {**scored, "seconds": {"set models": seconds, **scored["seconds"]}}
    if scored["threshold"] is not None:
        warn(
            "The encoder has learned from the pairs that the threshold is set on, so accuracy may "
            "suffer. The other measures need no threshold."
        )
    losses = prepared.encoder.state().get("losses")
    return {**scored, "losses": losses, "seconds": {"encoder": seconds, **scored["seconds"]}}


def _score_matrix(
    fitted: Pipeline, table: ModelsByPosition, probes: Indices, gallery: Indices
) -> Floats:
    scores = np.full((len(probes), len(gallery)), -np.inf)
    rows, columns = table.has(probes), table.has(gallery)
    if rows.any() and columns.any():
        templates = fitted.enroll(table.take(gallery[columns]))
        scores[np.ix_(rows, columns)] = fitted.match(table.take(probes[rows]), templates)
    return scores


def _score_pairs(fitted: Pipeline, table: ModelsByPosition, pairs: Indices) -> Floats:
    (probes, rows), (gallery, columns) = (np.unique(side, return_inverse=True) for side in pairs.T)
    if len(pairs) >= _DENSE_SHARE * len(probes) * len(gallery) > len(probes) + len(gallery):
        return _score_matrix(fitted, table, probes, gallery)[rows, columns]
    scores = np.full(len(pairs), -np.inf)
    whole = table.has(pairs).all(axis=1)
    templates = fitted.enroll(table.models)
    scores[whole] = fitted.match(table.models, templates, table.rows(pairs[whole]))
    return scores
