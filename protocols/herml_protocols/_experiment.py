"""One plan, run for any number of methods, which share all work that needs no training."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ._evaluation import Outcome, Table, evaluate, readable_training, tested_sets
from ._frames.dataset_frames import Frames, digest_dataset, read_frames
from ._frames.reading import Reading, ReadingFlags
from ._pipeline import Pipeline, model_sets, restore_models
from ._registry import Recipe
from .hookspecs import Context, Fold, Indices, Plan, SetModels, Sets, TrainableEncoder

Kept = TypeVar("Kept")


def _with_keys(fold: Fold, keys: Sequence[str]) -> Fold:
    """The fold, with its training sets called by their keys in messages."""
    names = [repr(keys[position]) for position in fold.train]
    return replace(fold, supervision=replace(fold.supervision, names=names))


class Experiment:
    def __init__(self, plan: Plan, flags: ReadingFlags, reading: Reading, ctx: Context) -> None:
        self._folds = [_with_keys(fold, plan.dataset.keys) for fold in plan.folds]
        self._reading, self._ctx = reading, ctx
        self._training: Indices = np.unique(np.concatenate([fold.train for fold in plan.folds]))
        tested = map(tested_sets, plan.folds)
        self._used = np.unique(np.concatenate([self._training, *tested])).tolist()
        self._dataset = flags.apply_features(plan.dataset, self._used)
        self._people = np.unique(self._dataset.people, return_inverse=True)[1]
        self._digest = digest_dataset(self._dataset, self._used, ctx)
        self._latest: dict[str, tuple[str, Any]] = {}

    def reading(self, recipe: Recipe) -> Reading:
        return replace(self._reading, encoder=recipe.encoder or self._reading.encoder)

    def frames(self, recipe: Recipe) -> Frames:
        reader = self.reading(recipe).reader()
        return self._keep(
            "frames",
            repr((reader.size, reader.colour)),
            lambda: read_frames(self._dataset, self._used, reader, self._ctx),
        )

    def describe_data(self, frames: Frames) -> dict[str, Any]:
        return {
            "digest": self._digest,
            "sets": len(frames.arrays),
            "people": len(np.unique(self._people[frames.positions])),
            "frames": sum(map(len, frames.arrays)),
            "unreadable_files": frames.unreadable_files,
            "unreadable_sets": frames.unreadable_sets,
        }

    def run(self, recipe: Recipe) -> list[Outcome]:
        """The outcome of each fold."""
        encoder, frames = self.reading(recipe).encoder.built, self.frames(recipe)
        shared = (
            None if isinstance(encoder, TrainableEncoder) else self._shared_table(recipe, frames)
        )
        with self._ctx.progress(recipe.name, len(self._folds)) as advance:

            def run_fold(fold: Fold) -> Outcome:
                table = shared or self._table_of_fold(recipe, frames, fold)
                outcome = evaluate(Pipeline.of(recipe), table, fold, self._people, self._ctx)
                advance(1)
                return outcome

            return self._ctx.map(run_fold, self._folds)

    def _shared_table(self, recipe: Recipe, frames: Frames) -> Table:
        """Every set's model, and its kernels with the training sets if a learner reads them."""
        ctx, reading, positions = self._ctx, self.reading(recipe), np.array(frames.positions)
        anchors = np.flatnonzero(np.isin(positions, self._training) & bool(recipe.learner))
        sets_key = self._digest + reading.key()
        models_key = sets_key + json.dumps(recipe.modeler.describe())
        kernels_key = models_key + json.dumps(anchors.tolist())

        def sets() -> Sets:
            return self._keep(
                "sets", sets_key, lambda: reading.encode(frames.arrays, frames.keys, ctx)
            )

        def models() -> SetModels:
            state = ctx.cached(models_key, lambda: model_sets(recipe, sets(), ctx).state())
            return restore_models(recipe, state).with_kernels(anchors, ctx, kernels_key)

        return Table(positions, self._keep("models", kernels_key, models))

    def _table_of_fold(self, recipe: Recipe, frames: Frames, fold: Fold) -> Table:
        """The same, where the encoder must first be fitted on the fold's training part."""
        ctx, reading, positions = self._ctx, self.reading(recipe), np.array(frames.positions)
        train, supervision = readable_training(fold, positions)
        anchors = np.searchsorted(positions, train)
        encoder = reading.fit_encoder([frames.arrays[row] for row in anchors], supervision, ctx)
        models = model_sets(recipe, reading.encode(frames.arrays, frames.keys, ctx, encoder), ctx)
        return Table(positions, models.with_kernels(anchors, ctx) if recipe.learner else models)

    def _keep(self, stage: str, key: str, compute: Callable[[], Kept]) -> Kept:
        """The stage's latest result if it has this key. One is kept, so that memory stays level."""
        if self._latest.get(stage, ("", None))[0] != key:
            self._latest.pop(stage, None)
            self._latest[stage] = key, compute()
        result: Kept = self._latest[stage][1]
        return result
