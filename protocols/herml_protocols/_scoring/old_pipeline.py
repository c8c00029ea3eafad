"""A method's learner and matcher at work on set models, with their output checked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .._plugins.recipes import Recipe
from ..hookspecs import (
    Context,
    Floats,
    HermlError,
    Indices,
    Matcher,
    Metric,
    MetricLearner,
    SelfTuningLearner,
    SetModels,
    Sets,
    State,
    Supervision,
    UnsuitedError,
)


def _checked_models(models: object, count: int, maker: str) -> SetModels:
    if not isinstance(models, SetModels) or len(models) != count:
        raise HermlError(
            f"The {maker} must give SetModels with one entry for each of {count} sets."
        )
    return models


def model_sets(recipe: Recipe, sets: Sets, ctx: Context) -> SetModels:
    return _checked_models(recipe.modeler.built.model(sets, ctx), len(sets), "set modeler")


def restore_models(recipe: Recipe, state: State) -> SetModels:
    return SetModels.restore(state, getattr(recipe.modeler.built, "kernels", None))


@dataclass(frozen=True, eq=False)
class _BothWays:
    """A directed matcher's scores, averaged over both orders."""

    matcher: Matcher

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return models

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        matcher, flipped = self.matcher, None if pairs is None else pairs[:, ::-1].copy()
        forth = matcher.score(probes, matcher.enroll(templates, ctx), ctx, pairs)
        back = matcher.score(templates, matcher.enroll(probes, ctx), ctx, flipped)
        return (forth + back.T) / 2


@dataclass(frozen=True, eq=False)
class Pipeline:
    learner: MetricLearner | None
    matcher: Matcher
    metric: Metric | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "Pipeline":
        return cls(recipe.learner.built if recipe.learner else None, recipe.matcher.built)

    @classmethod
    def restore(cls, recipe: Recipe, metric: State | None) -> "Pipeline":
        pipeline = cls.of(recipe)
        if pipeline.learner is None or metric is None:
            return pipeline
        return replace(pipeline, metric=pipeline.learner.restore(metric))

    @property
    def chosen(self) -> State | None:
        if self.metric is None:
            return None
        chosen: State | None = getattr(self.metric, "chosen", None)
        return self.metric.state().get("chosen") if chosen is None else chosen

    def symmetric(self) -> "Pipeline":
        """The pipeline for pairs of which neither set is the probe."""
        directed = getattr(self.matcher, "directed", False)
        return replace(self, matcher=_BothWays(self.matcher)) if directed else self

    def check(self, supervision: Supervision) -> None:
        if supervision.pairs is not None and self.learner and not self.learner.takes_pairs:
            raise UnsuitedError("The learner needs labels, and this protocol gives only pairs.")
        if check := getattr(self.learner, "check", None):
            check(supervision)

    def can_hold_out(self, folds: Iterable[Indices], supervision: Supervision) -> bool:
        """Whether the learner accepts what each fold leaves to train on."""
        try:
            for held in folds:
                rest = supervision.take(np.setdiff1d(np.arange(len(supervision)), held))
                rest.require_both_kinds()
                self.check(rest)
        except HermlError:
            return False
        return True

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> "Pipeline":
        """A fitted pipeline. One that is fitted already keeps the settings that it chose."""
        if self.learner is None:
            return self
        self.check(supervision)
        if self.metric is not None and isinstance(self.learner, SelfTuningLearner):
            return replace(self, metric=self.learner.refit(self.metric, models, supervision, ctx))
        return replace(self, metric=self.learner.fit(models, supervision, ctx))

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        if self.metric is None:
            return models
        return _checked_models(self.metric.transform(models, ctx), len(models), "metric")

    def enroll(self, transformed: SetModels, ctx: Context) -> SetModels:
        return _checked_models(self.matcher.enroll(transformed, ctx), len(transformed), "matcher")

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        scores = np.asarray(self.matcher.score(probes, templates, ctx, pairs), dtype=np.float64)
        shape = (len(probes), len(templates)) if pairs is None else (len(pairs),)
        if scores.shape != shape or not np.isfinite(scores).all():
            raise HermlError(f"The matcher must give finite scores of shape {shape}.")
        return scores
