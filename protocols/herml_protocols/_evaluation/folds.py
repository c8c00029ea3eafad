"""One fold of one method: train, and score."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._scoring.roc import Roc
from .._scoring.thresholds import HeldOut, accuracy_threshold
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
from .results import plain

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
        return self.rows(positions) >= 0

    def rows(self, positions: Indices) -> Indices:
        """-1 for a set that is not here."""
        return self._rows.take(positions, mode="clip")

    def take(self, positions: Indices) -> SetModels:
        return self.models[self.rows(positions)]

    @cached_property
    def _rows(self) -> Indices:
        rows = np.full(self.positions[-1] + 2, -1)
        rows[self.positions] = np.arange(len(self.positions))
        return rows


def _distinct(positions: Indices) -> Indices:
    """As `np.unique`, without its sort of many millions."""
    is_there = np.zeros(positions.max(initial=-1) + 1, dtype=bool)
    is_there[positions] = True
    return np.flatnonzero(is_there)


def sets_of(test: Identification | Verification) -> Indices:
    return _distinct(
        test.pairs if isinstance(test, Verification) else np.append(test.gallery, test.probes)
    )


def tested_sets(*folds: Fold) -> Indices:
    """All that the trained method must score."""
    tests = (test for fold in folds for test in (*fold.tests.values(), fold.threshold_pairs))
    return _distinct(np.concatenate([sets_of(test) for test in tests if test]))


def readable_training(fold: Fold, readable: Indices) -> tuple[Indices, Supervision]:
    kept = np.flatnonzero(np.isin(fold.train, readable))
    return fold.train[kept], fold.supervision.take(kept)


@dataclass(frozen=True, eq=False)
class Trained:
    """A set that could not be read is left out of training, and gets the worst score in tests."""

    fitted: Pipeline
    threshold: float | None
    transformed: ModelsByPosition
    seconds: dict[str, float]

    @classmethod
    def of(cls, pipeline: Pipeline, table: ModelsByPosition, *folds: Fold) -> "Trained":
        """For folds that all train alike. A trained encoder's threshold is left to the caller."""
        began, ctx = time.perf_counter(), pipeline.ctx or LocalContext()
        train, supervision = readable_training(folds[0], table.positions)
        fitted, threshold = pipeline.fit(table.take(train), supervision), None
        encoder_learns = isinstance(pipeline.encoder, TrainableEncoder)
        if any(map(_sets_own_threshold, folds)) and not encoder_learns:
            if supervision.has_both_kinds:
                groups = supervision.folds_by_person(ctx.seed)
                held_out = HeldOut.of_metric(fitted, table.take(train), supervision, groups)
                threshold = accuracy_threshold(held_out, table.contents[table.rows(train)], ctx)
            else:
                warn("Accuracy is not measured: there are no training pairs to set a threshold on.")
        trained = time.perf_counter()
        tested = np.intersect1d(tested_sets(*folds), table.positions)
        if not len(tested):
            raise HermlError(f"None of the test sets of fold {folds[0].name} could be read.")
        transformed = ModelsByPosition(tested, fitted.transform(table.take(tested)), tested)
        seconds = {
            "training": trained - began,
            "testing": (time.perf_counter() - trained) / len(folds),
        }
        return cls(fitted, threshold, transformed, seconds)

    def score(self, fold: Fold) -> State:
        """Each experiment's `scores`, with what was `chosen`, the `threshold` and the `seconds`."""
        began, threshold, symmetric = time.perf_counter(), self.threshold, self.fitted.symmetric()
        if _needs_threshold(fold) and (given := fold.threshold_pairs):
            roc = Roc.of(_score_pairs(symmetric, self.transformed, given.pairs), given.same)
            threshold = roc.most_accurate_threshold(float(given.same.mean()))
        scores = {
            experiment: _score_matrix(self.fitted, self.transformed, test.probes, test.gallery)
            if isinstance(test, Identification)
            else _score_pairs(symmetric, self.transformed, test.pairs)
            for experiment, test in fold.tests.items()
        }
        testing = self.seconds["testing"] + time.perf_counter() - began
        return {
            "fold": fold.name,
            "scores": scores,
            "chosen": self.fitted.chosen,
            "threshold": threshold,
            "seconds": {**self.seconds, "testing": testing},
            **({"curves": plain(curves)} if (curves := self.fitted.curves) else {}),
        }


def _needs_threshold(fold: Fold) -> bool:
    return any(isinstance(t, Verification) and t.with_accuracy for t in fold.tests.values())


def _sets_own_threshold(fold: Fold) -> bool:
    """Whether it needs one, and the protocol lists no pairs for it."""
    return _needs_threshold(fold) and not fold.threshold_pairs


def score_fold(pipeline: Pipeline, table: ModelsByPosition, fold: Fold) -> State:
    return Trained.of(pipeline, table, fold).score(fold)


def prepare_and_score_fold(
    fold: Fold,
    pipeline: Pipeline,
    sets: Sequence[Any],
    keys: Sequence[str],
    positions: Indices,
    contents: Indices,
) -> State:
    """As `score_fold`, where the encoder learns from the fold's training part."""
    began, (train, supervision) = time.perf_counter(), readable_training(fold, positions)
    rows, ctx, threshold = np.searchsorted(positions, train), pipeline.ctx or LocalContext(), None
    if _sets_own_threshold(fold):
        if groups := supervision.folds_by_person(ctx.seed):
            training, names = [sets[row] for row in rows], [keys[row] for row in rows]
            held_out = HeldOut.of_encoder(pipeline, training, names, supervision, groups[0])
            threshold = accuracy_threshold(held_out, contents[rows], ctx)
            del held_out  # and its models, before the next are made
        else:
            warn("There are too few training people to hold some out, so accuracy is not measured.")
    prepared, models = pipeline.prepare(sets, supervision, rows, keys)
    seconds = time.perf_counter() - began
    trained = Trained.of(prepared, ModelsByPosition(positions, models, contents), fold)
    scored = replace(trained, threshold=threshold).score(fold)
    assert isinstance(prepared.encoder, TrainableEncoder)
    losses = prepared.encoder.state().get("losses")
    return {**scored, "losses": losses, "seconds": {"encoder": seconds, **scored["seconds"]}}


def _score_matrix(
    fitted: Pipeline, table: ModelsByPosition, probes: Indices, gallery: Indices
) -> Floats:
    rows, columns = table.has(probes), table.has(gallery)
    if rows.all() and columns.all():
        return fitted.match(table.take(probes), fitted.enroll(table.take(gallery)))
    scores = np.full((len(probes), len(gallery)), -np.inf)
    if rows.any() and columns.any():
        scores[np.ix_(rows, columns)] = _score_matrix(fitted, table, probes[rows], gallery[columns])
    return scores


def _score_pairs(fitted: Pipeline, table: ModelsByPosition, pairs: Indices) -> Floats:
    probes, gallery = map(_distinct, pairs.T)
    if len(pairs) >= _DENSE_SHARE * len(probes) * len(gallery) > len(probes) + len(gallery):
        rows, columns = np.searchsorted(probes, pairs[:, 0]), np.searchsorted(gallery, pairs[:, 1])
        return _score_matrix(fitted, table, probes, gallery)[rows, columns]
    templates, rows = fitted.enroll(table.models), table.rows(pairs)
    if rows.min(initial=0) >= 0:
        return fitted.match(table.models, templates, rows)
    scores, whole = np.full(len(pairs), -np.inf), (rows >= 0).all(axis=1)
    scores[whole] = fitted.match(table.models, templates, rows[whole])
    return scores
