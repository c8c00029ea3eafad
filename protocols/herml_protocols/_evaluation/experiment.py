"""One plan, run for any number of methods, which share all work that needs no training."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._media.dataset_frames import Frames, digest_dataset, digest_sets, read_frames
from .._media.pixels import PixelEncoder
from .._media.reading import Reading, ReadingFlags
from .._media.sources import outline_source
from .._plugins.recipes import Recipe
from .._runtime.host_context import HostContext
from .._runtime.messages import inform
from .._runtime.spool import release_mapped_pages
from .._runtime.store import digest_state
from .._scoring.old_pipeline import Pipeline, model_sets, restore_models
from ..hookspecs import Context, Fold, Indices, Plan, SetModels, Sets, State, TrainableEncoder, warn
from .folds import Table, readable_training, score_fold, tested_sets

Kept = TypeVar("Kept")
# What a learner is taken to hold in one fold, in matrices of the training sets by themselves.
_MATRICES_A_KERNEL = 8


def _with_keys(fold: Fold, keys: Sequence[str]) -> Fold:
    """The fold, with its training sets called by their keys in messages."""
    names = [repr(keys[position]) for position in fold.train]
    return replace(fold, supervision=replace(fold.supervision, names=names))


def _digest_fold(fold: Fold) -> str:
    tests = [(name, vars(test)) for name, test in fold.tests.items()]
    return digest_state({**vars(fold), "supervision": vars(fold.supervision), "tests": tests})


class Experiment:
    def __init__(self, plan: Plan, flags: ReadingFlags, reading: Reading, ctx: HostContext) -> None:
        self._folds = [_with_keys(fold, plan.dataset.keys) for fold in plan.folds]
        self._reading, self._ctx = reading, ctx
        self._training: Indices = np.unique(np.concatenate([fold.train for fold in plan.folds]))
        tested = map(tested_sets, plan.folds)
        self._used = np.unique(np.concatenate([self._training, *tested])).tolist()
        self._dataset = plan.dataset
        if not plan.has_features:
            self._dataset = flags.apply_features(plan.dataset, self._used)
        self._latest: dict[str, tuple[str, Any]] = {}
        self._seconds: dict[str, float] = {}

    def reading(self, recipe: Recipe) -> Reading:
        return replace(self._reading, encoder=recipe.encoder or self._reading.encoder)

    def check(self, recipe: Recipe) -> None:
        """Refuse a method that cannot run here, before any frame is read."""
        for fold in self._folds:
            Pipeline.of(recipe).check(fold.supervision)
            self.reading(recipe).check(fold.supervision)
        reading, keys, sources = self.reading(recipe), self._dataset.keys, self._dataset.sources
        outlines = self._keep(
            "outlines",
            "",
            lambda: {
                i: outline_source(keys[i], sources[i], reading.detector.built) for i in self._used
            },
        )
        dimension, encoder = max(d for _, d in outlines.values()), reading.encoder.built
        if not dimension and isinstance(encoder, PixelEncoder):
            dimension = encoder.size[0] * encoder.size[1]
        largest = max((fold.train for fold in self._folds), key=len)
        for choice, sets in ((recipe.modeler, self._used), (recipe.learner, largest)):
            if choice and dimension and hasattr(choice.built, "require_room"):
                choice.built.require_room([outlines[i][0] for i in sets], dimension, self._ctx)

    def frames(self, recipe: Recipe) -> Frames:
        reading, digests = self.reading(recipe), self._digests()
        reader = reading.reader()
        with self._ctx.caching_for([reading.encoder]):
            return self._keep(
                "reading",
                reader.key,
                lambda: read_frames(self._dataset, self._used, reader, self._ctx, digests),
            )

    def describe_data(self, frames: Frames) -> dict[str, Any]:
        return {
            "digest": digest_dataset(self._dataset, self._digests()),
            "folds_digest": digest_state({"folds": list(map(_digest_fold, self._folds))}),
            "sets": len(frames.arrays),
            "people": len({self._dataset.people[position] for position in frames.positions}),
            "frames": sum(map(len, frames.arrays)),
            "unreadable_files": frames.unreadable_files,
            "unreadable_sets": frames.unreadable_sets,
        }

    def run(self, recipe: Recipe) -> tuple[list[State], dict[str, float]]:
        """Each fold's `score_fold` and whether it was `cached`, and the shared stages' seconds."""
        frames, choices = self.frames(recipe), recipe.choices()
        with self._ctx.caching_for({**choices, "encoder": self.reading(recipe).encoder}.values()):
            folds, seconds = self._run(recipe, frames)
        if cached := sum(fold["cached"] for fold in folds):
            inform(
                f"{recipe.name}: the scores of {cached} of {len(folds)} fold(s) come from the "
                "cache. --no-cache computes them again."
            )
        return folds, seconds

    def _run(self, recipe: Recipe, frames: Frames) -> tuple[list[State], dict[str, float]]:
        ctx, reading, digests = self._ctx, self.reading(recipe), self._digests()
        sets_key = digest_dataset(self._dataset, digests) + reading.key()
        sets_key += json.dumps([reading.encoder.key(), ctx.seed])
        contents = np.unique([digests[i] for i in frames.positions], return_inverse=True)[1]
        if isinstance(reading.encoder.built, TrainableEncoder):
            stages, size = ["reading"], 0.0
            score = partial(_score_with_own_encoder, recipe, reading, frames, contents, ctx=ctx)
        else:
            shared = replace(self._shared_table(recipe, frames, sets_key), contents=contents)
            release_mapped_pages()
            stages = ["reading", "set models", "kernels"]
            size = _MATRICES_A_KERNEL * 8.0 * len(shared.models.kernel_names)
            size *= bool(recipe.learner) * max(len(fold.train) for fold in self._folds) ** 2
            score = partial(score_fold, Pipeline.of(recipe), shared, ctx=ctx)
        key = sets_key + json.dumps({role: each.key() for role, each in recipe.choices().items()})
        with ctx.progress(recipe.name, len(self._folds)) as advance:

            def run_fold(fold: Fold) -> State:
                fresh: list[State] = []

                def compute() -> State:
                    fresh.extend(ctx.map(score, [fold]))
                    return fresh[0]

                scored = ctx.cached(key + _digest_fold(fold), compute)
                advance(1)
                return {**scored, "cached": not fresh}

            return ctx.map_folds(run_fold, self._folds, size), {s: self._seconds[s] for s in stages}

    def _digests(self) -> dict[int, str]:
        def compute() -> dict[int, str]:
            digests = digest_sets(self._dataset, self._used, self._ctx)
            return dict(zip(self._used, digests, strict=True))

        return self._keep("digests", "", compute)

    def _shared_table(self, recipe: Recipe, frames: Frames, sets_key: str) -> Table:
        """Every set's model, and its kernels with the training sets if a learner reads them."""
        ctx, reading, positions = self._ctx, self.reading(recipe), np.array(frames.positions)
        anchors = np.flatnonzero(np.isin(positions, self._training) & bool(recipe.learner))
        models_key = sets_key + recipe.modeler.key()
        kernels_key = models_key + json.dumps(anchors.tolist())

        def sets() -> Sets:
            return self._keep(
                "sets", sets_key, lambda: reading.encode(frames.arrays, frames.keys, ctx)
            )

        def describe() -> SetModels:
            self._latest.pop("kernels", None)  # they hold the last method's models
            state = ctx.cached(models_key, lambda: model_sets(recipe, sets(), ctx).state())
            release_mapped_pages()
            return restore_models(recipe, state)

        models = self._keep("set models", models_key, describe)
        with_kernels = self._keep(
            "kernels", kernels_key, lambda: models.with_kernels(anchors, ctx, kernels_key)
        )
        return Table(positions, with_kernels)

    def _keep(self, stage: str, key: str, compute: Callable[[], Kept]) -> Kept:
        """The stage's latest result if it has this key. One is kept, so that memory stays level."""
        if stage not in self._latest or self._latest[stage][0] != key:
            self._latest.pop(stage, None)
            began = time.perf_counter()
            self._latest[stage] = key, compute()
            self._seconds[stage] = time.perf_counter() - began
        result: Kept = self._latest[stage][1]
        return result


def _score_with_own_encoder(
    recipe: Recipe, reading: Reading, frames: Frames, contents: Indices, fold: Fold, ctx: Context
) -> State:
    """As `score_fold`, where the encoder must first be fitted on the fold's training part."""
    positions, began = np.array(frames.positions), time.perf_counter()
    train, supervision = readable_training(fold, positions)
    anchors = np.searchsorted(positions, train)
    encoder = reading.fit_encoder([frames.arrays[row] for row in anchors], supervision, ctx)
    models = model_sets(recipe, reading.encode(frames.arrays, frames.keys, ctx, encoder), ctx)
    table = Table(
        positions, models.with_kernels(anchors, ctx) if recipe.learner else models, contents
    )
    seconds = time.perf_counter() - began
    scored = score_fold(Pipeline.of(recipe), table, fold, ctx)
    if scored["threshold"] is not None:
        warn(
            "The encoder has learned from the pairs that the threshold is set on, so accuracy may "
            "suffer. The other measures need no threshold."
        )
    assert isinstance(encoder, TrainableEncoder)
    return {
        **scored,
        "chosen": {**encoder.state().get("chosen", {}), **(scored["chosen"] or {})} or None,
        "losses": encoder.state().get("losses"),
        "seconds": {"encoder": seconds, **scored["seconds"]},
    }
