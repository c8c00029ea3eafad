"""`Pipeline`: the one place where a method is fitted and scores, from encoder to matcher."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._contracts.set_models import require_models
from ._contracts.supervision import check_pairs
from ._media.encoding import encode_sets, framed
from ._plugins.recipes import Recipe, require_base
from ._tuning import Search, choose_modeler, has_modeler_to_choose, narrowed, variants_of
from .hookspecs import (
    Context,
    Encoder,
    Floats,
    HermlError,
    Indices,
    LocalContext,
    Matcher,
    Metric,
    MetricLearner,
    SetModeler,
    SetModels,
    Sets,
    State,
    Supervision,
    TrainableEncoder,
    UnsuitedError,
    Variant,
    single_threaded_blas,
)

__all__ = ["Pipeline", "Search"]

AnySets = Iterable[Any] | SetModels


@dataclass(frozen=True, eq=False, kw_only=True)
class Pipeline:
    """A method's parts at work. Build it from a method's name with `of`, or from the parts.

    It never changes: `fit` gives a new one. `sets` are arrays or `ImageSet`s, of vectors or of
    cropped images. They may also be the `SetModels` that `model` gave, which saves that work.

    >>> rng = np.random.default_rng(0)
    >>> sets = [rng.normal(face, 0.1, (5, 8)) for face in rng.normal(size=(6, 8)) for _ in "ab"]
    >>> fitted = Pipeline.of("herml").fit(sets, np.repeat(range(6), 2))
    >>> fitted.score(sets[::2], sets[1::2]).argmax(axis=1).tolist()
    [0, 1, 2, 3, 4, 5]
    """

    modeler: SetModeler
    matcher: Matcher
    learner: MetricLearner | None = None
    encoder: Encoder | None = None
    normalize: bool = False
    """Whether each frame's vector is scaled to length 1."""
    ctx: Context | None = None
    """Lends the seed, threads and cache. By default, a `LocalContext`."""
    metric: Metric | None = None
    """What the learner learned, once it is fitted."""
    variants: Sequence[Variant] = ()
    """The parts that `fit` chooses among, where options have candidates."""
    _learned: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        method: str,
        *,
        encoder: str = "pixels",
        normalize: bool = False,
        plugins: Iterable[object] = (),
        ctx: Context | None = None,
    ) -> "Pipeline":
        """The pipeline of `NAME[:key=value,...]`. A method with its own encoder keeps that one."""
        from ._plugins.registry import Registry

        registry = Registry.load(plugins)
        recipe = registry.recipe(method)
        built = (recipe.encoder or registry.choose("encoder", encoder)).built
        return pipeline_of(recipe, encoder=built, normalize=normalize, ctx=ctx)

    # Fitting

    def check(self, supervision: Supervision) -> None:
        """Raise what the encoder or the learner would, on being given such training sets."""
        if self.encoder:
            self.encoder.check(supervision)
        self._check_learner(supervision)

    def _check_learner(self, supervision: Supervision) -> None:
        if learner := self.learner:
            if supervision.pairs is not None and not learner.takes_pairs:
                raise UnsuitedError("The learner needs labels, and this protocol gives only pairs.")
            learner.check(supervision)

    @single_threaded_blas()
    def fit(self, sets: AnySets, labels: Iterable[Any] | Supervision) -> "Pipeline":
        """Learn from one label for each set, or from a `Supervision`, which may hold pairs."""
        supervision = labels if isinstance(labels, Supervision) else Supervision.from_labels(labels)
        prepared, models = (
            (self, sets) if isinstance(sets, SetModels) else self.prepare(sets, supervision)
        )
        if len(models) != len(supervision):
            raise HermlError(f"There are {len(models)} sets, and {len(supervision)} labels.")
        self._check_learner(supervision)
        models = prepared._with_kernels(models, np.arange(len(models)))
        variants = [each for each in variants_of(prepared) if each.modeler is prepared.modeler]
        best = Search(prepared, variants, models, supervision, self._ctx).run()
        learned = {**prepared._learned, "options": best.options}
        chosen = replace(prepared, **best.parts(), variants=variants, metric=None, _learned=learned)
        return chosen.refit(models, supervision)

    @single_threaded_blas()
    def prepare(
        self,
        sets: Iterable[Any],
        supervision: Supervision,
        train: Indices | None = None,
        names: Sequence[str] | None = None,
    ) -> tuple["Pipeline", SetModels]:
        """The first half of `fit`: a pipeline that is ready up to its modeler, and all the models.

        It learns from `sets[train]` (by default, from all), which `supervision` describes.
        """
        ctx, pipeline = self._ctx, replace(self, _learned={})
        sets = sets if isinstance(sets, Sequence) else list(sets)
        train = np.arange(len(sets)) if train is None else train
        if len(train) != len(supervision):
            raise HermlError(f"There are {len(train)} sets, and {len(supervision)} labels.")
        self.check(supervision)
        if isinstance(self.encoder, TrainableEncoder):
            frames = [framed(str(i), np.asarray(sets[i]), self.encoder) for i in train]
            pipeline = replace(pipeline, encoder=self.encoder.fit(frames, supervision, ctx))
        vectors = pipeline.encode(sets, names)
        pipeline = replace(
            pipeline, _learned={"dimension": vectors.dimension, "scale": vectors.scale}
        )
        if has_modeler_to_choose(pipeline):
            options = choose_modeler(pipeline, vectors.take(train), supervision, ctx)
            pipeline = narrowed(pipeline, options)
        return pipeline, pipeline._with_kernels(pipeline._model(vectors), train)

    @single_threaded_blas()
    def refit(self, models: SetModels, supervision: Supervision) -> "Pipeline":
        """Learn a metric from other sets, with the settings that were chosen already."""
        if not self.learner:
            return self
        self._check_learner(supervision)
        if (metric := self.learner.fit(models, supervision, self._ctx)) is None:
            raise HermlError("The learner's fit gave None. It must return a Metric.")
        require_base(metric, Metric, "What a learner's fit gives")
        return replace(self, metric=metric)

    def _with_kernels(self, models: SetModels, train: Indices) -> SetModels:
        is_wanted = self.learner and self.learner.needs_all_kernels(len(train))
        return models.with_kernels(train, self._ctx) if is_wanted else models

    def require_room(
        self, frame_counts: Sequence[int], training_counts: Sequence[int], dimension: int
    ) -> None:
        """Refuse sets of these lengths, some of which train, if the work cannot fit in memory.

        `dimension` is that of their vectors, or 0 for images.
        """
        if dimension := dimension or (self.encoder and self.encoder.output_size) or 0:
            self.modeler.require_room(frame_counts, dimension, self._ctx)
            if self.learner:
                self.learner.require_room(training_counts, dimension, self._ctx)

    @property
    def chosen(self) -> State | None:
        """What was chosen on the training sets, as JSON values."""
        metric = self.metric
        own = metric and (metric.state().get("chosen") if metric.chosen is None else metric.chosen)
        others = {
            **(self._encoder_state or {}).get("chosen", {}),
            **self._learned.get("options", {}),
        }
        return {**others, **(own or {})} if others else own or None

    @property
    def curves(self) -> Mapping[str, Sequence[float]]:
        """How the learner's training went: by each curve's name, a value for each step."""
        return (self.metric and self.metric.curves) or {}

    # Scoring

    @single_threaded_blas()
    def score(self, probes: AnySets, gallery: AnySets | None = None, pairs: Any = None) -> Floats:
        """(probes, gallery) scores, higher for more alike; by default, the gallery is the probes.

        With `pairs`, (P, 2) positions of a probe and a gallery set, only those P scores.
        """
        rows = self.transform(probes)
        columns = rows if gallery is None else self.transform(gallery)
        if pairs is not None:
            pairs = check_pairs(pairs, max(len(rows), len(columns)))
            if (pairs >= (len(rows), len(columns))).any():
                raise HermlError(f"Pairs must lie within {len(rows)} x {len(columns)} sets.")
        return self.match(rows, self.enroll(columns), pairs)

    @single_threaded_blas()
    def encode(self, sets: Iterable[Any], names: Sequence[str] | None = None) -> Sets:
        """The sets' vectors, on the scale of the training sets. Errors call them by `names`."""
        vectors = encode_sets(sets, self.encoder, self.normalize, self._ctx, names)
        if vectors.dimension != self._learned.get("dimension", vectors.dimension):
            raise HermlError(
                f"{names[0] if names else 'Set 0'} has {vectors.dimension} values a frame, and the "
                f"model takes {self._learned['dimension']}."
            )
        return vectors.on_scale(scale) if (scale := self._learned.get("scale")) else vectors

    @single_threaded_blas()
    def model(self, sets: AnySets, names: Sequence[str] | None = None) -> SetModels:
        """The modeler's description of each set."""
        return sets if isinstance(sets, SetModels) else self._model(self.encode(sets, names))

    @single_threaded_blas()
    def transform(self, sets: AnySets, names: Sequence[str] | None = None) -> SetModels:
        """The sets in the learned space, as the matcher takes them."""
        if self.learner and self.metric is None:
            raise HermlError("This method learns, so call fit first, and use what it gives.")
        models = self.model(sets, names)
        if self.metric is None:
            return models
        return require_models(self.metric.transform(models, self._ctx), len(models), "metric")

    @single_threaded_blas()
    def enroll(self, transformed: SetModels) -> SetModels:
        """The matcher's templates, to `match` any number of probes against."""
        templates = self.matcher.enroll(transformed, self._ctx)
        return require_models(templates, len(transformed), "matcher")

    @single_threaded_blas()
    def match(
        self, probes: SetModels, templates: SetModels, pairs: Indices | None = None
    ) -> Floats:
        """As `score`, for probes from `transform` and templates from `enroll`."""
        scores = np.asarray(self.matcher.score(probes, templates, self._ctx, pairs), np.float64)
        shape = (len(probes), len(templates)) if pairs is None else (len(pairs),)
        if scores.shape != shape or not np.isfinite(scores).all():
            raise HermlError(f"The matcher must give finite scores of shape {shape}.")
        return scores

    def symmetric(self) -> "Pipeline":
        """The fitted pipeline for pairs of which neither set is the probe."""
        return replace(self, matcher=_BothWays(self.matcher)) if self.matcher.directed else self

    # Storing

    def state(self) -> State:
        """All that was fitted, as arrays and JSON values."""
        metric = self.metric and self.metric.state()
        fitted = {"encoder": self._encoder_state, "metric": metric, "classes": self._classes}
        return {**self._learned, **fitted}

    def restore(self, state: State) -> "Pipeline":
        """The fitted pipeline that gave `state`. This one must be of the same method."""
        if list(classes := state.get("classes", self._classes)) != self._classes:
            raise HermlError(
                f"The state is of another method: its parts are {', '.join(classes)}, and this "
                f"pipeline's are {', '.join(self._classes)}."
            )
        learned = {name: state[name] for name in state.keys() - {"encoder", "metric", "classes"}}
        pipeline = narrowed(self, learned.get("options", {}))
        encoder, learner = self.encoder, pipeline.learner
        if isinstance(encoder, TrainableEncoder):
            encoder = encoder.restore(state["encoder"])
        metric = learner and state["metric"] is not None and learner.restore(state["metric"])
        return replace(pipeline, encoder=encoder, metric=metric or None, _learned=learned)

    def restore_models(self, state: State) -> SetModels:
        """The output of `model` or `transform` that gave this `SetModels.state`."""
        return SetModels.restore(state, self.modeler.kernels)

    def _model(self, vectors: Sets) -> SetModels:
        return require_models(self.modeler.model(vectors, self._ctx), len(vectors), "set modeler")

    @property
    def _classes(self) -> list[str]:
        """Those of the parts that a fitted state depends on."""
        return [type(part).__name__ for part in (self.modeler, self.learner) if part is not None]

    @property
    def _encoder_state(self) -> State | None:
        is_fitted = isinstance(self.encoder, TrainableEncoder) and "dimension" in self._learned
        return self.encoder.state() if is_fitted else None  # type: ignore[union-attr]

    @property
    def _ctx(self) -> Context:
        return self.ctx or LocalContext()


def pipeline_of(recipe: Recipe, **settings: Any) -> Pipeline:
    """The recipe's modeler, learner and matcher, with any other fields of a `Pipeline`."""
    variants = recipe.variants()
    return Pipeline(**variants[0].parts(), variants=variants, **settings)


@dataclass(frozen=True, eq=False)
class _BothWays(Matcher):
    """A directed matcher's scores, averaged over both orders."""

    matcher: Matcher

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        matcher = self.matcher
        flipped = None if pairs is None else pairs[:, ::-1].copy()
        forth = matcher.score(probes, matcher.enroll(templates, ctx), ctx, pairs)
        back = matcher.score(templates, matcher.enroll(probes, ctx), ctx, flipped)
        return (forth + back.T) / 2
