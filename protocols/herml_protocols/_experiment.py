"""One plan, run for any number of methods, which share all work that needs no training."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ._evaluation import Outcome, Table, evaluate, readable_training, tested_sets
from ._frames.reader import Frames, Reading, digest_dataset, read_frames
from ._pipeline import Pipeline, checked_models
from ._registry import Choice, Recipe
from .hookspecs import (
    Context,
    Encoder,
    Fold,
    Indices,
    Plan,
    SetModels,
    Sets,
    State,
    TrainableEncoder,
)

Kept = TypeVar("Kept")


class Experiment:
    def __init__(
        self, plan: Plan, reading: Reading, encoder: Choice[Encoder], ctx: Context
    ) -> None:
        self._folds, self._reading, self._encoder, self._ctx = plan.folds, reading, encoder, ctx
        self._training: Indices = np.unique(np.concatenate([fold.train for fold in plan.folds]))
        self._used = np.unique(
            np.concatenate([self._training, *map(tested_sets, plan.folds)])
        ).tolist()
        self._dataset = reading.apply_features(plan.dataset, self._used)
        self._people = np.unique(self._dataset.people, return_inverse=True)[1]
        self._digest = digest_dataset(self._dataset, self._used, ctx)
        self._latest: dict[str, tuple[str, Any]] = {}

    def frames(self, choice: Choice[Encoder]) -> Frames:
        encoder = choice.create()
        return self._keep(
            "frames",
            repr((encoder.size, encoder.colour)),
            lambda: read_frames(self._dataset, self._used, encoder, self._ctx),
        )

    def describe_data(self, choice: Choice[Encoder]) -> dict[str, Any]:
        frames = self.frames(choice)
        return {
            "digest": self._digest,
            "sets": len(frames.arrays),
            "frames": sum(map(len, frames.arrays)),
            "unreadable_files": frames.unreadable_files,
            "unreadable_sets": frames.unreadable_sets,
        }

    def run(self, recipe: Recipe) -> list[Outcome]:
        """The outcome of each fold."""
        choice = recipe.encoder or self._encoder
        encoder, frames, pipeline = choice.create(), self.frames(choice), Pipeline.of(recipe)
        key = json.dumps([self._digest, choice.describe(), self._reading.normalize])
        shared = None
        if not isinstance(encoder, TrainableEncoder):
            shared = self._table(recipe, frames, encoder, self._training, key)

        with self._ctx.progress(recipe.name, len(self._folds)) as advance:

            def run_fold(fold: Fold) -> Outcome:
                table = shared or self._table_with_fitted_encoder(recipe, frames, encoder, fold)
                outcome = evaluate(pipeline, table, fold, self._people, self._ctx)
                advance(1)
                return outcome

            return self._ctx.map(run_fold, self._folds)

    def _table_with_fitted_encoder(
        self, recipe: Recipe, frames: Frames, encoder: Encoder, fold: Fold
    ) -> Table:
        assert isinstance(encoder, TrainableEncoder)
        train, supervision = readable_training(fold, np.array(frames.positions))
        sets = [frames.arrays[row] for row in np.searchsorted(frames.positions, train)]
        return self._table(recipe, frames, encoder.fit(sets, supervision, self._ctx), train, None)

    def _table(
        self, recipe: Recipe, frames: Frames, encoder: Encoder, training: Indices, key: str | None
    ) -> Table:
        """Every set's model, with its kernels against the training sets if a learner reads them.

        With a `key` for the encoded sets, the work is kept for the next method, and cached.
        """
        ctx, modeler, positions = self._ctx, recipe.modeler.create(), np.array(frames.positions)
        anchors = np.flatnonzero(np.isin(positions, training) & bool(recipe.learner))

        def encode() -> Sets:
            return frames.encode(encoder, self._reading.normalize, ctx)

        def model(sets: Sets) -> SetModels:
            return checked_models(modeler.model(sets, ctx), len(positions), "set modeler")

        if key is None:
            models = model(encode())
            return Table(positions, models.with_kernels(anchors, ctx) if len(anchors) else models)

        models_key = key + json.dumps(recipe.modeler.describe())
        kernels_key = models_key + json.dumps(anchors.tolist())

        def model_state() -> State:
            return model(self._keep("sets", key, encode)).state()

        def with_kernels() -> SetModels:
            state = ctx.cached(models_key, model_state)
            models = SetModels.restore(state, getattr(modeler, "kernels", None))
            return models.with_kernels(anchors, ctx, kernels_key) if len(anchors) else models

        return Table(positions, self._keep("models", kernels_key, with_kernels))

    def _keep(self, stage: str, key: str, compute: Callable[[], Kept]) -> Kept:
        """The stage's latest result if it has this key. One is kept, so that memory stays level."""
        if self._latest.get(stage, ("", None))[0] != key:
            self._latest.pop(stage, None)
            self._latest[stage] = key, compute()
        result: Kept = self._latest[stage][1]
        return result
