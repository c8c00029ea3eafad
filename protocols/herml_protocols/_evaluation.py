"""One fold of one method: train, score, measure."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._held_out import accuracy_threshold
from ._measures import Roc, rank_rate
from ._messages import some_of
from ._pipeline import Pipeline
from .hookspecs import (
    Array,
    Context,
    Dataset,
    Floats,
    Fold,
    HermlError,
    Identification,
    Indices,
    SetModels,
    Supervision,
    Verification,
    warn,
)

RANKS = (1, 5)
FALSE_ACCEPT_RATES = (0.1, 0.01)


@dataclass(frozen=True, eq=False)
class Table:
    """The models of some of a dataset's sets, found by their positions in the dataset."""

    positions: Indices
    """Ascending."""
    models: SetModels

    def has(self, positions: Indices) -> Array:
        return np.isin(positions, self.positions)

    def rows(self, positions: Indices) -> Indices:
        return np.searchsorted(self.positions, positions)

    def take(self, positions: Indices) -> SetModels:
        return self.models[self.rows(positions)]


@dataclass(frozen=True)
class Outcome:
    measures: dict[tuple[str, str], float]
    """By experiment and measure."""
    details: dict[str, Any]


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


def unenrolled_probes(dataset: Dataset, folds: list[Fold]) -> list[str]:
    """Name the probes whose person is in no gallery set. Closed-set ranks leave them out."""
    people = np.array(dataset.people)
    strangers: set[int] = set()
    for fold in folds:
        for test in fold.tests.values():
            if isinstance(test, Identification):
                enrolled = np.isin(people[test.probes], people[test.gallery])
                if not enrolled.any():
                    raise HermlError(f"In fold {fold.name}, no probe's person is in the gallery.")
                strangers.update(test.probes[~enrolled])
    keys = [dataset.keys[position] for position in sorted(strangers)]
    if keys:
        warn(
            f"{len(keys)} probe(s) show a person who is not in the gallery, and are left out of "
            f"the rank measures: {some_of(keys)}."
        )
    return keys


def evaluate(pipeline: Pipeline, table: Table, fold: Fold, people: Array, ctx: Context) -> Outcome:
    """A set that could not be read is left out of training, and gets the worst score in tests."""
    began = time.perf_counter()
    train, supervision = readable_training(fold, table.positions)
    fitted = pipeline.fit(table.take(train), supervision, ctx)
    threshold = None
    if any(isinstance(test, Verification) for test in fold.tests.values()):
        if supervision.has_both_kinds:
            threshold = accuracy_threshold(fitted, table.take(train), supervision, ctx)
        else:
            warn("Accuracy is not measured: there are no training pairs to set a threshold on.")
    trained = time.perf_counter()

    tested = np.intersect1d(tested_sets(fold), table.positions)
    if not len(tested):
        raise HermlError(f"None of the test sets of fold {fold.name} could be read.")
    transformed = Table(tested, fitted.transform(table.take(tested), ctx))
    measures: dict[tuple[str, str], float] = {}
    for experiment, test in fold.tests.items():
        if isinstance(test, Identification):
            found = _identify(_score_matrix(fitted, transformed, test, ctx), test, people)
        else:
            found = _verify(_score_pairs(fitted, transformed, test.pairs, ctx), test, threshold)
        measures |= {(experiment, measure): value for measure, value in found.items()}

    details = {
        "fold": fold.name,
        "chosen": fitted.metric.state().get("chosen") if fitted.metric else None,
        "threshold": threshold,
        "seconds": {"training": trained - began, "testing": time.perf_counter() - trained},
    }
    return Outcome(measures, details)


def _score_matrix(fitted: Pipeline, table: Table, test: Identification, ctx: Context) -> Floats:
    scores = np.full((len(test.probes), len(test.gallery)), -np.inf)
    rows, columns = table.has(test.probes), table.has(test.gallery)
    if rows.any() and columns.any():
        templates = fitted.enroll(table.take(test.gallery[columns]), ctx)
        scores[np.ix_(rows, columns)] = fitted.score(table.take(test.probes[rows]), templates, ctx)
    return scores


def _score_pairs(fitted: Pipeline, table: Table, pairs: Indices, ctx: Context) -> Floats:
    scores = np.full(len(pairs), -np.inf)
    whole = table.has(pairs).all(axis=1)
    templates = fitted.enroll(table.models, ctx)
    scores[whole] = fitted.score(table.models, templates, ctx, table.rows(pairs[whole]))
    return scores


def _identify(scores: Floats, test: Identification, people: Array) -> dict[str, float]:
    probes, gallery = people[test.probes], people[test.gallery]
    enrolled = np.isin(probes, gallery)
    return {f"rank{k}": rank_rate(scores[enrolled], probes[enrolled], gallery, k) for k in RANKS}


def _verify(scores: Floats, test: Verification, threshold: float | None) -> dict[str, float]:
    roc, measures = Roc.of(scores, test.same), {}
    if threshold is not None:
        measures["accuracy"] = float(np.mean((scores >= threshold) == test.same))
    measures |= {"auc": roc.auc(), "eer": roc.eer()}
    for far in FALSE_ACCEPT_RATES:
        if np.sum(~test.same) >= round(1 / far):
            measures[f"tar@far={far}"] = roc.tar_at(far)
        else:
            warn(
                f"tar@far={far} cannot be measured: it takes {round(1 / far)} different-person "
                "pairs in every fold."
            )
    return measures
