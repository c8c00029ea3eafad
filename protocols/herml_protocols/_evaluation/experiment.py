"""One plan, run for any number of methods, which share all work that needs no training."""

import json
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from .._media.clips import digest_dataset, digest_sets
from .._media.reader import Reader, ReadSets
from .._plugins.recipes import Recipe
from .._runtime.memory import release_mapped_pages
from .._runtime.messages import inform
from .._runtime.store import digest_state
from .._tuning import choose_modeler, has_modeler_to_choose, narrowed
from ..hookspecs import (
    Fold,
    HermlError,
    Identification,
    ImageSet,
    Indices,
    Mask,
    Plan,
    SetModels,
    Sets,
    State,
    TrainableEncoder,
    require_memory,
)
from ..pipeline import Pipeline, pipeline_of
from .folds import (
    ModelsByPosition,
    Trained,
    prepare_and_score_fold,
    readable_training,
    score_fold,
    tested_sets,
)
from .leaks import leaked_sets
from .results import count_scores

Kept = TypeVar("Kept")
# What a learner is taken to hold in one fold, in matrices of the training sets by themselves.
_MATRICES_A_KERNEL = 8
_BYTES_A_SCORE = 8.0
_BYTES_A_PAIR = 3 * 2 * 8  # three kernels, and their working copies
_MOST_TIMED_PROBES = 500
_ROUNDS = 2  # of timing; the first may still compile


def _with_keys(fold: Fold, keys: Sequence[str]) -> Fold:
    """The fold, with its training sets called by their keys in messages."""
    names = [repr(keys[position]) for position in fold.train]
    return replace(fold, supervision=replace(fold.supervision, names=names))


def _training_digest(fold: Fold) -> str:
    return digest_state({"train": fold.train, **vars(fold.supervision)})


def _train_alike(first: Fold, *others: Fold) -> bool:
    same_sets = all(np.array_equal(first.train, fold.train) for fold in others)
    return bool(others) and same_sets and len({*map(_training_digest, (first, *others))}) == 1


def _enrols_training_sets(fold: Fold) -> bool:
    galleries = (test.gallery for test in fold.tests.values() if isinstance(test, Identification))
    return any(np.isin(gallery, fold.train).any() for gallery in galleries)


class Experiment:
    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._folds = [_with_keys(fold, plan.dataset.keys) for fold in plan.folds]
        self._reader, self._ctx = reader, reader.host.ctx
        self._training: Indices = np.unique(np.concatenate([fold.train for fold in plan.folds]))
        self._used = np.union1d(self._training, tested_sets(*plan.folds)).astype(int).tolist()
        self._dataset, self._n_scores = plan.dataset, count_scores(plan)
        self._fold_digests = {fold: digest_state(fold.digest_fields()) for fold in self._folds}
        self._readers: dict[str, Reader] = {}
        self._latest: dict[str, tuple[str, Any]] = {}
        self._seconds: dict[str, float] = {}

    def reader(self, recipe: Recipe) -> Reader:
        if recipe.name not in self._readers:
            self._readers[recipe.name] = self._reader.for_method(recipe)
        return self._readers[recipe.name]

    def check(self, recipe: Recipe) -> None:
        """Refuse a method that cannot run here, before any frame is read."""
        reader, pipeline = self.reader(recipe), self._pipeline(recipe)
        reader.check_device(recipe)
        try:
            for fold in self._folds:
                pipeline.check(fold.supervision)
                if _enrols_training_sets(fold):
                    pipeline.check(replace(fold.supervision, same_people=True))
        except HermlError as error:
            if len(self._training):
                raise
            raise type(error)(
                f"{recipe.name} learns, and this protocol has no training sets. Give some with "
                "--train DATA, or choose a method that needs none, such as media-pool."
            ) from None
        reader.check_inputs()
        what = f"The {self._n_scores:,} scores"
        require_memory(
            self._ctx, _BYTES_A_SCORE * self._n_scores, what, "Test on fewer sets or folds"
        )
        outlines = self._outlines(reader)
        kept = (min(count, recipe.max_frames or count) for count, _ in outlines)
        counts = dict(zip(self._used, kept, strict=True))
        training = [counts[i] for i in max((fold.train for fold in self._folds), key=len)]
        pipeline.require_room(list(counts.values()), training, max(d for _, d in outlines))

    def stored_contents(self, recipe: Recipe) -> dict[int, Hashable]:
        """Equal for one person's sets that are copies byte for byte. No frame is decoded."""
        counts = (count for count, _ in self._outlines(self.reader(recipe)))
        people = self._dataset.people
        return {i: (people[i], self._digests[i]) for i in compress(self._used, counts)}

    def _outlines(self, reader: Reader) -> list[tuple[int, int]]:
        return self._keep("outlines", "", lambda: reader.outlines(self._dataset, self._used))

    def read(self, recipe: Recipe) -> ReadSets:
        reader, digests = self.reader(recipe), self._digests
        with self._ctx.caching_for([reader.detector, reader.encoder]):
            read = partial(reader.read, self._dataset, self._used, digests)
            return self._keep("reading", reader.frames_key, read).thinned(recipe.max_frames)

    def describe_data(self, read: ReadSets, has_other_training: bool) -> dict[str, Any]:
        def size(kept: Mask) -> dict[str, int]:
            people = {self._dataset.people[i] for i in compress(read.positions, kept)}
            frames = sum(map(len, compress(read.sets, kept)))
            return {"sets": int(kept.sum()), "people": len(people), "frames": frames}

        is_other = np.isin(read.positions, self._training) & has_other_training
        return {
            "digest": digest_dataset(self._dataset, self._digests),
            "folds_digest": digest_state({"folds": list(self._fold_digests.values())}),
            **size(~is_other),
            **({"training": size(is_other)} if has_other_training else {}),
            "leaked_sets": leaked_sets(self._folds, read),
            "unreadable_files": read.unreadable_files,
            "unreadable_sets": read.unreadable_sets,
        }

    def run(self, recipe: Recipe) -> tuple[list[State], dict[str, float]]:
        """Each fold's `score_fold` and whether it was `cached`, and the shared stages' seconds."""
        ctx, reader, read = self._ctx, self.reader(recipe), self.read(recipe)
        choices = {**recipe.choices(), "detector": reader.detector, "encoder": reader.encoder}
        key = self._sets_key(recipe) + json.dumps({r: c.key() for r, c in choices.items()})
        results: dict[Fold, State] = {}
        seconds = {"reading": self._seconds["reading"]}
        with ctx.caching_for(choices.values()):
            groups, choosing = self._folds_by_modeler(recipe, read, key)
            for pipeline, group in groups:
                score, size, stages = self._fold_scorer(recipe, pipeline, group, read)
                seconds |= {stage: seconds.get(stage, 0) + self._seconds[stage] for stage in stages}
                scored = self._score_folds(recipe.name, score, group, size, key)
                results |= zip(group, scored, strict=True)
                del score  # and its kernels, before the next are assembled
        folds = [results[fold] for fold in self._folds]
        if cached := sum(fold["cached"] for fold in folds):
            inform(
                f"{recipe.name}: the scores of {cached} of {len(folds)} fold(s) come from the "
                "cache. --no-cache computes them again."
            )
        return folds, {**seconds, **choosing}

    def timing(self, recipe: Recipe) -> dict[str, float]:
        """On the first fold. Encoding counts only where the method trains the encoder."""
        read, pipeline = self.read(recipe), self._pipeline(recipe)
        sets: Sequence[Any] = read.sets
        if not isinstance(pipeline.encoder, TrainableEncoder):
            vectors = self._vectors(recipe, read)
            sets = [ImageSet(vectors[i], **vectors.columns(i)) for i in range(len(vectors))]
            pipeline = replace(pipeline, encoder=None, normalize=False)
        with self._ctx.without_cache():
            return time_method(pipeline, sets, np.array(read.positions), self._folds[0])

    def _sets_key(self, recipe: Recipe) -> str:
        data, reader = digest_dataset(self._dataset, self._digests), self.reader(recipe)
        return f"{data} {reader.vectors_key} {recipe.max_frames} {self._ctx.seed}"

    def _vectors(self, recipe: Recipe, read: ReadSets) -> Sets:
        encode = partial(self._pipeline(recipe).encode, read.sets, read.keys)
        return self._keep("sets", self._sets_key(recipe), encode)

    def _pipeline(self, recipe: Recipe) -> Pipeline:
        reader = self.reader(recipe)
        encoder = reader.built_encoder()
        return pipeline_of(recipe, encoder=encoder, normalize=reader.normalize, ctx=self._ctx)

    def _folds_by_modeler(
        self, recipe: Recipe, read: ReadSets, key: str
    ) -> tuple[list[tuple[Pipeline, list[Fold]]], dict[str, float]]:
        """The folds that choose alike, and so share models; and the seconds spent choosing."""
        pipeline, positions = self._pipeline(recipe), np.array(read.positions)
        if isinstance(pipeline.encoder, TrainableEncoder) or not has_modeler_to_choose(pipeline):
            return [(pipeline, self._folds)], {}
        vectors = self._vectors(recipe, read)

        def choose(fold: Fold) -> State:
            train, supervision = readable_training(fold, positions)
            training = vectors.take(np.searchsorted(positions, train))
            return dict(choose_modeler(pipeline, training, supervision, self._ctx))

        def options_for(digest: str) -> State:
            fold = self._folds[digests.index(digest)]
            return self._ctx.cached(f"modeler {key} {digest}", partial(choose, fold))

        began, digests = time.perf_counter(), list(map(_training_digest, self._folds))
        distinct = list(dict.fromkeys(digests))
        chosen = dict(zip(distinct, self._ctx.map_here(options_for, distinct), strict=True))
        alike: dict[frozenset[tuple[str, Any]], list[Fold]] = {}
        for fold, digest in zip(self._folds, digests, strict=True):
            alike.setdefault(frozenset(chosen[digest].items()), []).append(fold)
        groups = [(narrowed(pipeline, dict(options)), folds) for options, folds in alike.items()]
        return groups, {"choosing the modeler": time.perf_counter() - began}

    def _fold_scorer(
        self, recipe: Recipe, pipeline: Pipeline, folds: Sequence[Fold], read: ReadSets
    ) -> tuple[Callable[[Fold], State], float, list[str]]:
        """Do the work that the folds share, such as modelling the sets.

        Gives a function that fits and scores one fold, the bytes that a call of it takes, and the
        names of the shared stages.
        """
        positions = np.array(read.positions)
        contents = np.unique([self._digests[i] for i in read.positions], return_inverse=True)[1]

        def on_any_worker(score: Callable[[Fold], State]) -> Callable[[Fold], State]:
            return lambda fold: self._ctx.map(score, [fold])[0]

        if isinstance(pipeline.encoder, TrainableEncoder):
            each_fold = partial(
                prepare_and_score_fold,
                pipeline=pipeline,
                sets=read.sets,
                keys=read.keys,
                positions=positions,
                contents=contents,
            )
            return on_any_worker(each_fold), 0, []
        pipeline = replace(pipeline, encoder=None, normalize=False)  # which a worker can be sent
        columns = {name for each in read.sets for name in each.columns}
        options = {**recipe.modeler.options, **pipeline.variants[0].plain_modeler_options(columns)}
        key = self._sets_key(recipe) + replace(recipe.modeler, options=options).key()

        largest = max(len(fold.train) for fold in folds)
        anchors = np.flatnonzero(np.isin(positions, np.concatenate([f.train for f in folds])))
        # Kernels that would crowd the memory are left for each fold to compute by itself.
        has_room = _BYTES_A_PAIR * len(positions) * len(anchors) < self._ctx.memory_limit
        if not (has_room and pipeline.learner and pipeline.learner.needs_all_kernels(largest)):
            anchors = anchors[:0]
        models = self._shared_models(pipeline, partial(self._vectors, recipe, read), anchors, key)
        table, stages = ModelsByPosition(positions, models, contents), ["set models", "kernels"]
        if _train_alike(*folds):  # then they take turns, and the first trains for all
            trained = cache(partial(Trained.of, pipeline, table, *folds))
            return lambda fold: trained().score(fold), self._ctx.memory_limit, stages
        size = _MATRICES_A_KERNEL * 8.0 * len(models.kernel_names) * bool(recipe.learner)
        return on_any_worker(partial(score_fold, pipeline, table)), size * largest**2, stages

    def _score_folds(
        self, name: str, score: Callable[[Fold], State], folds: list[Fold], size: float, key: str
    ) -> list[State]:
        with self._ctx.progress(name, len(folds)) as advance:

            def run_fold(fold: Fold) -> State:
                fresh: list[State] = []

                def compute() -> State:
                    fresh.append(score(fold))
                    return fresh[0]

                scored = self._ctx.cached(key + self._fold_digests[fold], compute)
                advance(1)
                return {**scored, "cached": not fresh}

            return self._ctx.map_within_memory(run_fold, folds, size)

    def _shared_models(
        self, pipeline: Pipeline, vectors: Callable[[], Sets], anchors: Indices, key: str
    ) -> SetModels:
        """Every set's model, with its kernels against the `anchors`."""

        def describe() -> SetModels:
            self._latest.pop("kernels", None)  # they hold the last method's models
            state = self._ctx.cached(key, lambda: pipeline.model(vectors()).state())
            release_mapped_pages()
            return pipeline.restore_models(state)

        models, kernels_key = self._keep("set models", key, describe), f"{key} {anchors.tolist()}"
        with_kernels = partial(models.with_kernels, anchors, self._ctx, kernels_key)
        models = self._keep("kernels", kernels_key, with_kernels)
        release_mapped_pages()
        return models

    @cached_property
    def _digests(self) -> dict[int, str]:
        return digest_sets(self._dataset, self._used, self._ctx)

    def _keep(self, stage: str, key: str, compute: Callable[[], Kept]) -> Kept:
        """The stage's latest result if it has this key. One is kept, so that memory stays level."""
        if stage not in self._latest or self._latest[stage][0] != key:
            self._latest.pop(stage, None)
            began = time.perf_counter()
            self._latest[stage] = key, compute()
            self._seconds[stage] = time.perf_counter() - began
        result: Kept = self._latest[stage][1]
        return result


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
    probes = probes[:_MOST_TIMED_PROBES]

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
