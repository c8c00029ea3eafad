"""`--timing`: a method's times alone on the machine, with nothing cached and nothing to compile."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..hookspecs import Fold, Identification, Indices
from ..pipeline import Pipeline
from .folds import readable_training

_MOST_PROBES = 500
_ROUNDS = 2  # the first may still compile


def time_method(
    pipeline: Pipeline, sets: Sequence[Any], positions: Indices, fold: Fold
) -> dict[str, float]:
    """Seconds for the fold's training, for enrolling its first test's gallery, and for a probe.

    `sets` are those at `positions`. Where there are pairs, their second sets are the gallery.
    """
    train, supervision = readable_training(fold, positions)
    test = next(iter(fold.tests.values()))
    sides = [test.probes, test.gallery] if isinstance(test, Identification) else [*test.pairs.T]
    training = [sets[row] for row in np.searchsorted(positions, train)]
    probes, gallery = (
        [sets[i] for i in np.flatnonzero(np.isin(positions, s)).tolist()] for s in sides
    )
    probes = probes[:_MOST_PROBES]

    def once() -> list[float]:
        began = time.perf_counter()
        fitted = pipeline.fit(training, supervision) if training else pipeline
        trained = time.perf_counter()
        templates = fitted.enroll(fitted.transform(gallery))
        enrolled = time.perf_counter()
        fitted.match(fitted.transform(probes), templates)
        return [trained - began, enrolled - trained, (time.perf_counter() - enrolled) / len(probes)]

    fastest = np.min([once() for _ in range(_ROUNDS)], axis=0).tolist()
    return dict(zip(("training", "enrolling", "probe"), fastest, strict=True))
