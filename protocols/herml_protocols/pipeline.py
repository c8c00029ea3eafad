"""`Pipeline`: the one place where a method is fitted and scores, from encoder to matcher."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._contracts.supervision import MOST_COMPARED, SAMPLED
from ._media.encoding import encode_sets, framed
from ._plugins.recipes import Recipe, Variant, distinct_variants, require_base
from .hookspecs import (
    Context,
    Encoder,
    Floats,
    HermlError,
    Indices,
    InnerFold,
    LocalContext,
    Matcher,
    Metric,
    MetricLearner,
    SelfTuningLearner,
    SetModeler,
    SetModels,
    Sets,
    State,
    Supervision,
    TrainableEncoder,
    UnsuitedError,
    check_pairs,
    single_threaded_blas,
    warn,
)

__all__ = ["Pipeline"]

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
    _variants: Sequence[Variant] = ()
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
        for variant in self._variants:
            variant.parts()  # which may refuse their options
        if self.encoder:
            self.encoder.check(supervision)
        self._check_learner(supervision)

    def _check_learner(self, supervision: Supervision) -> None:
        if learner := self._learner:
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
        chosen = prepared._keeping_modeler()._tuned(lambda _: models, supervision)
        return replace(chosen, metric=None).refit(models, supervision)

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
        pipeline = pipeline.choose_modeler(vectors.take(train), supervision)
        models = pipeline._model(vectors)
        wanted = pipeline.needs_all_kernels(len(train))
        return pipeline, models.with_kernels(train, ctx) if wanted else models

    @single_threaded_blas()
    def choose_modeler(self, vectors: Sets, supervision: Supervision) -> "Pipeline":
        """With any open options of the modeler chosen on these encoded training sets."""
        if not self._modeler_is_open:
            return self
        columns = {name for position in range(len(vectors)) for name in vectors.columns(position)}
        distinct = distinct_variants(self._variants, columns)
        if len(distinct) == 1:
            warn(f"On these sets, all candidates for {', '.join(distinct[0].options)} are alike.")
        variants, best = [self._as(variant) for variant in distinct], None
        if self._learner and all(n.startswith("modeler.") for n in distinct[0].options):
            modelers = [variant.modeler for variant in variants]
            best = self._learner.choose_modeler(modelers, vectors, supervision, self._ctx)
        if best is None:
            narrowed = replace(self, _variants=distinct)
            return narrowed._tuned(lambda variant: variant._model(vectors), supervision)
        return variants[best]

    @single_threaded_blas()
    def refit(self, models: SetModels, supervision: Supervision) -> "Pipeline":
        """Learn a metric from other sets, with the settings that were chosen already."""
        if not (learner := self._learner):
            return self
        self._check_learner(supervision)
        if self.metric is not None and isinstance(self.learner, SelfTuningLearner):
            return replace(
                self, metric=self.learner.refit(self.metric, models, supervision, self._ctx)
            )
        build = learner.prepare_fits(models, supervision, self._ctx)
        if (metric := build(**self._learned.get("setting", {}))) is None:
            raise HermlError("The learner's fit gave None. It must return a Metric.")
        require_base(metric, Metric, "What a learner's fit gives")
        return replace(self, metric=metric)

    def needs_all_kernels(self, n_sets: int) -> bool:
        """Whether fitting on so many sets reads the kernels between all of them."""
        return self._learner is not None and self._learner.needs_all_kernels(n_sets)

    def require_room(
        self, frame_counts: Sequence[int], training_counts: Sequence[int], dimension: int
    ) -> None:
        """Refuse sets of these lengths, some of which train, if the work cannot fit in memory.

        `dimension` is that of their vectors, or 0 for images.
        """
        encoder = self.encoder and self.encoder
        if dimension := dimension or (encoder and encoder.output_size) or 0:
            self.modeler.require_room(frame_counts, dimension, self._ctx)
            if self._learner:
                self._learner.require_room(training_counts, dimension, self._ctx)

    @property
    def shares_models(self) -> bool:
        """Whether set models need no training, and so are the same in every fold."""
        return not (isinstance(self.encoder, TrainableEncoder) or self._modeler_is_open)

    @property
    def chosen(self) -> State | None:
        """What was chosen on the training sets, as JSON values."""
        metric = self.metric and self.metric
        own = metric and (metric.state().get("chosen") if metric.chosen is None else metric.chosen)
        others = {
            **(self._encoder_state or {}).get("chosen", {}),
            **self._learned.get("options", {}),
            **self._learned.get("setting", {}),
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
        return _checked(self.metric.transform(models, self._ctx), len(models), "metric")

    @single_threaded_blas()
    def enroll(self, transformed: SetModels) -> SetModels:
        """The matcher's templates, to `match` any number of probes against."""
        templates = self.matcher.enroll(transformed, self._ctx)
        return _checked(templates, len(transformed), "matcher")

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
        matcher = self.matcher
        return replace(self, matcher=_BothWays(self.matcher)) if matcher.directed else self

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
        pipeline = self
        for variant in self._variants:
            if variant.options == learned.get("options"):
                pipeline = self._as(variant)
        encoder, learner = self.encoder, pipeline._learner
        if isinstance(encoder, TrainableEncoder):
            encoder = encoder.restore(state["encoder"])
        metric = learner and state["metric"] is not None and learner.restore(state["metric"])
        return replace(pipeline, encoder=encoder, metric=metric or None, _learned=learned)

    def restore_models(self, state: State) -> SetModels:
        """The output of `model` or `transform` that gave this `SetModels.state`."""
        return SetModels.restore(state, self.modeler.kernels)

    # Tuning

    def _tuned(
        self, models_of: Callable[["Pipeline"], SetModels], supervision: Supervision
    ) -> "Pipeline":
        """With the candidates that do best on inner folds or, with too little data, the first."""
        variants = [self._as(variant) for variant in self._variants] or [self]
        trials = [(variant, variant._settings(supervision)) for variant in variants]
        tuned = [
            replace(variant, _learned={**variant._learned, "setting": setting})
            for variant, settings in trials
            for setting in settings
        ]
        if len(tuned) == 1 or not supervision.has_both_kinds:
            return tuned[0]
        self._check_learner(supervision)
        sample = np.arange(len(supervision))
        if len(sample) > MOST_COMPARED:
            sample = supervision.sample(SAMPLED, self._ctx.seed)
            warn(f"Settings are tuned on a sample of {len(sample):,} of the training sets.")
        supervision = supervision.take(sample)
        folds = InnerFold.draw(supervision, "auto", self._ctx.seed)[1]
        merits = [
            merit
            for variant, settings in trials
            for merit in variant._merits(settings, models_of(variant)[sample], supervision, folds)
        ]
        return tuned[int(np.argmax(merits))]

    def _merits(
        self,
        settings: Sequence[Mapping[str, Any]],
        models: SetModels,
        supervision: Supervision,
        folds: Sequence[InnerFold],
    ) -> list[float]:
        ctx, learner = self._ctx, self._learner

        def of_fold(fold: InnerFold) -> list[float]:
            training = models[fold.train], supervision.take(fold.train)
            build = learner.prepare_fits(*training, ctx) if learner else lambda: None
            held = models[fold.compared]
            return [replace(self, metric=build(**each))._merit(held, fold) for each in settings]

        return list(np.mean(ctx.map_here(of_fold, folds), axis=0)) if folds else [0.0]

    def _merit(self, held: SetModels, fold: InnerFold) -> float:
        learned, count = self.transform(held), len(fold.rows)
        templates = self.enroll(learned if fold.columns is None else learned[count:])
        return fold.merit(self.match(learned[:count], templates, fold.pairs))

    def _keeping_modeler(self) -> "Pipeline":
        """Without the variants of other modelers, since this one made the models at hand."""
        modelers = [variant.choices["modeler"].options for variant in self._variants]
        kept = [v for v, each in zip(self._variants, modelers, strict=True) if each == modelers[0]]
        return replace(self, _variants=kept)

    def _settings(self, supervision: Supervision) -> Sequence[Mapping[str, Any]]:
        return self._learner.candidate_settings(supervision) if self._learner else [{}]

    def _as(self, variant: Variant) -> "Pipeline":
        learned = {**self._learned, "options": variant.options}
        return replace(self, **variant.parts(), _variants=(), _learned=learned)

    def _model(self, vectors: Sets) -> SetModels:
        return _checked(self.modeler.model(vectors, self._ctx), len(vectors), "set modeler")

    @property
    def _classes(self) -> list[str]:
        """Those of the parts that a fitted state depends on."""
        return [type(part).__name__ for part in (self.modeler, self.learner) if part is not None]

    @property
    def _modeler_is_open(self) -> bool:
        return any(name.startswith("modeler.") for v in self._variants for name in v.options)

    @property
    def _encoder_state(self) -> State | None:
        is_fitted = isinstance(self.encoder, TrainableEncoder) and "dimension" in self._learned
        return self.encoder.state() if is_fitted else None  # type: ignore[union-attr]

    @property
    def _learner(self) -> MetricLearner | None:
        return self.learner and self.learner

    @property
    def _ctx(self) -> Context:
        return self.ctx or LocalContext()


def pipeline_of(recipe: Recipe, **settings: Any) -> Pipeline:
    """The recipe's modeler, learner and matcher, with any other fields of a `Pipeline`."""
    variants = recipe.variants()
    open_variants = variants if len(variants) > 1 else ()
    return Pipeline(**variants[0].parts(), _variants=open_variants, **settings)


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


def _checked(models: object, count: int, maker: str) -> SetModels:
    if not isinstance(models, SetModels) or len(models) != count:
        given = f"{len(models)} entries" if isinstance(models, SetModels) else type(models).__name__
        raise HermlError(
            f"The {maker} must give SetModels with one entry for each of {count} sets, not {given}."
        )
    return models
